"""Batch statistics that belong to the weights as they now are."""

from collections.abc import Iterable
from typing import Any

from torch import nn
from torch_geometric.data import Data

from .._tasks import in_evaluation


def estimate_statistics(model: nn.Module, batches: Iterable[Data]) -> None:
    """Replace each norm's running statistics by their mean over some batches, with dropout off as in evaluation.

    The running ones trail the weights by some twenty steps. Early in a run, that is enough to ruin every prediction.
    """
    model.train()  # A frozen encoder stays in evaluation mode, and keeps its statistics.
    norms: list[Any] = [
        part for part in model.modules() if part.training and getattr(part, "running_var", None) is not None
    ]
    momenta = [norm.momentum for norm in norms]
    with in_evaluation(model):
        for count, data in enumerate(batches if norms else (), 1):
            for norm in norms:
                norm.training = True
                norm.momentum = 1 / count
            model(data)
    for norm, momentum in zip(norms, momenta, strict=True):
        norm.momentum = momentum
