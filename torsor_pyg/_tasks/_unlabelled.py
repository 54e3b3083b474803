"""Learning with no labels: two sets of one object's views must agree after transport, and differ from others'."""

import math
from collections.abc import Iterable, Iterator, Mapping, Sequence
from typing import Any, NamedTuple

import numpy as np
import torch
from torch import Tensor, nn
from torch.nn import functional as F
from torch_geometric.data import Data

from .._fourier import correlate, rotation_peaks
from .._multiview import WIDTH, Addition, describer
from .._precision import matmul, working_precision
from ..datasets._internal import MultiView
from ..models import Encoding, Model
from ..models._internal import find_model
from ..nn import RotationDensityLoss
from ..ops import full_precision
from ..reps import Rep
from ._base import Share
from ._batches import Draw, RandomBatches
from ._config import TrainConfig
from ._metrics import mean_average_precision
from ._typed import FOURIER, NEAR_DEGREES, PooledFourier, first_rotations, percent, some_views, turning_type, within
from ._view_task import ViewTask

_SET_VIEWS = 2
_TEMPERATURE = 0.2
_SHARPNESS = 20  # The log-density of a rotation is this times the cosine that it leaves between the two sets.
_CHUNK = 1024


class Description(NamedTuple):
    """Unit vectors for retrieval, and unit irreps in the frame of the first view. Those are empty if none turn."""

    descriptor: Tensor
    features: Tensor


class DescriptionHead(nn.Module):
    def __init__(self, in_channels: int, irreps: Rep | None, start_channels: int) -> None:
        super().__init__()
        self.describe = describer(in_channels)
        self.fourier = None if irreps is None else PooledFourier(irreps)
        self.addition = Addition(start_channels) if start_channels else None

    def forward(self, encoding: Encoding) -> Description:
        learned = self.describe(encoding.objects)
        descriptor = F.normalize(learned) if self.addition is None else self.addition(encoding, learned)
        if self.fourier is None:
            return Description(descriptor, descriptor[:, :0])
        return Description(descriptor, F.normalize(self.fourier(encoding)))


