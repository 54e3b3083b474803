"""Features in the modes that the surface transforms store, for one surface or a batch."""

from typing import NamedTuple

import torch
from torch import Tensor
from torch_geometric.data import Data

from ..ops import add_up, take
from ..reps import Rep
from ..reps._internal import Block
from ._node_set import NodeSet

CUES = "20x0+1x2"  # The type, less its prefix, of what `PrepareSurface` tells of the shape at each vertex.
_ROWS = 128  # The vertices in one matrix product, in a batch.


class Pages:
    """A batch's nodes on pages of equal size, each within one graph. Their number depends on no value.

    A single graph is one page, and then nothing is copied.
    """

    def __init__(self, batch: Tensor | None, batch_size: int) -> None:
        self._slot = None
        self._batch_size = batch_size
        if batch is None or batch_size == 1:
            return
        sizes = add_up(torch.ones_like(batch), batch, batch_size)
        pages = (sizes + _ROWS - 1) // _ROWS
        padding = pages * _ROWS - sizes
        self._slot = torch.arange(batch.size(0), device=batch.device) + (padding.cumsum(0) - padding)[batch]
        numbers = torch.arange(batch.size(0) // _ROWS + batch_size, device=batch.device)
        self._owner = torch.searchsorted(pages.cumsum(0), numbers, right=True).clamp_max(batch_size - 1)

    def spread(self, rows: Tensor) -> Tensor:
        """From ``[N, ...]`` to ``[pages, rows, ...]``, with zeros in the spare rows."""
        if self._slot is None:
            return rows[None]
        paged = rows.new_zeros(self._owner.size(0) * _ROWS, *rows.shape[1:])
        return paged.index_copy(0, self._slot, rows).unflatten(0, (-1, _ROWS))

    def collect(self, paged: Tensor) -> Tensor:
        """The inverse of `spread`."""
        return paged.flatten(0, 1) if self._slot is None else paged.flatten(0, 1).index_select(0, self._slot)

    def by_graph(self, by_page: Tensor) -> Tensor:
        """The sum over each graph's pages."""
        return by_page if self._slot is None else add_up(by_page, self._owner, self._batch_size)

    def by_page(self, by_graph: Tensor) -> Tensor:
        return by_graph if self._slot is None else take(by_graph, self._owner)

    def total(self, by_page: Tensor) -> Tensor:
        """For each page, the sum over its graph."""
        return self.by_page(self.by_graph(by_page))


class _Kind(NamedTuple):
    """The modes ``[pages, rows × dim, modes]`` of one kind of feature, and their rates of decay."""

    vectors: Tensor
    rates: Tensor


class Modes:
    """Heat flow and gradients of paged features, ``[pages, rows, dim, channels]``.

    Args:
        data: A `Data` or a `Batch` that has been through `SurfaceLaplacian` or `PrepareSurface`.
        dtype: That of the features.
        transform: The call that errors recommend.

    Attributes:
        area: Each row's, ``[pages, rows, 1]``.
        whole: That of each page's graph, ``[pages, 1, 1]``.
    """

    def __init__(self, data: Data, dtype: torch.dtype, transform: str) -> None:
        if not isinstance(data, Data) or any(key not in data for key in ("modes", "modes_irreps", "area", "laplacian")):
            raise ValueError(f"This needs a graph with modes. Apply {transform} to it.")
        if data.modes.size(0) != data.laplacian["diagonal"].size(0):
            raise ValueError(
                f"The graph has {data.modes.size(0)} nodes, and its Laplacian {data.laplacian['diagonal'].size(0)}. "
                f"Apply {transform} after the last change to the nodes."
            )
        self._data = data
        self._transform = transform
        self._stored = Rep(NodeSet.of(data).setting("modes_irreps"))
        self._kinds: dict[Block, _Kind] = {}
        self._slopes: Tensor | None = None
        self.pages = Pages(data.batch, data.laplacian["eigenvalues"].size(0))
        self.area = self.pages.spread(data.area.to(dtype)[:, None])
        self.whole = self.pages.total(self.area.sum(1, keepdim=True))

    def amounts(self, x: Tensor, block: Block, time: Tensor | None = None) -> Tensor:
        """How much of each mode is left in ``x`` after each channel's time: ``[pages, modes, channels]``."""
        kind = self._kind(block)
        amounts = self.pages.total(kind.vectors.mT @ (x * self.area[..., None]).flatten(1, 2))
        # Far below this lie subnormal numbers, on which a CPU is many times slower.
        return amounts if time is None else amounts * (-kind.rates * time).clamp_min(-36).exp()

    def values(self, amounts: Tensor, x: Tensor, block: Block) -> Tensor:
        """The features with those `amounts` of ``x``."""
        out = (self._kind(block).vectors @ amounts).view(x.shape)
        pieces = self._data.laplacian.get("piece_index")
        return out + self._piece_means(x, *pieces) if block.trivial and pieces is not None and pieces.size(1) else out

    def diffuse(self, x: Tensor, block: Block, time: Tensor) -> Tensor:
        return self.values(self.amounts(x, block, time), x, block)

    def slopes(self, amounts: Tensor) -> Tensor:
        """The gradients of the scalars with those `amounts`."""
        if self._slopes is None:
            if "slopes" not in self._data:
                raise ValueError(f"This needs the gradients of the modes. Apply {self._transform} to the graph.")
            self._slopes = self._paged(self._data.slopes.unflatten(1, (-1, 2)))
        return (self._slopes @ amounts).unflatten(1, (-1, 2))

    def _kind(self, block: Block) -> _Kind:
        if block not in self._kinds:
            stored = self._stored
            fits = [known == block or (known.trivial and block.trivial) for _, known in stored.terms]
            if not any(fits):
                raise ValueError(
                    f"The graph's modes, '{stored}', have none for the '{block.name}' here. Apply {self._transform}."
                )
            place = fits.index(True)
            values = self._data.laplacian["eigenvalues"].split([channels for channels, _ in stored.terms], 1)[place]
            rates = self.pages.by_page(values.to(self.area.dtype))[:, :, None] * self.whole
            self._kinds[block] = _Kind(self._paged(stored.split(self._data.modes)[place]), rates)
        return self._kinds[block]

    def _paged(self, modes: Tensor) -> Tensor:
        return self.pages.spread(modes.to(self.area.dtype).mT).flatten(1, 2)

    def _piece_means(self, x: Tensor, node: Tensor, piece: Tensor) -> Tensor:
        """What a constant mode on each piece would hold."""
        rows = self.pages.collect(x)
        area = self.pages.collect(self.area)[node, :, None]
        count = rows.size(0)
        means = add_up(area * take(rows, node), piece, count) / add_up(area, piece, count).clamp_min(1e-30)
        return self.pages.spread(torch.zeros_like(rows).index_copy(0, node, take(means, piece)))
