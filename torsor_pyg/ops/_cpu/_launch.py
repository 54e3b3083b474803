"""Running several kernels over the same rows."""

import array
import ctypes
import functools
from collections.abc import Callable, Sequence

import numpy as np
import torch
from llvmlite import ir
from torch import Tensor

from ._jit import I64, KERNEL, Builder
from ._threads import run_in_threads

# A kernel's address, and then its arguments.
Call = tuple[int, ...]

# Multiply-adds below which waking another thread costs more than it saves.
_GRAIN = 400_000
# And those below which sharing out the edges evenly does.
_UNEVEN = 4_000_000
# The kernels take turns on so many rows, which leaves what one has read in the cache for the next.
_ROWS = 32


def count_threads(work: int) -> int:
    """How many threads are worth waking for so many multiply-adds."""
    return 1 if work < 2 * _GRAIN else min(torch.get_num_threads(), work // _GRAIN)


def launch(calls: Sequence[Call], rows: int, work: int, bounds: Tensor | None = None) -> None:
    """Run the kernels, in order, on pieces that cover ``range(rows)``.

    Each row is computed by one thread in one order, so the result does not depend on the number of threads. Where the
    rows are runs of edges that start at ``bounds``, pieces hold equal numbers of edges instead of rows.
    """
    if not calls or not rows:
        return
    threads = count_threads(work)
    count = 1 if threads == 1 else 8 * threads  # Threads take the next piece when they are free.
    if bounds is None or work < _UNEVEN:
        cuts = [rows * k // count for k in range(count)]
    else:
        starts = bounds.numpy()
        cuts = starts.searchsorted((np.arange(count) * int(starts[-1]) // count).astype(starts.dtype)).tolist()
    task = array.array("q", [0, count, len(calls), *cuts, rows])
    for call in calls:
        task.append(len(call) + 1)
        task.extend(call)
    run_in_threads(_worker(), ctypes.c_void_p(task.buffer_info()[0]), threads)


@functools.cache
def _worker() -> Callable[..., None]:
    """``worker(task)`` does one piece after another, until other threads have left none.

    A task holds the next piece, the number of pieces, the number of calls, the rows at which the pieces start and end,
    and each call after its length.
    """
    k = Builder(ir.FunctionType(ir.VoidType(), [I64.as_pointer()]))
    (task,) = k.function.args
    pieces = k.load(k.at(task, 1))
    cuts = k.at(task, 3)
    cursor = k.variable(I64.as_pointer())
    test, body, end = (k.append_basic_block() for _ in range(3))
    k.branch(test)
    k.position_at_end(test)
    piece = k.atomic_rmw("add", task, I64(1), "monotonic")
    k.cbranch(k.icmp_signed("<", piece, pieces), body, end)

    k.position_at_end(body)
    stop = k.load(k.at(k.at(cuts, piece), 1))
    with k.loop(k.load(k.at(cuts, piece)), stop, _ROWS) as first:
        k.store(k.at(k.at(cuts, pieces), 1), cursor)
        with k.loop(0, k.load(k.at(task, 2))):
            call = k.load(cursor)
            kernel = k.inttoptr(k.load(k.at(call, 1)), KERNEL.as_pointer())
            k.call(kernel, [k.at(call, 2), first, k.minimum(k.add(first, I64(_ROWS)), stop)])
            k.store(k.at(call, k.load(call)), cursor)
    k.branch(test)
    k.position_at_end(end)
    return ctypes.CFUNCTYPE(None, ctypes.c_void_p)(k.compile())
