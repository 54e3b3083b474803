"""Calls of kernels that are planned once, and then run on any tensors with no more Python than a list of addresses."""

import array
import ctypes
import functools
from collections.abc import Callable, Iterable, Sequence
from typing import NamedTuple

from llvmlite import ir

from ._jit import I64, KERNEL, Builder
from ._threads import run_in_threads

ROWS = 32  # The calls take turns on a *chunk* of so many rows, so each finds the last one's result in the cache.
_MOST_VALUES = 64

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


class Stage(NamedTuple):
    """Steps that are taken on every chunk before the next stage starts, or only ``once``, as if on one row."""

    steps: list[Step]
    once: bool = False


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


class Program:
    """Each kernel is called for the rows from 0 to the chunk's count, so its pointers to rows need their ``step``."""

    def __init__(self, stages: Iterable[Stage]) -> None:
        self._codes = [_encode(stage) for stage in stages]
        self._stages = array.array("q", [code.buffer_info()[0] for code in self._codes])
        self._address = self._stages.buffer_info()[0]
        self._worker = _worker()

    def run(self, slots: Sequence[int], team: Team) -> None:
        """``slots`` start with the addresses of the first thread's and the first piece's room."""
        threads, cuts, *sizes = team
        shared = len(cuts) - 1, *sizes, SCRATCH + len(slots), 0, 0, *slots, *cuts
        if threads == 1:
            task = array.array("q", (0, 0, 1, self._address, len(self._codes), *shared))
            self._worker(task.buffer_info()[0])
            return
        for number, code in enumerate(self._codes):
            task = array.array("q", (0, 0, threads, self._address + 8 * number, 1, *shared))
            run_in_threads(self._worker, ctypes.c_void_p(task.buffer_info()[0]), 1 if code[0] else threads)


def _encode(stage: Stage) -> "array.array[int]":
    code = array.array("q", [stage.once, len(stage.steps)])
    for step in stage.steps:
        code.append(len(step))
        for value in step:
            code.extend(value if isinstance(value, At) else (ZERO, value, 0))
    return code


@functools.cache
def _worker() -> Callable[..., None]:
    """``worker(task)`` takes a thread's room, and then one piece after another, until other threads have left none.

    Nothing makes threads wait for each other, so a task with several stages is for one thread.
    """
    k = Builder(ir.FunctionType(ir.VoidType(), [I64.as_pointer()]))
    (task,) = k.function.args
    next_piece = task
    next_thread = k.at(task, 1)
    threads, stages, num_stages, pieces, scratch_size, piece_size, count = (k.load(k.at(task, i)) for i in range(2, 9))
    given = k.at(task, 9)
    cuts = k.at(given, count)
    slots = k.variable(I64, _MOST_VALUES)
    with k.loop(0, count) as slot:
        k.store(k.load(k.at(given, slot)), k.at(slots, slot))

    def take(slot: int, counter: ir.Value, size: ir.Value) -> ir.Value:
        number = k.atomic_rmw("add", counter, I64(1), "monotonic")
        k.store(k.add(k.load(k.at(given, slot)), k.mul(number, size)), k.at(slots, slot))
        return number

    has_room = k.icmp_signed("<", take(SCRATCH, next_thread, scratch_size), threads)
    with k.loop(0, k.select(has_room, num_stages, I64(0))) as stage:
        code = k.inttoptr(k.load(k.at(k.inttoptr(stages, I64.as_pointer()), stage)), I64.as_pointer())
        once = k.trunc(k.load(code), ir.IntType(1))
        with k.if_then(k.icmp_signed(">", stage, I64(0))):
            k.store(I64(0), next_piece)
        test, body, end = (k.append_basic_block() for _ in range(3))
        k.branch(test)
        k.position_at_end(test)
        piece = take(PIECE, next_piece, piece_size)
        k.cbranch(k.icmp_signed("<", piece, k.select(once, I64(1), pieces)), body, end)

        k.position_at_end(body)
        stop = k.select(once, I64(1), k.load(k.at(k.at(cuts, piece), 1)))
        with k.loop(k.load(k.at(cuts, piece)), stop, ROWS) as first:
            k.store(k.minimum(k.sub(stop, first), I64(ROWS)), k.at(slots, COUNT))
            _run_steps(k, k.at(code, 1), slots, first)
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
