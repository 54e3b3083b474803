"""The loops over triangles, for the CPU. Each is one pass, and keeps nothing for a triangle but its two errors."""

from typing import Any

import numba
import numpy as np
from llvmlite import ir
from numba.extending import intrinsic

_AHEAD = 16  # Rows. A large graph's edges do not fit the cache, and a triangle's lie far apart.
_kernel = numba.njit(nogil=True, error_model="numpy", fastmath={"reassoc", "contract", "arcp"})


@intrinsic
def _prefetch(_: Any, array: Any, row: Any) -> Any:
    """Ask for the start of an array's row ahead of its use."""

    def build(context: Any, builder: Any, signature: Any, arguments: Any) -> None:
        view = context.make_array(array)(context, builder, arguments[0])
        number = context.cast(builder, arguments[1], row, numba.intp)
        offset = builder.mul(number, builder.extract_value(view.strides, 0))
        address = builder.gep(builder.bitcast(view.data, ir.IntType(8).as_pointer()), [offset])
        word = ir.IntType(32)
        kind = ir.FunctionType(ir.VoidType(), [address.type, word, word, word])
        function = builder.module.declare_intrinsic("llvm.prefetch.p0", fnty=kind)
        builder.call(function, [address, word(0), word(3), word(1)])

    return numba.void(array, row), build


@_kernel
def measure(turns: np.ndarray, shifts: np.ndarray, steps: np.ndarray, errors: np.ndarray) -> None:
    """Fill ``errors``, ``[T, 2]``, from the ``turns`` and ``shifts`` in space of both directions of each edge."""
    for row in range(len(steps)):
        for step in steps[min(row + _AHEAD, len(steps) - 1), 1:]:
            _prefetch(turns, step)
            _prefetch(shifts, step)
        own, first, second = steps[row]
        turn = 0.0
        miss = 0.0
        for i in range(3):
            # Row i of the detour, and of the way back along the edge itself. They agree if the triangle closes.
            detour = shifts[first, i]
            back = 0.0
            onward = 0.0
            for j in range(3):
                entry = 0.0
                for k in range(3):
                    entry += turns[first, i, k] * turns[second, k, j]
                turn += (entry - turns[own, j, i]) ** 2
                detour += turns[first, i, j] * shifts[second, j]
                back += turns[own, j, i] * shifts[own, j]
                onward += entry * shifts[own, j]
            miss += (detour + back) ** 2 + (detour + onward) ** 2
        errors[row, 0] = turn / 2
        errors[row, 1] = miss / 2


@_kernel
def add_support(
    edges: np.ndarray,
    errors: np.ndarray,
    voice: np.ndarray,
    sharpness: np.ndarray,
    closed: np.ndarray,
    heard: np.ndarray,
) -> None:
    """Add each triangle's terms to ``closed`` and ``heard``."""
    one = np.float32(1)
    for row in range(len(edges)):
        ahead = min(row + _AHEAD, len(edges) - 1)
        _prefetch(voice, edges[ahead, 1])
        _prefetch(voice, edges[ahead, 2])
        own = edges[row, 0]
        first = edges[row, 1]
        second = edges[row, 2]
        turn = errors[row, 0]
        miss = errors[row, 1]
        for k in range(voice.shape[1]):
            fit = one / (one + sharpness[0, k] * turn + sharpness[1, k] * miss)
            loudness = voice[first, k] * voice[second, k]
            closed[own, k] += loudness * fit * fit
            heard[own, k] += loudness


@_kernel
def add_gradients(
    edges: np.ndarray,
    errors: np.ndarray,
    voice: np.ndarray,
    sharpness: np.ndarray,
    of_closed: np.ndarray,
    of_heard: np.ndarray,
    of_voice: np.ndarray,
    of_turn: np.ndarray,
    of_miss: np.ndarray,
) -> None:
    """From the gradients of the two sums, add to those of ``voice`` and of the two rows of ``sharpness``."""
    one = np.float32(1)
    for row in range(len(edges)):
        own = edges[row, 0]
        first = edges[row, 1]
        second = edges[row, 2]
        turn = errors[row, 0]
        miss = errors[row, 1]
        for k in range(voice.shape[1]):
            fit = one / (one + sharpness[0, k] * turn + sharpness[1, k] * miss)
            through_fit = of_closed[own, k] * fit * fit
            of_loudness = through_fit + of_heard[own, k]
            first_voice = voice[first, k]
            second_voice = voice[second, k]
            of_voice[first, k] += of_loudness * second_voice
            of_voice[second, k] += of_loudness * first_voice
            of_error = np.float32(-2) * through_fit * fit * first_voice * second_voice
            of_turn[k] += of_error * turn
            of_miss[k] += of_error * miss
