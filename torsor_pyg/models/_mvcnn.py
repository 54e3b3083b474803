"""The baseline that ignores the cameras."""

from typing import Literal

from torch import Tensor, nn
from torch_geometric.data import Data
from torch_geometric.utils import scatter

from .._multiview import WIDTH, Cells, Encoding
from .._options import choose
from ..reps import Rep
from ._cell_model import CellModel, ViewSummary

Aggregation = Literal["mean", "max"]


class MVCNN(CellModel, name="mvcnn"):
    """The multi-view CNN of Su et al. (ICCV 2015): views are encoded apart, then pooled. It reads only ``image``.

    Args:
        num_classes: The number of logits.
        aggr: How views are pooled, ``"mean"`` or ``"max"``.

    The other arguments are `TorsorCNN`'s.
    """

    _needs = ("image",)

    def __init__(
        self,
        num_classes: int,
        *,
        in_channels: int = 1,
        depth: bool = True,
        encoder: nn.Module | None = None,
        quarter_turns: bool = False,
        hidden_channels: int = 64,
        num_layers: int = 3,
        aggr: Aggregation = "mean",
    ) -> None:
        choose("aggr", aggr, Aggregation)
        super().__init__(in_channels, hidden_channels, depth=depth, encoder=encoder, quarter_turns=quarter_turns)
        self.aggr = aggr
        self.irreps = Rep(f"{WIDTH}x0e")
        self.summary = ViewSummary(hidden_channels, num_layers)
        self.add_head(WIDTH, num_classes)

    def _combine(self, cells: Cells, data: Data, batch: Tensor, count: int) -> Encoding:
        views, cells = self.summary(cells)
        return Encoding(scatter(views, batch, 0, count, self.aggr), views, cells)
