"""The transport kernel, which knows no group. Internal: nothing here is part of the public API."""

from ._couple import couple
from ._runtime import can_fuse, can_read, full_precision
from ._transport import Edges, check_indices, transport

__all__ = ["Edges", "can_fuse", "can_read", "check_indices", "couple", "full_precision", "transport"]
