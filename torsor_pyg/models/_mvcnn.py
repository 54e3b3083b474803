"""The baseline that ignores the cameras."""

from typing import Literal

from torch import nn
from torch_geometric.data import Data
from torch_geometric.utils import scatter

from ..nn._cells import CellEncoder, dense
from ..potentials._check import choose
from ._head import WIDTH, Head, Prediction, graph_of_each_view

Aggregation = Literal["mean", "max"]


class MVCNN(nn.Module):
    """The multi-view CNN of Su et al. (ICCV 2015), on `TorsorCNN`'s encoder: views are encoded apart, then pooled.

    Args:
        num_classes: The number of logits.
        in_channels: The images' number of channels.
        depth: Whether the first channel is depth.
        hidden_channels: The width of a cell's features.
        aggr: How views are pooled, ``"mean"`` or ``"max"``.
    """

    def __init__(
        self,
        num_classes: int,
        *,
        in_channels: int = 1,
        depth: bool = True,
        hidden_channels: int = 64,
        aggr: Aggregation = "mean",
    ) -> None:
        super().__init__()
        choose("aggr", aggr, Aggregation)
        self._config = {
            "num_classes": num_classes,
            "in_channels": in_channels,
            "depth": depth,
            "hidden_channels": hidden_channels,
            "aggr": aggr,
        }
        self.aggr = aggr
        self.encoder = CellEncoder(in_channels, hidden_channels, depth=depth)
        self.cells = nn.Sequential(dense(hidden_channels, WIDTH), dense(WIDTH, WIDTH))
        self.views = dense(WIDTH, WIDTH)
        self.head = Head(WIDTH, num_classes)

    def forward(self, data: Data) -> Prediction:
        """Classify and describe each graph, from its ``image`` alone."""
        batch, count = graph_of_each_view(data, "image")
        cells = self.encoder(data.image)
        return self.head(scatter(self.views(cells.mean(self.cells(cells.features))), batch, 0, count, self.aggr))
