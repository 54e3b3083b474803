"""What every model ends with: a descriptor, and logits read from it."""

from typing import NamedTuple

import torch
from torch import Tensor, nn
from torch.nn import functional as F
from torch_geometric.data import Data

from ..nn._cells import dense

WIDTH = 128


class Prediction(NamedTuple):
    """A model's output.

    Attributes:
        logits: Shape ``[num_graphs, num_classes]``.
        descriptor: Unit vectors for retrieval, shape ``[num_graphs, 128]``.
    """

    logits: Tensor
    descriptor: Tensor


class Head(nn.Module):
    """Logits are scaled cosines to one direction per class, so training shapes the metric that retrieval uses."""

    def __init__(self, in_channels: int, num_classes: int) -> None:
        super().__init__()
        if num_classes < 1:
            raise ValueError(f"num_classes must be 1 or more, got {num_classes}.")
        self.describe = nn.Sequential(
            nn.BatchNorm1d(in_channels),
            nn.Dropout(0.1),
            dense(in_channels, WIDTH),
            nn.Linear(WIDTH, WIDTH, bias=False),
            nn.BatchNorm1d(WIDTH),
        )
        self.classes = nn.Parameter(0.05 * torch.randn(num_classes, WIDTH))

    def forward(self, x: Tensor) -> Prediction:
        descriptor = F.normalize(self.describe(x))
        return Prediction(10 * descriptor @ F.normalize(self.classes).T, descriptor)


def graph_of_each_view(data: Data, *needed: str) -> tuple[Tensor, int]:
    """``batch`` and the number of graphs, for a single graph too."""
    if not isinstance(data, Data) or any(key not in data for key in needed):
        raise ValueError(f"The model takes a Data or Batch with {', '.join(needed)}. See torsor_pyg.render.view_graph.")
    if data.batch is None:
        return torch.zeros(len(data.image), dtype=torch.long, device=data.image.device), 1
    return data.batch, int(data.batch.max()) + 1
