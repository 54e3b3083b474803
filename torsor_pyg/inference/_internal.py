"""What the rest of the library needs of inference, beyond the public names. It promises nothing."""

# ruff: noqa: F401
from ._checkpoint import checkpoint_content
from ._run import RunFolder
from ._segment import class_colours
from ._sharing import choose_device, together
from ._weigh_edges import weigh_edges
