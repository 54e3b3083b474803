"""The Torsor CNN for multi-view recognition."""

import torch
from torch import Tensor, nn
from torch_geometric.data import Data
from torch_geometric.utils import scatter

from .._graphs import Checker, check_frames
from .._multiview import WIDTH, Cells, Encoding, Harmonics
from .._options import MOST_CHANNELS, MOST_LAYERS, check_count
from .._upstream import batch_slices
from ..nn import AlignedPool, BatchNorm, CompleteGraphs, Invariants, Linear, PreparedGraph, TorsorConv
from ..ops import full_precision
from ._cell_model import CellMlp, CellModel

# Normals of flat-sided objects cluster on three axes, which degree 4 is the first to see. Higher degrees add time, and
# no accuracy on ModelNet.
_POSITION_DEGREES, _NORMAL_DEGREES, _SHELL_DEGREES = (0, 1, 2, 3), (1, 2, 4), (0, 1, 2)
_POOLED_CHANNELS = 8


class TorsorCNN(CellModel, name="torsor"):
    """A multi-view network whose output no gauge, and no order of the views, can change.

    A CNN gives each image a grid of cells, each with a position and a normal. Every layer *lifts* the cells to irreps,
    exchanges those between views by `TorsorConv`, and *reads back* the result at each cell's position and normal. That
    yields scalars, which an ordinary MLP mixes into the cell. The head sees the mean cell, and the invariants of a last
    lift after `AlignedPool`. Only relative poses are read.

    Where the graph has ``posed``, a view that it marks False has no edges, and gives invariants of its own. The head
    sees their mean with those of the posed views.

    Args:
        num_classes: The number of logits.
        in_channels: The images' number of channels.
        depth: Whether the first channel is depth. Without it, cells are placed on a plane.
        encoder: A module from images to a feature map, such as a `PretrainedEncoder`, in place of the small CNN.
        quarter_turns: Average the encoder over quarter turns of the image, at four times its cost. Then turning any
            image by a quarter, with the matching change of potential, leaves the output as it was.
        hidden_channels: The width of a cell's features.
        lift_channels: How many channels are lifted by each harmonic.
        num_layers: The number of MLPs on the cells. The views exchange features before each.
        use_poses: If False, every potential and sensor frame is taken to be the identity. This is the control that
            shows what the poses are worth.

    Example:
        >>> from torsor_pyg.render import camera_rig, view_graph
        >>> data = view_graph(camera_rig("ring", 4), image=torch.rand(4, 1, 32, 32))
        >>> logits, descriptor = TorsorCNN(num_classes=10).eval()(data)
        >>> logits.shape, descriptor.shape
        (torch.Size([1, 10]), torch.Size([1, 128]))
    """

    def __init__(
        self,
        num_classes: int,
        *,
        in_channels: int = 1,
        depth: bool = True,
        encoder: nn.Module | None = None,
        quarter_turns: bool = False,
        hidden_channels: int = 64,
        lift_channels: int = 16,
        num_layers: int = 3,
        use_poses: bool = True,
    ) -> None:
        super().__init__(in_channels, hidden_channels, depth=depth, encoder=encoder, quarter_turns=quarter_turns)
        check_count("lift_channels", lift_channels, 1, MOST_CHANNELS)
        check_count("num_layers", num_layers, 1, MOST_LAYERS)
        self.use_poses = use_poses
        self._checker = Checker("first")
        self.harmonics = harmonics = Harmonics(_POSITION_DEGREES, _NORMAL_DEGREES, _SHELL_DEGREES)
        widths = [hidden_channels] * (num_layers - 1) + [WIDTH]
        self.layers = nn.ModuleList(_Layer(hidden_channels, width, lift_channels, harmonics) for width in widths)

        self.lift = _Lift(WIDTH, _POOLED_CHANNELS, harmonics)
        lifted = _irreps(harmonics.counts, _POOLED_CHANNELS)
        narrow = _irreps(dict.fromkeys(harmonics.counts, 1), _POOLED_CHANNELS)
        self.pool = AlignedPool(lifted)
        self.irreps = self.pool.irreps
        invariants = Invariants(narrow, products=True)
        self.invariants = nn.Sequential(BatchNorm(lifted, affine=False), Linear(lifted, narrow), invariants)
        self.add_head(invariants.out_channels + WIDTH, num_classes)

    def _combine(self, cells: Cells, data: Data, batch: Tensor, count: int) -> Encoding:
        edge_index, edge_psi = data.edge_index, data.edge_psi
        geometry = torch.stack([cells.position, cells.normal], 1)
        with self._checker.checking(batch, count=edge_index.size(1)) as due:
            if self.use_poses:
                check_frames(data.sensor_frame, self.irreps.group, "sensor_frame", len(batch), values=due)
                # Turning the directions turns everything that is lifted by them, at a fraction of the cost.
                geometry = (data.sensor_frame.to(geometry)[cells.view, None] * geometry[:, :, None]).sum(-1)
            else:
                edge_psi = torch.eye(3, dtype=edge_psi.dtype, device=edge_psi.device).expand_as(edge_psi)
            prepare = CompleteGraphs if _spares_a_wait(data, batch, count) and not due else PreparedGraph
            graph = prepare(edge_index, edge_psi.to(geometry.dtype), self.irreps, len(batch), check=due)
        harmonics = self.harmonics(*geometry.unbind(1))
        reading, weighted = cells.spread(harmonics * harmonics.size(1) ** -0.5), cells.spread(harmonics * cells.share)

        for layer in self.layers:
            cells = cells._replace(features=layer(cells, weighted, reading, graph))
        views = self.lift(cells, weighted)
        piece = _pieces(data.posed, batch, count) if "posed" in data else None
        with full_precision(views):
            if piece is None:
                pooled = self.pool(views, graph, batch=batch, batch_size=count)
            else:
                pooled = self.pool(views, graph, batch=piece)
            products = self.invariants(pooled)
        # A signed square root, smooth at zero, tames the products' heavy tails.
        products = products / ((products.abs() + 0.25).sqrt() + 0.5)
        if piece is not None:
            products = scatter(products[piece], batch, 0, count, "mean")
            first = scatter(torch.arange(len(batch), device=batch.device), batch, 0, count, "min")
            pooled = pooled[piece[first]]
        mean = scatter(cells.mean(cells.features), batch, 0, count, "mean")
        return Encoding(torch.cat([products, mean], 1), views, cells, pooled)


