"""What the circumstances of a call allow."""

import math
import os
from contextlib import AbstractContextManager, nullcontext

import numpy as np
import torch
from torch import Tensor

from .._upstream import active_fake_mode, in_func_transform

_NUMPY = {torch.float32: np.float32, torch.float64: np.float64, torch.int32: np.int32, torch.int64: np.int64}
IMPORTED_IN = os.getpid()
LINE = 64  # The bytes in a line of the CPU's cache.

# A running sum in float32 drifts: three million equal terms come out 3% wrong. So a node with HUB edges or more is
# summed in pieces of PIECE edges, and those in float64. A graph with FEW_EDGES at most is not searched for such nodes.
HUB = 1024
PIECE = 256
FEW_EDGES = 8192


def can_read(x: Tensor) -> bool:
    """Whether Python may branch on the values of tensors like ``x``."""
    is_traced = torch.compiler.is_compiling() or torch.jit.is_tracing()
    return not (is_traced or in_func_transform() or x.is_meta or active_fake_mode() is not None)


def serves_any_size() -> bool:
    """Whether a program is being recorded for graphs of any size, so that Python may not branch on a size."""
    return torch.compiler.is_exporting() or torch.jit.is_tracing()


def is_free_to_read(x: Tensor) -> bool:
    """Whether Python may do so without waiting for a device."""
    return x.is_cpu and can_read(x)


def full_precision(x: Tensor) -> AbstractContextManager[object]:
    """Turn autocast off: a rotation that is rounded to 8 bits is no longer a rotation."""
    casting = x.device.type != "meta" and torch.is_autocast_enabled(x.device.type)
    return torch.autocast(x.device.type, enabled=False) if casting else nullcontext()


def empty(like: Tensor, *shape: int, dtype: torch.dtype | None = None) -> Tensor:
    """Room for a large result. NumPy asks for huge pages, and small ones can cost more than the kernel itself."""
    dtype = dtype or like.dtype
    size = math.prod(shape) * dtype.itemsize
    if not (type(like) is Tensor and like.is_cpu and dtype in _NUMPY and size >= 2**22):
        return like.new_empty(shape, dtype=dtype)
    room = np.empty(size + LINE, np.uint8)
    start = -room.ctypes.data % LINE
    return torch.from_numpy(room[start : start + size].view(_NUMPY[dtype]).reshape(shape))
