"""The CPU back end: it picks a kernel for the arguments, and runs it on torch's number of threads."""

import ctypes
from collections.abc import Sequence

import numpy as np
import torch
from torch import Tensor

from . import _kernels
from ._jit import Compiled
from ._kernels import Form
from ._threads import run_in_threads

# Multiply-adds below which waking another thread costs more than it saves.
_GRAIN = 100_000


def sort(out: list[Tensor], sender: Tensor, receiver: Tensor) -> None:
    """Fill a pointer and links by receiver and, if ``out`` has room for them, by sender. Each is one thread's job."""
    sizes = sender.new_tensor([len(sender), len(out[0]) - 1, len(out[-2]) - 1])
    _launch(_kernels.sort_kernel(), [*out[:2], *out[-2:], sender, receiver, sizes], len(out) // 2, 8 * len(sender))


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


def _launch(
    kernel: Compiled, tensors: Sequence[Tensor | None], rows: int, work: int, pointer: Tensor | None = None
) -> None:
    """Run the kernel on pieces that cover ``range(rows)``.

    Each row is computed by one thread in one order, so the result does not depend on the number of threads. With a
    CSR ``pointer``, pieces hold equal numbers of edges instead of equal numbers of rows.
    """
    threads = max(1, min(torch.get_num_threads(), work // _GRAIN))
    count = 1 if threads == 1 else 8 * threads  # Threads take the next piece when they are free.
    if pointer is None or count == 1:
        cuts = [rows * k // count for k in range(count)]
    else:
        starts = pointer.numpy()
        cuts = starts.searchsorted((np.arange(count) * int(starts[-1]) // count).astype(starts.dtype)).tolist()
    fields = [0, count, *(0 if tensor is None else tensor.data_ptr() for tensor in tensors), *cuts, rows]
    run_in_threads(kernel, (ctypes.c_int64 * len(fields))(*fields), threads)