def _pieces(posed: Tensor, batch: Tensor, count: int) -> Tensor:
    """A number for each set of views that share a frame: an object's posed ones together, and every other alone."""
    if posed.dtype != torch.bool or posed.shape != batch.shape:
        raise ValueError(f"posed must hold a boolean for each of the {len(batch)} views, got {list(posed.shape)}.")
    alone = count + torch.arange(len(batch), device=batch.device)
    return batch.where(posed, alone).unique(return_inverse=True)[1]


def _spares_a_wait(data: Data, batch: Tensor, count: int) -> bool:
    """Whether the graphs are on a GPU, and the host can tell from their sizes that each joins all pairs of views."""
    if batch.is_cpu or "posed" in data:
        return False
    if "all_pairs" in data:  # A training batch says so.
        return data.all_pairs
    slices = {} if torch.compiler.is_compiling() else batch_slices(data, data.stores[0])
    if "edge_index" in slices and "image" in slices:
        views = slices["image"].diff()
        return torch.equal(slices["edge_index"].diff(), views * (views - 1))
    nodes = batch.size(0)
    return nodes % count == 0 and data.edge_index.size(1) == nodes * (nodes // count - 1)


def _irreps(counts: dict[int, int], channels: int) -> str:
    return "+".join(f"{count * channels}x{degree}{'eo'[degree % 2]}" for degree, count in counts.items())


class _Lift(nn.Module):
    """From cells to irreps: the mean over a view of learned coefficients times each harmonic."""

    def __init__(self, in_channels: int, channels: int, harmonics: Harmonics) -> None:
        super().__init__()
        self.widths = harmonics.widths
        self.coefficients = nn.Linear(in_channels, channels)

    def forward(self, cells: Cells, weighted: Tensor) -> Tensor:
        coefficients = self.coefficients(cells.features).to(weighted.dtype)
        with full_precision(weighted):
            lifted = cells.spread(coefficients).mT @ weighted
        return torch.cat([part.flatten(1) for part in lifted.split(self.widths, 2)], 1)


class _Layer(nn.Module):
    """Views exchange whole lifts. Attention between their single cells costs more than another layer, for less."""

    def __init__(self, in_channels: int, out_channels: int, channels: int, harmonics: Harmonics) -> None:
        super().__init__()
        self.widths, self.read_channels = harmonics.widths, 2 * channels
        irreps = _irreps(harmonics.counts, channels)
        self.lift = _Lift(in_channels, channels, harmonics)
        self.norm = BatchNorm(irreps, affine=False)
        self.conv = TorsorConv(irreps, _irreps(harmonics.counts, self.read_channels), root_weight=True)
        self.update = CellMlp(in_channels + self.read_channels, out_channels)

    def forward(self, cells: Cells, weighted: Tensor, reading: Tensor, graph: PreparedGraph) -> Tensor:
        x = self.lift(cells, weighted)
        with full_precision(x):
            parts = self.conv(self.norm(x), graph).split([self.read_channels * width for width in self.widths], 1)
            coefficients = torch.cat([part.unflatten(1, (self.read_channels, -1)) for part in parts], 2)
            read = cells.collect(reading @ coefficients.mT)
        out = self.update(torch.cat([cells.features, read], 1), cells.real)
        return cells.features + out if out.shape == cells.features.shape else out
