"""When the CPU kernels can serve, and the threads that run them."""

import functools
import os
from collections.abc import Callable, Sequence
from concurrent.futures import ThreadPoolExecutor, wait
from contextlib import AbstractContextManager, nullcontext
from itertools import pairwise

import torch
from torch import Tensor
from torch.autograd import forward_ad

# Multiply-adds below which waking another thread costs more than it saves.
_GRAIN = 1_000_000


def can_fuse(x: Tensor) -> bool:
    """Whether the custom ops can compute with tensors like ``x``.

    They have no forward-mode rule, and torch answers such a request with zero tangents rather than an error. So they
    stand aside under `torch.func` and forward-mode AD.
    """
    return (
        x.device.type == "cpu"
        and x.dtype in (torch.float32, torch.float64)
        and forward_ad._current_level < 0
        and not torch._C._are_functorch_transforms_active()
    )


def can_read(x: Tensor) -> bool:
    """Whether Python may branch on the values of tensors like ``x``."""
    return not (torch.compiler.is_compiling() or torch._C._are_functorch_transforms_active() or x.is_meta)


def full_precision(x: Tensor) -> AbstractContextManager[object]:
    """Turn autocast off: a rotation that is rounded to 8 bits is no longer a rotation."""
    casting = not x.is_meta and torch.is_autocast_enabled(x.device.type)
    return torch.autocast(x.device.type, enabled=False) if casting else nullcontext()


@functools.cache
def _pool() -> ThreadPoolExecutor:
    return ThreadPoolExecutor(os.cpu_count(), thread_name_prefix="torsor")


if hasattr(os, "register_at_fork"):
    os.register_at_fork(after_in_child=_pool.cache_clear)  # A forked child inherits the pool but not its threads.


def launch(
    kernel: Callable[..., None], tensors: Sequence[Tensor | None], rows: int, work: int, pointer: Tensor | None = None
) -> None:
    """Call ``kernel(*addresses, first, last)`` on pieces that cover ``range(rows)``.

    Each row is computed by one thread in one order, so the result does not depend on the number of threads. With a
    CSR ``pointer``, pieces hold equal numbers of edges instead of equal numbers of rows.
    """
    addresses = [None if tensor is None else tensor.data_ptr() for tensor in tensors]
    threads = min(torch.get_num_threads(), work // _GRAIN)
    if threads <= 1:
        kernel(*addresses, 0, rows)
        return

    # More pieces than threads, because torch's own workers may still be spinning on one of the cores.
    count = 4 * threads
    if pointer is None:
        cuts = [rows * k // count for k in range(count)]
    else:
        cuts = pointer.numpy().searchsorted([int(pointer[-1]) * k // count for k in range(count)]).tolist()
    pieces = iter(list(pairwise([*cuts, rows])))

    def drain() -> None:
        for first, last in pieces:
            kernel(*addresses, first, last)

    helpers = [_pool().submit(drain) for _ in range(threads - 1)]
    try:
        drain()
    finally:  # Also on Ctrl-C: the tensors must outlive every thread that writes to them.
        wait([helper for helper in helpers if not helper.cancel()])


def matrix_layout(matrices: Tensor) -> tuple[Tensor, tuple[int, int]]:
    """Densely stored ``[E, d, d]`` matrices and the strides within one. Transposed ones are not copied."""
    if not matrices.is_contiguous() and matrices.mT.is_contiguous():
        return matrices, (1, matrices.size(1))
    return matrices.contiguous(), (matrices.size(1), 1)
