# Until every import has moved:
# isort: off
from ..._graphs import Check, Checker, check_batch  # noqa  # fmt: skip
# End of aliases.
