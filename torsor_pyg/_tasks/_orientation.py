"""Standing an object as its file has it, from views in any orientation."""

import math
from collections.abc import Iterator, Mapping, Sequence
from typing import Any, NamedTuple

import torch
from torch import Tensor, nn
from torch.nn import functional as F
from torch_geometric.data import Data

from .._multiview import WIDTH, Cells
from .._precision import matmul
from ..datasets._internal import MultiView
from ..models import Encoding, Model
from ..models._internal import CellModel
from ..nn import RotationDensity, RotationDensityLoss
from ..reps import Rep
from ._base import Share, Trained
from ._batches import RandomBatches
from ._config import TrainConfig
from ._familiar import Known, get_to_know
from ._typed import NEAR_DEGREES, PooledFourier, first_rotations, percent, turning_type, within
from ._view_task import ViewTask

_HOPELESS_PERCENT = 10
_UP_DEGREES = 10
_BINS = 8
_CELL_WEIGHT = 3
_POSITION_REACH = 0.77  # Few cells lie farther from the centre than this along any one axis.
_IGNORED = -100  # The label that cross-entropy leaves out.


class Pose(NamedTuple):
    """The coefficients of a `RotationDensity`, in the frame of the first view, and unit vectors for retrieval."""

    density: Tensor
    descriptor: Tensor


class PoseHead(nn.Module):
    """``known`` is no weight, so a checkpoint keeps it beside the ``state_dict``. Only `fit` sets it."""

    known: Known | None = None

    def __init__(self, in_channels: int, irreps: Rep) -> None:
        super().__init__()
        self.describe = nn.BatchNorm1d(in_channels, affine=False)
        self.fourier = PooledFourier(irreps)

    def forward(self, encoding: Encoding) -> Pose:
        descriptor = F.normalize(self.describe(encoding.objects)) if encoding.start is None else encoding.start
        return Pose(self.fourier(encoding), descriptor)


class Orienting(ViewTask):
    name = "orientation"
    head = PoseHead
    metrics = ("up", "rotation", "surest_half")
    needs_classes = False

    @classmethod
    def is_asked_for(cls, config: Any) -> bool:
        return super().is_asked_for(config) and config.orient

    @classmethod
    def conflicts(cls, config: TrainConfig) -> Iterator[str]:
        yield from super().conflicts(config)
        if not config.use_poses:
            yield "Without the poses, the views' answers cannot be combined into one orientation. Leave them in."
        if not config.rotated:
            yield "Learning to orient needs the meshes in every orientation. Leave out --aligned, or rotated=False."

    @classmethod
    def build(cls, model: type[Model], classes: Sequence[str], arguments: Mapping[str, Any]) -> Model:
        built = model(None, **arguments)
        if (irreps := turning_type(built)) is None:
            raise ValueError(
                f"An orientation turns with the object, but the features of {model.__name__} are no irreps that do. "
                "Use the torsor model."
            )
        built.head = PoseHead(built.out_channels, irreps)
        return built

    @classmethod
    def record(cls, trained: Trained) -> dict[str, Any]:
        known = trained.model.head.known
        return super().record(trained) | {"known": known and known._asdict()}

    @classmethod
    def rebuild(cls, content: Mapping[str, Any]) -> Model:
        model: Any = super().rebuild(content)
        model.head.known = Known(**content["known"]) if content.get("known") else None
        return model

    @classmethod
    def targets(cls, data: Data) -> Tensor:
        return first_rotations(data)

    @classmethod
    def scores(cls, outputs: Pose, targets: Tensor) -> dict[str, float]:
        found, confidence = RotationDensity.mode(outputs.density)
        return orientation_scores(found, targets, confidence)

    @classmethod
    def summary(cls, scores: Mapping[str, float]) -> str:
        doubt = ". Do the files all stand the same way? If so, train for longer." * (scores["up"] < _HOPELESS_PERCENT)
        return (
            f"up within {_UP_DEGREES}° {scores['up']:.1f}%, rotation within {NEAR_DEGREES}° "
            f"{scores['rotation']:.1f}% ({scores['surest_half']:.1f}% in the surest half){doubt}"
        )

    def __init__(self, model: Model, config: TrainConfig) -> None:
        super().__init__(model, config)
        self.density_loss = RotationDensityLoss()
        self.asks_cells = config.cell_loss > 0 and isinstance(model, CellModel)
        if self.asks_cells:
            self.cell_places = nn.Linear(WIDTH, 6 * _BINS)

    def finish(self, training: MultiView) -> None:
        self.model.head.known = get_to_know(self.model, training)

    def batches(self, training: MultiView, share: Share) -> RandomBatches:
        batches = RandomBatches(training, self.config, share, balanced=False)
        batches.mirror = False  # Which mirror keeps an object upright, and facing forwards, is not known.
        return batches

    def forward(self, data: Data) -> Tensor:
        encoding = self.model.encode_views(data)
        loss = self.density_loss(self.model.head(encoding).density, first_rotations(data))
        if self.asks_cells and encoding.cells is not None:
            loss = loss + _CELL_WEIGHT * self.config.cell_loss * self._cell_loss(encoding.cells, data)
        return loss

    def _cell_loss(self, cells: Cells, data: Data) -> Tensor:
        """Each cell names its position and normal in the file's axes, by bins, since symmetry leaves several."""
        to_file = matmul(data.basis, data.sensor_frame)[cells.view]
        geometry = matmul(to_file, torch.stack([cells.position / _POSITION_REACH, cells.normal], 2)).flatten(1)
        bins = ((geometry + 1) * (_BINS - 1) / 2).round().clamp(0, _BINS - 1).long()
        if cells.real is not None:
            bins = bins.masked_fill(~cells.real, _IGNORED)
        return F.cross_entropy(self.cell_places(cells.features).view(-1, _BINS), bins.flatten())


def orientation_scores(found: Tensor, true: Tensor, confidence: Tensor) -> dict[str, float]:
    upright = (found[..., 2] * true[..., 2]).sum(1) > math.cos(math.radians(_UP_DEGREES))
    near = within(found, true, NEAR_DEGREES)
    surest = confidence.argsort(descending=True, stable=True)[: math.ceil(len(near) / 2)]
    return {"up": percent(upright), "rotation": percent(near), "surest_half": percent(near[surest])}
