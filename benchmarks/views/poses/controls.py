"""Models that lack the poses or the convolution. With no poses to combine answers, the first view gives it."""

from typing import Any

import torch
from torch import Tensor, nn
from torch_geometric.data import Data

from torsor_pyg._fourier import fourier_type
from torsor_pyg._multiview import WIDTH, dense
from torsor_pyg.models import MVCNN, Encoding, TorsorCNN
from torsor_pyg.nn import Linear
from torsor_pyg.reps import Rep


class OwnFeatures(nn.Module):
    """Takes the place of a `TorsorConv`, so that a view reads back only what it lifted itself."""

    def __init__(self, irreps_in: Rep, irreps_out: Rep) -> None:
        super().__init__()
        self.linear = Linear(irreps_in, irreps_out)

    def forward(self, x: Tensor, graph: object) -> Tensor:
        return self.linear(x)


class PosesIgnored(TorsorCNN):
    """The views exchange features as if all cameras were one."""

    def encode_views(self, data: Data) -> Encoding:
        blind = data.clone()
        blind.edge_psi = torch.eye(3).expand_as(data.edge_psi)
        blind.sensor_frame = torch.eye(3).expand_as(data.sensor_frame)
        encoding = super().encode_views(blind)
        first = data.ptr[:-1]
        return encoding._replace(pooled=self.irreps.act(data.sensor_frame[first], encoding.views[first]))


class OrientingMVCNN(MVCNN):
    """An MLP reads the first view's features beside the mean of all."""

    def __init__(self, num_classes: int, **options: Any) -> None:
        super().__init__(num_classes, **options)
        self.irreps = Rep(fourier_type(4))
        self.answer = nn.Sequential(dense(2 * WIDTH, 2 * WIDTH), nn.Linear(2 * WIDTH, self.irreps.dim))

    def encode_views(self, data: Data) -> Encoding:
        encoding = super().encode_views(data)
        first = data.ptr[:-1]
        answer = self.answer(torch.cat([encoding.views[first], encoding.objects], 1))
        return encoding._replace(pooled=self.irreps.act(data.sensor_frame[first], answer))
