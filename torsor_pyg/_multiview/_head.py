"""What a model hands to its head, and the head that names a class."""

from typing import NamedTuple

import torch
from torch import Tensor, nn
from torch.nn import functional as F
from torch_geometric.utils import scatter

from ._cells import Cells
from ._dense import dense

WIDTH = 128
_MOST_ADDED = 0.5
_HALF_TRUSTED = 40  # Training objects. What is learned from far fewer overrules a good answer for a new one.
_UNDAMPED = 3  # Directions with less than that many times the mean variance keep most of their weight.


class Encoding(NamedTuple):
    """What a model knows of a batch before its head.

    Attributes:
        objects: What the head reads, ``[num_graphs, C]``.
        views: Each view's features, of the model's type ``irreps``. The frustration and triplet losses read them.
        cells: For the library's own encoder. Leave it out.
        pooled: The views' features after `AlignedPool`, in the frame of each graph's first view. Orientation and
            alignment read them.
        start: For the library's own encoder: a pretrained descriptor of each object, which the head adds to.
    """

    objects: Tensor
    views: Tensor | None = None
    cells: Cells | None = None
    pooled: Tensor | None = None
    start: Tensor | None = None


class Prediction(NamedTuple):
    """A model's output.

    Attributes:
        logits: Shape ``[num_graphs, num_classes]``.
        descriptor: Unit vectors for retrieval, shape ``[num_graphs, 128]``, or as wide as a ``native`` encoder's.
    """

    logits: Tensor
    descriptor: Tensor


def describer(in_channels: int) -> nn.Sequential:
    """From an object's pooled features to its learned descriptor."""
    return nn.Sequential(
        nn.BatchNorm1d(in_channels),
        nn.Dropout(0.1),
        dense(in_channels, WIDTH),
        nn.Linear(WIDTH, WIDTH, bias=False),
        nn.BatchNorm1d(WIDTH),
    )


class Addition(nn.Module):
    """A pretrained descriptor plus a learned one, whose length starts at zero and stays well below the other's."""

    centre: Tensor
    metric: Tensor
    most: Tensor

    def __init__(self, channels: int) -> None:
        super().__init__()
        self.widen = nn.Linear(WIDTH, channels, bias=False)
        self.gate = nn.Parameter(torch.zeros(1))
        self.register_buffer("centre", torch.zeros(channels))
        self.register_buffer("metric", torch.eye(channels))
        self.register_buffer("most", torch.tensor(_MOST_ADDED))

    def limit(self, num_objects: int) -> None:
        """Keep the learned part the shorter, the fewer objects it learns from."""
        self.most.fill_(_MOST_ADDED * num_objects / (num_objects + _HALF_TRUSTED))

    def calibrate(self, descriptors: Tensor, groups: Tensor) -> None:
        """Centre the views' pretrained descriptors, and damp the directions in which those of one group differ."""
        descriptors = F.normalize(descriptors.double())
        deviations = descriptors - scatter(descriptors, groups, reduce="mean")[groups]
        variances, directions = torch.linalg.eigh(deviations.T @ deviations)
        floor = (_UNDAMPED * variances.mean()).clamp(min=1e-12)
        self.centre.copy_(descriptors.mean(0))
        self.metric.copy_(directions * (1 + variances.clamp(min=0) / floor).rsqrt() @ directions.T)

    def forward(self, encoding: Encoding, learned: Tensor) -> Tensor:
        assert encoding.start is not None
        start = F.normalize((encoding.start - self.centre) @ self.metric)
        return F.normalize(start + self.most * self.gate.tanh() * F.normalize(self.widen(learned)))


class ClassHead(nn.Module):
    """Logits are scaled cosines to one direction per class, so training shapes the metric that retrieval uses.

    Training barely moves a pretrained descriptor. So that one is moved, by ``pull``, towards its likely classes.
    """

    pull: Tensor

    def __init__(self, in_channels: int, num_classes: int, start_channels: int = 0) -> None:
        super().__init__()
        self.in_channels = in_channels
        self.describe = describer(in_channels)
        self.classes = nn.Parameter(0.05 * torch.randn(num_classes, start_channels or WIDTH))
        self.addition = Addition(start_channels) if start_channels else None
        if start_channels:
            self.register_buffer("pull", torch.zeros(()))

    def forward(self, encoding: Encoding) -> Prediction:
        if not hasattr(encoding, "objects") or encoding.objects.shape[1:] != (self.in_channels,):
            got = list(encoding.objects.shape) if hasattr(encoding, "objects") else f"a {type(encoding).__name__}"
            raise ValueError(
                f"encode_views must return an Encoding whose objects are [num_graphs, {self.in_channels}], as add_head "
                f"was told, got {got}."
            )
        learned = self.describe(encoding.objects)
        descriptor = F.normalize(learned) if self.addition is None else self.addition(encoding, learned)
        directions = F.normalize(self.classes)
        logits = 10 * descriptor @ directions.T
        if self.addition is not None:
            descriptor = F.normalize(descriptor + self.pull * logits.softmax(1) @ directions)
        return Prediction(logits, descriptor)