class PairedBatches(RandomBatches):
    """Each object comes twice in a row, with two sets of views that share none."""

    def __init__(self, dataset: MultiView, config: TrainConfig, share: Share) -> None:
        super().__init__(dataset, config, share, balanced=False)
        both = 2 * (config.step_views or _SET_VIEWS)
        self.views = range(both, both + 1)
        if self.store.counts.min() < 2:
            lone = dataset.paths[int(self.store.counts.argmin())]
            raise ValueError(f"{lone} has one view, and learning without labels compares two or more. Remove it.")

    def draw(self, step: int) -> Draw:
        draw = super().draw(step)
        halves = np.stack([draw.sizes // 2, draw.sizes - draw.sizes // 2], 1)
        return draw._replace(items=draw.items.repeat(2), orientations=draw.orientations.repeat(2), sizes=halves.ravel())


class Unlabelled(ViewTask):
    name = "no labels"
    head = DescriptionHead
    metrics = ("same_object", "rotation", "map")
    needs_classes = False

    @classmethod
    def is_asked_for(cls, config: Any) -> bool:
        return super().is_asked_for(config) and not config.labels and not config.orient

    @classmethod
    def conflicts(cls, config: TrainConfig) -> Iterator[str]:
        yield from super().conflicts(config)
        if (model := find_model(config.model)).num_views is not None:
            yield f"Learning without labels compares some views with others, but {model.__name__} takes all at once."
        if config.views == 1:
            yield "Learning without labels compares some views with others, so views must be 2 or more."

    @classmethod
    def build(cls, model: type[Model], classes: Sequence[str], arguments: Mapping[str, Any]) -> Model:
        built = model(None, **arguments)
        built.head = DescriptionHead(built.out_channels, turning_type(built), built.start_channels)
        return built

    @classmethod
    def collate(cls, items: Iterable[Data], batch_size: int, device: torch.device) -> Iterator[Data]:
        return super().collate((graph for data in items for graph in _with_halves(data)), batch_size, device)

    @classmethod
    def targets(cls, data: Data) -> tuple[Tensor, Tensor]:
        return data.y, first_rotations(data)

    @classmethod
    def scores(cls, outputs: Description, targets: tuple[Tensor, Tensor]) -> dict[str, float]:
        labels, rotations = targets
        wholes, firsts, seconds = outputs.descriptor.unflatten(0, (-1, 3)).unbind(1)
        scores = dict.fromkeys(cls.metrics, math.nan)
        scores["same_object"] = percent(_finds_itself(firsts, seconds))
        if labels.unique().numel() > 1:
            scores["map"] = mean_average_precision(wholes, labels[::3])
        if outputs.features.size(1) and rotations.isfinite().all():
            found = rotation_peaks(correlate(Rep(FOURIER), outputs.features[1::3], outputs.features[2::3]))[:, 0]
            true = rotations[1::3].double() @ rotations[2::3].double().mT
            scores["rotation"] = percent(within(found, true, NEAR_DEGREES))
        return scores

    @classmethod
    def summary(cls, scores: Mapping[str, float]) -> str:
        phrases = {
            "same_object": "the same object from other views {:.1f}%",
            "rotation": f"the rotation between the two within {NEAR_DEGREES}° {{:.1f}}%",
            "map": "mAP by class {:.1f}",
        }
        return ", ".join(phrases[name].format(value) for name, value in scores.items() if not math.isnan(value))

    @classmethod
    def turning_features(cls, model: Model, encoding: Encoding, output: Description) -> tuple[Rep | None, Tensor]:
        return Rep(FOURIER) if output.features.size(1) else None, output.features

    def __init__(self, model: Model, config: TrainConfig) -> None:
        super().__init__(model, config)
        self.irreps = Rep(FOURIER)
        self.project = nn.Sequential(
            nn.Linear(model.start_channels or WIDTH, WIDTH), nn.ReLU(), nn.Linear(WIDTH, WIDTH // 2)
        )
        self.density_loss = RotationDensityLoss()

    def batches(self, training: MultiView, share: Share) -> RandomBatches:
        return PairedBatches(training, self.config, share)

    def forward(self, data: Data) -> Tensor:
        descriptor, features = self.model.head(self.model.encode_views(data))
        descriptor = working_precision(descriptor)
        with full_precision(descriptor):
            loss = self._descriptor_loss(descriptor)
            if not features.size(1) or "posed" in data:  # Then nothing turns, or some views have no pose.
                return loss
            # In the axes of each first view's sensor, no gauge can move the density's grid.
            to_sensor = data.sensor_frame[data.ptr[:-1]].mT.to(features)
            features = self.irreps.act(to_sensor, features)
            rotations = matmul(to_sensor, first_rotations(data).to(features))
            # Only the rotation between an object's two sets is read, so the files may lie in any way.
            between = matmul(rotations[::2], rotations[1::2].mT)
            firsts, seconds = features[::2], features[1::2]
            loss = loss + contrast(firsts, self.irreps.act(between, seconds))
            return loss + self._rotation_loss(firsts, seconds, between)

    def _descriptor_loss(self, descriptor: Tensor) -> Tensor:
        codes = F.normalize(self.project(descriptor * WIDTH**0.5))
        return contrast(codes[::2], codes[1::2])

    def _rotation_loss(self, firsts: Tensor, seconds: Tensor, between: Tensor) -> Tensor:
        return self.density_loss(_SHARPNESS * correlate(self.irreps, firsts, seconds), between)


def contrast(firsts: Tensor, seconds: Tensor, temperature: float = _TEMPERATURE) -> Tensor:
    """For unit vectors, the frustration |a - b|² is 2 - 2⟨a, b⟩. Each pair's must be below that with other objects."""
    similarity = firsts @ seconds.T / temperature
    own = torch.arange(len(firsts), device=firsts.device)
    return F.cross_entropy(similarity, own) + F.cross_entropy(similarity.T, own)


def _finds_itself(firsts: Tensor, seconds: Tensor) -> Tensor:
    nearest = torch.cat([(chunk @ seconds.T).argmax(1) for chunk in firsts.split(_CHUNK)])
    return nearest == torch.arange(len(firsts))


def _with_halves(data: Data) -> list[Data]:
    """The object, and then each half of its views."""
    count = data.num_nodes
    if count < 2:
        raise ValueError("A model without labels is judged on two sets of an object's views. Give two or more.")
    return [data, some_views(data, slice(count // 2)), some_views(data, slice(count // 2, None))]
