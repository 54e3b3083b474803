"""The packed copy of flat features that the CPU kernels work on."""

import functools

from torch import Tensor

from .._action import Term
from .._runtime import empty
from ._kernels import repack_kernel
from ._launch import Call, launch

Shapes = tuple[tuple[int, int], ...]  # Each term's dim and channels.


class Packed:
    """Where each term of some features lies in the packed layout. Flat features get room for a packed copy."""

    def __init__(self, x: list[Tensor], terms: tuple[Term, ...]) -> None:
        self._flat = x[0]
        self._shapes = tuple([(term.dim, term.channels) for term in terms])
        self._room = None
        if x[0].dim() == 3 or (len(terms) == 1 and 1 in self._shapes[0]):
            self.addresses = [part.data_ptr() for part in x]
        else:
            self._room = empty(x[0], *x[0].shape)
            start = self._room.data_ptr()
            column_size = x[0].size(0) * x[0].element_size()
            self.addresses = [start + term.column * column_size for term in terms]

    def copies(self, *, to_flat: bool) -> list[Call]:
        return [] if self._room is None else copies(self._flat, self._shapes, self.addresses, to_flat)

    def filled(self) -> "Packed":
        launch(self.copies(to_flat=False), self._flat.size(0), 4 * self._flat.numel())
        return self


def copies(flat: Tensor, shapes: Shapes, addresses: list[int], to_flat: bool) -> list[Call]:
    """The calls that copy between flat features and the packed terms at those addresses."""
    start = flat.data_ptr()
    width = flat.size(1)
    steps = zip(_steps(flat.element_size(), shapes, to_flat), addresses, strict=True)
    return [(kernel, start + offset, width, address, pitch) for (kernel, offset, pitch), address in steps]


@functools.cache
def _steps(itemsize: int, shapes: Shapes, to_flat: bool) -> list[tuple[int, int, int]]:
    """Each term's kernel, its offset in a flat row, and its width."""
    steps = []
    offset = 0
    for dim, channels in shapes:
        steps.append((repack_kernel(itemsize, dim, channels, to_flat), offset, dim * channels))
        offset += dim * channels * itemsize
    return steps
