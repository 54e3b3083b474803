# Until every import has moved:
from ..._multiview import Cells  # noqa: F401
# End of aliases.
