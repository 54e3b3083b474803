"""What the library's own models share: an encoder that gives each image a grid of cells."""

from abc import abstractmethod

from torch import Tensor, nn
from torch.nn import functional as F
from torch_geometric.data import Batch, Data
from torch_geometric.utils import scatter

from .._multiview import WIDTH, CellEncoder, Cells, Encoding, dense
from .._options import MOST_CHANNELS, MOST_LAYERS, check_count
from ._base import Model


class CellModel(Model):
    """A subclass combines the cells of all views. Those that it returns have `WIDTH` features."""

    _needs: tuple[str, ...] = ("image", "sensor_frame", "edge_index", "edge_psi")

    def __init__(
        self, in_channels: int, hidden_channels: int, *, depth: bool, encoder: nn.Module | None, quarter_turns: bool
    ) -> None:
        super().__init__()
        check_count("in_channels", in_channels)
        check_count("hidden_channels", hidden_channels, 1, MOST_CHANNELS)
        self.encoder = CellEncoder(
            in_channels, hidden_channels, depth=depth, backbone=encoder, quarter_turns=quarter_turns
        )
        self.start_channels = self.encoder.descriptor_channels

    def encode_views(self, data: Data) -> Encoding:
        """Describe a view graph, or each one of a batch."""
        if not isinstance(data, Data) or any(key not in data for key in self._needs):
            raise ValueError(
                f"The model takes a Data or Batch with {', '.join(self._needs)}. See torsor_pyg.render.view_graph."
            )
        cells = self.encoder(data.image, data.get("feature_map"))
        batch = cells.slot.new_zeros(len(data.image)) if data.batch is None else data.batch
        count = _count_graphs(data)
        encoding = self._combine(cells, data, batch, count)
        if cells.descriptor is None:
            return encoding
        return encoding._replace(start=F.normalize(scatter(cells.descriptor, batch, 0, count, "mean")))

    @abstractmethod
    def _combine(self, cells: Cells, data: Data, batch: Tensor, count: int) -> Encoding: ...


def _count_graphs(data: Data) -> int:
    """From shapes where they tell it, since reading ``batch`` would make the host wait for a GPU."""
    if data.batch is None:
        return 1
    if isinstance(data, Batch) and "ptr" in data:
        return data.ptr.size(0) - 1
    return int(data.batch.max()) + 1


class ViewSummary(nn.Module):
    """One vector for each view on its own: `TorsorCNN`'s MLPs on its cells, then their mean."""

    def __init__(self, channels: int, num_layers: int) -> None:
        super().__init__()
        check_count("num_layers", num_layers, 1, MOST_LAYERS)
        self.blocks = nn.ModuleList(CellMlp(channels, channels) for _ in range(num_layers - 1))
        self.widen = CellMlp(channels, WIDTH)
        self.views = dense(WIDTH, WIDTH)

    def forward(self, cells: Cells) -> tuple[Tensor, Cells]:
        x = cells.features
        for block in self.blocks:
            x = x + block(x, cells.real)
        cells = cells._replace(features=self.widen(x, cells.real))
        return self.views(cells.mean(cells.features)), cells


class CellMlp(nn.ModuleList):
    """Two dense layers on the cells' features."""

    def __init__(self, in_channels: int, out_channels: int) -> None:
        super().__init__([dense(in_channels, out_channels), dense(out_channels, out_channels)])

    def forward(self, x: Tensor, real: Tensor | None) -> Tensor:
        for layer in self:
            x = layer(x, real)
        return x
