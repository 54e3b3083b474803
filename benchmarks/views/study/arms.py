"""The models that are compared, and the runs that the study makes of them."""

from collections.abc import Iterator
from dataclasses import dataclass
from itertools import product
from typing import Any

import torch
from torch import Tensor, nn
from torch.nn import functional as F
from torch_geometric.data import Data
from torch_geometric.utils import scatter, to_dense_batch

from torsor_pyg._graphs._forest import frames_to_root, spanning_forest
from torsor_pyg._multiview import WIDTH, Cells
from torsor_pyg._tasks import Classification
from torsor_pyg._tasks._splits import Splits
from torsor_pyg._tasks._view_task import build_model
from torsor_pyg.groups import get_group
from torsor_pyg.models import Encoding
from torsor_pyg.models._cell_model import ViewSummary
from torsor_pyg.models._internal import CellModel
from torsor_pyg.nn import AlignedTripletLoss, Linear
from torsor_pyg.reps import Rep
from torsor_pyg.train import TrainConfig

SEEDS, EPOCHS, WEIGHTS = (0, 1, 2), 8, (0.0, 0.03, 0.3, 3.0)
ARMS: dict[str, dict[str, Any]] = {
    "torsor": {},
    "torsor_without_conv": {},
    "torsor_poses_ignored": {"use_poses": False},
    "transformer": {"model": "mvcnn"},
    "mvcnn_mean": {"model": "mvcnn"},
    "mvcnn_mean_frustration": {"model": "mvcnn"},
    "mvcnn_max": {"model": "mvcnn", "aggr": "max"},
    "mvcnn_max_frustration": {"model": "mvcnn", "aggr": "max"},
    "torsor_triplet_aligned": {"triplet": 1.0},
    "torsor_triplet_unaligned": {"triplet": 1.0},
    "emvn": {"model": "emvn"},
    "emvn_frustration": {"model": "emvn"},
}
# What each part of the study changes in the shared recipe.
PARTS: dict[str, dict[str, Any]] = {
    "sweep_clean": {},
    "sweep_three_views": {"views": 3},
    "sweep_noisy": {},
    "main": {},
    "tenth": {"epochs": 30},
    "modelnet40": {"epochs": 4},
    "icosahedral": {"rig": "icosahedral", "step_views": 60, "batch_size": 8, "epochs": 1},
}
_FEW = ("torsor", "torsor_poses_ignored", "mvcnn_mean", "mvcnn_mean_frustration")


@dataclass(frozen=True)
class Run:
    part: str
    arm: str
    seed: int = 0
    frustration: float = 0.0

    @property
    def name(self) -> str:
        return f"{self.part}-{self.arm}-{self.seed}-{self.frustration}"

    @property
    def config(self) -> TrainConfig:
        settings = {"epochs": EPOCHS, **PARTS[self.part], **ARMS[self.arm]}
        return TrainConfig(**settings, seed=self.seed, frustration=self.frustration, test=False)

    def objective(self, splits: Splits) -> Classification:
        torch.manual_seed(self.seed)
        model = (
            ViewTransformer(splits.training.num_classes)
            if self.arm == "transformer"
            else build_model(self.config, splits)
        )
        if self.arm == "torsor_without_conv":
            for layer in model.layers:
                layer.conv = _OwnFeatures(layer.conv.irreps_in, layer.conv.irreps_out)
        objective = Classification(model, self.config)
        if self.arm == "torsor_triplet_unaligned":
            objective.triplet = UnalignedTripletLoss(model.irreps)
        return objective


def sweeps() -> list[Run]:
    return [Run(part, "mvcnn_mean", 0, weight) for part in PARTS if part.startswith("sweep") for weight in WEIGHTS]


def comparisons(weight: float) -> Iterator[Run]:
    """Every run but the sweeps. The arms with frustration get ``weight``, which the sweep chose."""
    plan = [
        *product(SEEDS, ["main"], [arm for arm in ARMS if not arm.startswith("emvn")]),
        *product([0], ["modelnet40"], _FEW),
        *product([0], ["icosahedral"], ["emvn", "emvn_frustration", "torsor"]),
        *product(SEEDS, ["tenth"], _FEW),
    ]
    return (Run(part, arm, seed, weight * arm.endswith("frustration")) for seed, part, arm in plan)


class _OwnFeatures(nn.Module):
    """Takes the place of a `TorsorConv`, so that a view reads back only what it lifted itself."""

    def __init__(self, irreps_in: Rep, irreps_out: Rep) -> None:
        super().__init__()
        self.linear = Linear(irreps_in, irreps_out)

    def forward(self, x: Tensor, graph: object) -> Tensor:
        return self.linear(x)


class UnalignedTripletLoss(AlignedTripletLoss):
    """Compares an object's views as they are, with no transport."""

    def forward(
        self, x: Tensor, edge_index: Tensor, edge_psi: Tensor, batch: Tensor, y: Tensor | None = None
    ) -> Tensor:
        return super().forward(x, edge_index, torch.eye(3).expand_as(edge_psi), batch, y)


class ViewTransformer(CellModel):
    """Two layers of attention over MVCNN's view features, each with the 9 numbers of its pose relative to the first."""

    def __init__(self, num_classes: int) -> None:
        defaults = TrainConfig()
        super().__init__(1, defaults.hidden_channels, depth=True, encoder=None, quarter_turns=False)
        self.irreps = Rep(f"{WIDTH}x0e")
        self.summary = ViewSummary(defaults.hidden_channels, defaults.num_layers)
        self.pose, self.blocks = nn.Linear(9, WIDTH), nn.ModuleList([_Attention(), _Attention()])
        self.add_head(WIDTH, num_classes)

    def _combine(self, cells: Cells, data: Data, batch: Tensor, count: int) -> Encoding:
        (views, cells), forest = self.summary(cells), spanning_forest(data.edge_index, len(batch), batch)
        to_first = frames_to_root(forest, data.edge_psi, get_group("SO3"))
        poses = data.sensor_frame[forest.root].mT @ to_first @ data.sensor_frame
        tokens, real = to_dense_batch(views + self.pose(poses.flatten(1)), batch)
        for block in self.blocks:
            tokens = block(tokens, real)
        return Encoding(scatter(tokens[real], batch, 0, count, "mean"), views, cells)


class _Attention(nn.Module):
    """Made of `nn.Linear`, unlike torch's own, so that it gets the same optimiser as the other arms."""

    def __init__(self) -> None:
        super().__init__()
        self.qkv, self.out = nn.Sequential(nn.LayerNorm(WIDTH), nn.Linear(WIDTH, 3 * WIDTH)), nn.Linear(WIDTH, WIDTH)
        self.mlp = nn.Sequential(
            nn.LayerNorm(WIDTH), nn.Linear(WIDTH, 2 * WIDTH), nn.GELU(), nn.Linear(2 * WIDTH, WIDTH)
        )

    def forward(self, x: Tensor, real: Tensor) -> Tensor:
        query, key, value = self.qkv(x).unflatten(2, (3, 4, -1)).permute(2, 0, 3, 1, 4)
        x = x + self.out(
            F.scaled_dot_product_attention(query, key, value, real[:, None, None]).transpose(1, 2).flatten(2)
        )
        return x + self.mlp(x)
