"""EMVN for any few of its 60 cameras, so that it can train and be scored on as many pictures as the other models."""

import torch
from torch import Tensor, nn
from torch_geometric.data import Data
from torch_geometric.utils import to_dense_batch

from torsor_pyg._multiview import WIDTH, Cells
from torsor_pyg.models import Encoding
from torsor_pyg.models._cell_model import ViewSummary
from torsor_pyg.models._internal import CellModel
from torsor_pyg.render import camera_rig
from torsor_pyg.reps import Rep


class FewViewEMVN(CellModel):
    """A camera with no picture takes the features of the nearest that has one, or their mean where several tie.

    The rest is `EMVN`: two group convolutions over the identity and the 12 turns by 72°, and the mean.
    """

    rig = "icosahedral"

    def __init__(self, num_classes: int, hidden_channels: int = 64, num_layers: int = 3) -> None:
        super().__init__(1, hidden_channels, depth=True, encoder=None, quarter_turns=False)
        cameras = camera_rig("icosahedral")
        turns = cameras[cameras.diagonal(dim1=1, dim2=2).sum(1) > 1.5]
        turned = (turns @ cameras[:, None]).flatten(2)
        self.register_buffer("cameras", cameras.flatten(1))
        self.register_buffer("neighbours", (turned @ self.cameras.T).argmax(2).flatten())
        self.irreps = Rep(f"{WIDTH}x0e")
        self.summary = ViewSummary(hidden_channels, num_layers)
        self.convs = nn.ModuleList(nn.Linear(len(turns) * WIDTH, WIDTH, bias=False) for _ in range(2))
        self.norms = nn.ModuleList(nn.BatchNorm1d(WIDTH) for _ in range(2))
        self.add_head(WIDTH, num_classes)

    def _combine(self, cells: Cells, data: Data, batch: Tensor, count: int) -> Encoding:
        views, cells = self.summary(cells)
        given, real = to_dense_batch(views, batch)
        poses, _ = to_dense_batch(_poses_from_first(data, batch).flatten(1), batch)
        closeness = (self.cameras @ poses.mT).masked_fill(~real[:, None], -2)
        nearest = (closeness > closeness.amax(2, keepdim=True) - 1e-3).float()
        x = nearest / nearest.sum(2, keepdim=True) @ given
        for conv, norm in zip(self.convs, self.norms, strict=True):
            around = x.index_select(1, self.neighbours).view(-1, conv.in_features)
            x = x + norm(conv(around)).relu().view_as(x)
        return Encoding(x.mean(1), views, cells)


def _poses_from_first(data: Data, batch: Tensor) -> Tensor:
    """Each camera of a complete view graph, relative to its object's first."""
    source, target = data.edge_index
    first = torch.searchsorted(batch, batch)
    psi = data.sensor_frame[source].mT @ data.edge_psi @ data.sensor_frame[target]
    wanted = target == first[source]
    return torch.eye(3).repeat(len(batch), 1, 1).index_copy(0, source[wanted], psi[wanted])
