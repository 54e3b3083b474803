"""The CPU back end: it picks a kernel for the arguments, and runs it on torch's number of threads."""

import functools
import os
from collections.abc import Callable, Sequence
from concurrent.futures import ThreadPoolExecutor, wait
from itertools import pairwise

import torch
from torch import Tensor

from . import _kernels
from ._kernels import Form

# Multiply-adds below which waking another thread costs more than it saves.
_GRAIN = 1_000_000


def sort(sender: Tensor, receiver: Tensor, num_senders: int, num_receivers: int, back: bool) -> list[Tensor]:
    count = len(sender)
    shapes = (num_receivers + 1,), (count, 2), (count,), (num_senders + 1 if back else 0,), (count if back else 0, 2)
    out = [sender.new_empty(shape, dtype=torch.int32) for shape in shapes]
    tensors = [*out, sender, receiver, sender.new_tensor([num_senders, num_receivers])]
    _launch(_kernels.sort_kernel(back), tensors, count, work=0)
    return out


def transport(
    out: Tensor, x: Tensor, block: Tensor | None, weight: Tensor | None, pointer: Tensor, links: Tensor
) -> None:
    block, form = _describe(block)
    kernel = _kernels.transport_kernel(x.element_size(), *x.shape[1:], form, weight is not None)
    _launch(kernel, [out, x, block, weight, pointer, links], len(out), _work(x, links), pointer)


def outer(out: Tensor, y: Tensor, x: Tensor, pointer: Tensor, links: Tensor) -> None:
    kernel = _kernels.outer_kernel(x.element_size(), *x.shape[1:])
    _launch(kernel, [out, y, x, pointer, links], len(y), _work(x, links), pointer)


def edge_sum(
    out: Tensor, y: Tensor, x: Tensor, block: Tensor | None, subtract: bool, pointer: Tensor, links: Tensor
) -> None:
    block, form = _describe(block)
    kernel = _kernels.edge_sum_kernel(x.element_size(), *x.shape[1:], form, subtract)
    _launch(kernel, [out, y, x, block, pointer, links], len(y), _work(x, links), pointer)


def couple(out: Tensor, a: Tensor, b: Tensor, table: Tensor) -> None:
    (a, form_a), (b, form_b) = _describe(a), _describe(b)  # type: ignore[assignment]
    entries = table.double().numpy().tobytes()
    kernel = _kernels.couple_kernel(
        out.element_size(), tuple(table.shape), entries, form_a.transposed, form_b.transposed
    )
    _launch(kernel, [out, a, b], len(out), 16 * out.numel())


def repack(flat: Tensor, parts: list[Tensor], *, to_flat: bool) -> None:
    shapes = tuple((part.size(1), part.size(2)) for part in parts)
    if sum(part.numel() for part in parts) != flat.numel() or any(
        (len(p), p.dtype) != (len(flat), flat.dtype) for p in parts
    ):
        raise ValueError(f"Parts of shapes {shapes} do not fit features {flat.dtype} {list(flat.shape)}.")
    _launch(_kernels.repack_kernel(flat.element_size(), shapes, to_flat), [flat, *parts], len(flat), 4 * flat.numel())


def _describe(block: Tensor | None) -> tuple[Tensor | None, Form]:
    """Densely stored blocks, and how to read them. Transposed ones are not copied."""
    if block is None:
        return None, Form("identity", False)
    if not block.is_floating_point():
        return block.contiguous(), Form("permutation", block.size(1) > 1)
    if not block.is_contiguous() and block.mT.is_contiguous():
        return block, Form("dense", True)
    return block.contiguous(), Form("dense", False)


def _work(x: Tensor, links: Tensor) -> int:
    return len(links) * x.size(1) * min(x.size(1), 8) * max(x.size(2), 8)


@functools.cache
def _pool() -> ThreadPoolExecutor:
    return ThreadPoolExecutor(os.cpu_count(), thread_name_prefix="torsor")


if hasattr(os, "register_at_fork"):
    os.register_at_fork(after_in_child=_pool.cache_clear)  # A forked child inherits the pool but not its threads.


def _launch(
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
