"""Calls of kernels that are planned once, and then run on any tensors with no more Python than a list of addresses."""

import array
import ctypes
import functools
from collections.abc import Callable, Sequence
from typing import NamedTuple

from llvmlite import ir

from ._jit import I64, KERNEL, Builder
from ._threads import run_in_threads

ROWS = 32  # The calls take turns on a *chunk* of so many rows, so each finds the last one's result in the cache.
_MOST_VALUES = 32

# The first slots, which the worker fills: zero, the chunk's number of rows, and the thread's and the piece's own room.
ZERO = 0
COUNT = 1
SCRATCH = 2
PIECE = 3
FIRST_FREE = 4


class At(NamedTuple):
    """A kernel's argument: the value in a slot, plus ``offset``, plus ``step`` for each row before the chunk."""

    slot: int
    offset: int = 0
    step: int = 0

    def plus(self, offset: int) -> "At":
        return At(self.slot, self.offset + offset, self.step)


# A kernel's address, and then its arguments.
Step = tuple[int | At, ...]


class Team(NamedTuple):
    """How rows are shared out.

    Attributes:
        threads: How many work.
        cuts: The rows at which the pieces start, and the number of rows. One thread does a piece, in order.
        scratch_size: The distance in bytes between the threads' rooms.
        piece_size: That between the pieces' rooms.
    """

    threads: int
    cuts: Sequence[int]
    scratch_size: int = 0
    piece_size: int = 0


ONCE = Team(1, (0, 1))


class Program:
    """Each kernel is called for the rows from 0 to the chunk's count, so its pointers to rows need their ``step``."""

    def __init__(self, steps: Sequence[Step]) -> None:
        self._code = array.array("q", [len(steps)])
        for step in steps:
            self._code.append(len(step))
            for value in step:
                self._code.extend(value if isinstance(value, At) else (ZERO, value, 0))
        self._address = self._code.buffer_info()[0]
        self._worker = _worker()

    def run(self, slots: Sequence[int], team: Team = ONCE) -> None:
        """``slots`` start with the addresses of the first thread's and the first piece's room."""
        threads, cuts, scratch_size, piece_size = team
        head = 0, 0, threads, len(cuts) - 1, self._address, scratch_size, piece_size, FIRST_FREE + len(slots) - 2
        task = array.array("q", (*head, 0, 0, *slots, *cuts))
        if threads == 1:
            self._worker(task.buffer_info()[0])
        else:
            run_in_threads(self._worker, ctypes.c_void_p(task.buffer_info()[0]), threads)


@functools.cache
def _worker() -> Callable[..., None]:
    """``worker(task)`` takes a thread's room, and then one piece after another, until other threads have left none."""
    k = Builder(ir.FunctionType(ir.VoidType(), [I64.as_pointer()]))
    (task,) = k.function.args
    threads, pieces, code, scratch_size, piece_size, count = (k.load(k.at(task, field)) for field in range(2, 8))
    given = k.at(task, 8)
    cuts = k.at(given, count)
    slots = k.variable(I64, _MOST_VALUES)
    with k.loop(0, count) as slot:
        k.store(k.load(k.at(given, slot)), k.at(slots, slot))

    def take(slot: int, counter: ir.Value, size: ir.Value) -> ir.Value:
        number = k.atomic_rmw("add", counter, I64(1), "monotonic")
        k.store(k.add(k.load(k.at(given, slot)), k.mul(number, size)), k.at(slots, slot))
        return number

    test, body, end = (k.append_basic_block() for _ in range(3))
    k.cbranch(k.icmp_signed("<", take(SCRATCH, k.at(task, 1), scratch_size), threads), test, end)
    k.position_at_end(test)
    piece = take(PIECE, task, piece_size)
    k.cbranch(k.icmp_signed("<", piece, pieces), body, end)

    k.position_at_end(body)
    stop = k.load(k.at(k.at(cuts, piece), 1))
    with k.loop(k.load(k.at(cuts, piece)), stop, ROWS) as first:
        k.store(k.minimum(k.sub(stop, first), I64(ROWS)), k.at(slots, COUNT))
        _run_steps(k, k.inttoptr(code, I64.as_pointer()), slots, first)
    k.branch(test)
    k.position_at_end(end)
    return ctypes.CFUNCTYPE(None, ctypes.c_void_p)(k.compile())


def _run_steps(k: Builder, code: ir.Value, slots: ir.Value, first: ir.Value) -> None:
    values = k.variable(I64, _MOST_VALUES)
    cursor = k.variable(I64.as_pointer())
    k.store(k.at(code, 1), cursor)
    with k.loop(0, k.load(code)):
        length = k.load(k.load(cursor))
        fields = k.at(k.load(cursor), 1)
        with k.loop(0, length) as place:
            slot, offset, step = (k.load(k.at(k.at(fields, place, 3), field)) for field in range(3))
            k.store(k.add(k.load(k.at(slots, slot)), k.add(offset, k.mul(step, first))), k.at(values, place))
        kernel = k.inttoptr(k.load(values), KERNEL.as_pointer())
        k.call(kernel, [k.at(values, 1), I64(0), k.load(k.at(slots, COUNT))])
        k.store(k.at(fields, length, 3), cursor)
