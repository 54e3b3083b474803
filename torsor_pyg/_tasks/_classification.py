"""Naming an object's class, and with that a descriptor for retrieval."""

import math
from collections.abc import Mapping, Sequence
from pathlib import Path
from typing import Any

import torch
from torch import Tensor, nn
from torch.nn import functional as F
from torch_geometric.data import Data

from .._multiview import WIDTH, ClassHead
from ..datasets._internal import MultiView
from ..models import Model, Prediction
from ..models._internal import CellModel
from ..nn import AlignedTripletLoss, FrustrationLoss, FrustrationRegularizer
from ..reps import Rep
from ..reps._internal import turns
from ._base import Trained
from ._config import TrainConfig
from ._metrics import mean_average_precision
from ._objects import Objects, Paths
from ._view_task import ViewTask, outputs

_SMOOTHING = 0.1
_CLASS_LENGTH = 20  # Only a class's direction counts, and a long one turns slowly.
_PULL = 0.5  # More helps the known classes a little, and hurts the search among others.
_IGNORED = -100  # The label that cross-entropy leaves out.


class Classification(ViewTask):
    name = "classification"
    head = ClassHead
    metrics = ("accuracy", "map")

    @classmethod
    def check_data(cls, training: MultiView) -> None:
        if training.labels.unique().numel() < 2:
            raise ValueError(
                f"Only one class under {training.root} has training objects. A classifier needs two or more."
            )

    @classmethod
    def build(cls, model: type[Model], classes: Sequence[str], arguments: Mapping[str, Any]) -> Model:
        return model(len(classes), **arguments)

    @classmethod
    def check_model(cls, trained: Trained) -> None:
        count = len(trained.model.head.classes)
        if not len(trained.classes) == len(set(trained.classes)) == count:
            raise ValueError(f"classes must be {count} different names, one for each logit, got {trained.classes}.")
        super().check_model(trained)

    @classmethod
    def classify(cls, trained: Trained, paths: Paths, **options: bool) -> dict[Path, dict[str, float]]:
        objects = Objects(trained, paths, **options)
        probabilities, order = outputs(trained.model, objects).logits.softmax(1).sort(descending=True)
        return {
            path: {trained.classes[number]: value for number, value in zip(numbers, values, strict=True)}
            for path, numbers, values in zip(objects.paths, order.tolist(), probabilities.tolist(), strict=True)
        }

    @classmethod
    def targets(cls, data: Data) -> Tensor:
        return data.y

    @classmethod
    def scores(cls, prediction: Prediction, targets: Tensor) -> dict[str, float]:
        logits, descriptor = prediction
        accuracy = (logits.argmax(1) == targets).double().mean()
        return {"accuracy": 100 * float(accuracy), "map": mean_average_precision(descriptor, targets)}

    @classmethod
    def summary(cls, scores: Mapping[str, float]) -> str:
        retrieval = "undefined: no class has two objects" if math.isnan(scores["map"]) else f"{scores['map']:.1f}"
        return f"accuracy {scores['accuracy']:.1f}%, mAP {retrieval}"

    def __init__(self, model: Model, config: TrainConfig) -> None:
        super().__init__(model, config)
        assert isinstance(model.head, ClassHead)
        self.asks_cells = config.cell_loss > 0 and isinstance(model, CellModel)
        if self.asks_cells:
            self.cell_classes = nn.Linear(WIDTH, len(model.head.classes))
        if config.frustration:
            irreps = _view_type(model)
            typed = turns(irreps)
            self.frustration = FrustrationLoss(irreps, normalize=True) if typed else FrustrationRegularizer(irreps.dim)
        if config.triplet:
            self.triplet: nn.Module = AlignedTripletLoss(_view_type(model))

    def begin(self, training: MultiView) -> None:
        """With a pretrained descriptor, each class starts as the mean of its objects'."""
        super().begin(training)
        if self.model.start_channels:
            classes = self.model.get_parameter("head.classes")
            (_, descriptors), labels = self.predict(self.model, training.fixed_views(training.num_views))
            sums = descriptors.new_zeros(classes.shape).index_add_(0, labels, descriptors)
            with torch.no_grad():
                classes.copy_(_CLASS_LENGTH * F.normalize(sums))
            self.model.get_buffer("head.pull").fill_(0 if self.config.epochs == 0 else _PULL)

    def forward(self, data: Data) -> Tensor:
        config = self.config
        encoding = self.model.encode_views(data)
        loss = F.cross_entropy(self.model.head(encoding).logits, data.y, label_smoothing=_SMOOTHING)
        if self.asks_cells and (cells := encoding.cells) is not None:
            labels = data.y[data.batch][cells.view]
            if cells.real is not None:
                labels = labels.masked_fill(~cells.real[:, 0], _IGNORED)
            logits = self.cell_classes(cells.features)
            loss = loss + config.cell_loss * F.cross_entropy(logits, labels, label_smoothing=_SMOOTHING)

        graph = {"edge_index": data.edge_index, "edge_psi": data.edge_psi, "batch": data.batch}
        if config.frustration:
            frames = data.sensor_frame if isinstance(self.frustration, FrustrationRegularizer) else None
            loss = loss + config.frustration * self.frustration(encoding.views, **graph, sensor_frame=frames)
        if config.triplet:
            loss = loss + config.triplet * self.triplet(encoding.views, **graph, y=data.y)
        return loss


def _view_type(model: Model) -> Rep:
    if getattr(model, "irreps", None) is None:
        raise ValueError(
            f"The frustration and triplet losses read the views' features, but {type(model).__name__} does not give "
            "their type. Set self.irreps, as in Rep('64x0e'), and return them as Encoding.views."
        )
    return Rep(model.irreps)
