"""Variants of the two tasks, which are compared on the validation split."""

from collections.abc import Mapping
from typing import Any, NamedTuple

import torch
from torch import Tensor, nn
from torch.nn import functional as F
from torch_geometric.data import Data

from torsor_pyg._multiview import WIDTH, Cells, dense
from torsor_pyg._tasks import Orienting, Task, TrainConfig, Unlabelled
from torsor_pyg._tasks._typed import PooledFourier
from torsor_pyg._tasks._unlabelled import contrast
from torsor_pyg.models import Encoding, Model
from torsor_pyg.models._torsor_cnn import _irreps, _Lift
from torsor_pyg.nn import AlignedPool, BatchNorm, Linear
from torsor_pyg.reps import Rep

MOST_CLASSES = 40


class Idea(NamedTuple):
    task: type[Task]
    settings: Mapping[str, Any] = {}


class GatedFourier(PooledFourier):
    def __init__(self, in_channels: int, irreps: Rep) -> None:
        super().__init__(irreps)
        widths = torch.tensor([block.dim for count, block in irreps.terms for _ in range(count)])
        self.register_buffer("channel", torch.arange(len(widths)).repeat_interleave(widths), persistent=False)
        self.gates = nn.Sequential(nn.BatchNorm1d(in_channels), dense(in_channels, 128), nn.Linear(128, len(widths)))

    def forward(self, encoding: Encoding) -> Tensor:
        gates = 2 * self.gates(encoding.objects).sigmoid()
        return self.density(self.norm(encoding.pooled) * gates.index_select(1, self.channel))


class Gates(Orienting):
    """The object's invariants decide how much each pooled irrep counts."""

    def __init__(self, model: Model, config: TrainConfig) -> None:
        super().__init__(model, config)
        model.head.fourier = GatedFourier(model.out_channels, model.irreps)


class CellClasses(Orienting):
    """Each cell also names the object's class."""

    def __init__(self, model: Model, config: TrainConfig) -> None:
        super().__init__(model, config)
        self.cell_classes = nn.Linear(WIDTH, MOST_CLASSES)

    def _cell_loss(self, cells: Cells, data: Data) -> Tensor:
        labels = data.y[data.batch][cells.view]
        naming = F.cross_entropy(self.cell_classes(cells.features), labels, label_smoothing=0.1)
        return super()._cell_loss(cells, data) + naming / 3


class WideLift(Orienting):
    """The last lift has 24 channels in place of 8."""

    def __init__(self, model: Model, config: TrainConfig) -> None:
        super().__init__(model, config)
        counts = model.harmonics.counts
        model.lift = _Lift(WIDTH, 24, model.harmonics)
        model.pool = AlignedPool(_irreps(counts, 24))
        model.irreps = model.pool.irreps
        model.invariants[0] = BatchNorm(model.irreps, affine=False)
        model.invariants[1] = Linear(model.irreps, _irreps(dict.fromkeys(counts, 1), 8))
        model.head.fourier = PooledFourier(model.irreps)


class Projected(Unlabelled):
    """As in SimCLR, the descriptors are compared after an MLP that only the loss has."""

    def __init__(self, model: Model, config: TrainConfig) -> None:
        super().__init__(model, config)
        self.project = nn.Sequential(nn.Linear(WIDTH, WIDTH), nn.ReLU(), nn.Linear(WIDTH, WIDTH // 2))

    def _descriptor_loss(self, descriptor: Tensor) -> Tensor:
        codes = F.normalize(self.project(descriptor * WIDTH**0.5))
        return contrast(codes[::2], codes[1::2], 0.2)


class FrustrationAlone(Projected):
    """No loss on the rotation between the sets."""

    def _rotation_loss(self, firsts: Tensor, seconds: Tensor, between: Tensor) -> Tensor:
        return firsts.new_zeros(())


class Direct(Unlabelled):
    """The descriptors themselves are compared, at a low temperature."""

    def _descriptor_loss(self, descriptor: Tensor) -> Tensor:
        return contrast(descriptor[::2], descriptor[1::2], 0.1)


class Neighbours(Direct):
    """As in NNCLR, a set must also agree with a recent object that is like its other set."""

    def __init__(self, model: Model, config: TrainConfig) -> None:
        super().__init__(model, config)
        self.register_buffer("recent", F.normalize(torch.randn(2048, WIDTH)))

    def _descriptor_loss(self, descriptor: Tensor) -> Tensor:
        nearest = (descriptor.detach() @ self.recent.T).topk(20).indices
        near = self.recent[nearest.gather(1, torch.randint(20, (len(nearest), 1)))[:, 0]]
        self.recent = torch.cat([descriptor[::2].detach(), self.recent])[: len(self.recent)]
        agreement = contrast(near[::2], descriptor[1::2], 0.2) + contrast(near[1::2], descriptor[::2], 0.2)
        return super()._descriptor_loss(descriptor) + agreement / 2


IDEAS = {
    "orientation": {
        "density_alone": Idea(Orienting, {"cell_loss": 0}),
        "cell_places": Idea(Orienting),
        "cell_classes": Idea(CellClasses),
        "gates": Idea(Gates),
        "wide_lift": Idea(WideLift),
        "two_views": Idea(Orienting, {"step_views": 2}),
    },
    "no_labels": {
        "frustration_alone": Idea(FrustrationAlone, {"step_views": 2}),
        "rotation_density": Idea(Projected, {"step_views": 2}),
        "direct": Idea(Direct, {"step_views": 2}),
        "neighbours": Idea(Neighbours, {"step_views": 2}),
        "larger_sets": Idea(Projected, {"step_views": 3}),
    },
}
