"""The baseline that is equivariant to the icosahedral group."""

import torch
from torch import Tensor, nn
from torch_geometric.data import Data
from torch_geometric.utils import scatter

from .._cameras import camera_rig
from .._graphs import Checker, check_frames, check_shapes
from .._multiview import WIDTH, Cells, Encoding
from .._precision import matmul
from ..nn import BiequivariantConv
from ..ops import Constant, require
from ..reps import Rep
from ._cell_model import CellModel, ViewSummary

_CONVOLUTIONS = 2
_WRONG_VIEWS = (
    "EMVN needs all 60 views of the icosahedral rig, each joined once to the 12 that are 72 degrees from it. Use "
    "rig='icosahedral' with a complete graph."
)


class EMVN(CellModel, name="emvn"):
    """The equivariant multi-view network of Esteves et al. (ICCV 2019), for the 60 views of the icosahedral rig.

    An object's 60 view features are together one regular feature of the icosahedral group. Two group convolutions mix
    them, each a `BiequivariantConv` whose filter covers the identity and the 12 turns by 72°, and their mean is
    invariant to the group. Relative poses tell which view is which, so neither their order nor the gauge matters.
    ``return_features`` gives the views' features before those convolutions.

    Args:
        num_classes: The number of logits.

    The other arguments are `TorsorCNN`'s.
    """

    rig = "icosahedral"
    num_views = 60

    def __init__(
        self,
        num_classes: int,
        *,
        in_channels: int = 1,
        depth: bool = True,
        encoder: nn.Module | None = None,
        hidden_channels: int = 64,
        num_layers: int = 3,
    ) -> None:
        super().__init__(in_channels, hidden_channels, depth=depth, encoder=encoder, quarter_turns=False)
        elements = camera_rig("icosahedral", dtype=torch.float64)
        trace = elements.diagonal(dim1=1, dim2=2).sum(1)
        scalars = f"C1:{WIDTH}xtrivial"
        self._support = elements[(trace > 1.5) & (trace < 2)]
        self._turns = Constant(self._support)
        self._checker = Checker("first")
        self.irreps = Rep(f"{WIDTH}x0e")
        self.summary = ViewSummary(hidden_channels, num_layers)
        self.convs = nn.ModuleList(
            BiequivariantConv(scalars, scalars, "SO3", self._support, aggr="mean", root_weight=True)
            for _ in range(_CONVOLUTIONS)
        )
        self.norms = nn.ModuleList(nn.BatchNorm1d(WIDTH) for _ in range(_CONVOLUTIONS))
        self.add_head(WIDTH, num_classes)

    def _combine(self, cells: Cells, data: Data, batch: Tensor, count: int) -> Encoding:
        views, cells = self.summary(cells)
        x, graph = views, self._local_graph(data, batch)
        for conv, norm in zip(self.convs, self.norms, strict=True):
            x = x + norm(conv(x, *graph)).relu()
        return Encoding(scatter(x, batch, 0, count, "mean"), views, cells)

    def _local_graph(self, data: Data, batch: Tensor) -> tuple[Tensor, Tensor]:
        """The edges between cameras that are one turn of the filter apart, and those turns."""
        check_shapes(data.edge_index, data.edge_psi, self.irreps.group)
        check_frames(data.sensor_frame, self.irreps.group, "sensor_frame", len(batch), values=False)
        source, target = data.edge_index.unbind()
        frames = data.sensor_frame.detach().float()
        support = self._turns.like(frames)
        psi = matmul(matmul(frames[source].mT, data.edge_psi.detach().float()), frames[target])
        fit, tap = matmul(psi.flatten(1), support.flatten(1).T).max(1)

        # Each view has a slot for each turn, and the edges that are no such turn share a spare one.
        count = batch.size(0) * support.size(0)
        slot = torch.where(fit > 2.98, target * support.size(0) + tap, count)
        filled = slot.new_zeros(count + 1).scatter_add(0, slot, torch.ones_like(slot))[:-1]
        with self._checker.checking(frames) as due:
            require((filled == 1).all(), _WRONG_VIEWS, wait=due)
        senders = slot.new_zeros(count + 1).scatter(0, slot, source.long())[:-1]
        receivers = torch.arange(count, device=slot.device) // support.size(0)
        return torch.stack([senders, receivers]), support.repeat(batch.size(0), 1, 1)
