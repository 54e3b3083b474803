"""Accuracy and retrieval mAP."""

from collections.abc import Iterable, Iterator, Sequence

import torch
from torch import Tensor
from torch.nn import functional as F
from torch_geometric.data import Data, Dataset
from torch_geometric.loader import DataLoader

from ..models import Prediction


def mean_average_precision(descriptors: Tensor, labels: Tensor) -> float:
    """Retrieval mAP, in percent. Each object queries all the others, which are ranked by cosine similarity alone.

    Objects at equal distance share the last of their ranks, so the order of the rows cannot help. A query that is
    alone in its class is left out, and the result is NaN if all are.

    Args:
        descriptors: Shape ``[N, D]``.
        labels: Shape ``[N]``.
    """
    if descriptors.dim() != 2 or labels.shape != descriptors.shape[:1]:
        raise ValueError(
            f"Expected descriptors [N, D] and labels [N], got {list(descriptors.shape)} and {list(labels.shape)}."
        )
    if not descriptors.isfinite().all():
        raise ValueError("Some descriptors are not finite, so they cannot be ranked. The training may have diverged.")
    return 100 * float(average_precisions(descriptors, labels).nanmean())


def average_precisions(descriptors: Tensor, labels: Tensor) -> Tensor:
    unit, labels = F.normalize(descriptors.detach().cpu().double(), eps=1e-300), labels.cpu()
    precisions = []
    for queries in torch.arange(len(unit)).split(512):
        distance = (-unit[queries] @ unit.T).round(decimals=13)
        distance[torch.arange(len(queries)), queries] = torch.inf
        distance, ranking = (values[:, :-1].contiguous() for values in distance.sort(1))
        hits = (labels[ranking] == labels[queries, None]).double()
        rank = torch.searchsorted(distance, distance, right=True)
        precisions.append((hits * hits.cumsum(1).gather(1, rank - 1) / rank).sum(1) / hits.sum(1))
    return torch.cat(precisions)


def scores(prediction: Prediction, labels: Tensor) -> dict[str, float]:
    accuracy = (prediction.logits.argmax(1) == labels).double().mean()
    return {"accuracy": 100 * float(accuracy), "map": mean_average_precision(prediction.descriptor, labels)}


@torch.no_grad()
def outputs(model: torch.nn.Module, batches: Iterable[Data]) -> Prediction:
    """What the model gives in evaluation mode, on the CPU."""
    device, modes = next(model.parameters()).device, {module: module.training for module in model.modules()}
    model.eval()
    try:
        rows = [model(data.to(device)) for data in batches]
    finally:
        for module, training in modes.items():
            module.training = training
    return Prediction(*(torch.cat(column).cpu() for column in zip(*rows, strict=True)))


def predict(
    model: torch.nn.Module, dataset: Dataset | Sequence[Data], batch_size: int = 32
) -> tuple[Prediction, Tensor]:
    """`outputs` for a dataset, and its labels."""
    if not len(dataset):
        raise ValueError("The dataset is empty, so there is nothing to evaluate.")
    labels = []

    def batches() -> Iterator[Data]:
        for data in DataLoader(dataset, batch_size):
            labels.append(data.y.cpu())
            yield data

    return outputs(model, batches()), torch.cat(labels)


def evaluate(model: torch.nn.Module, dataset: Dataset | Sequence[Data], *, batch_size: int = 32) -> dict[str, float]:
    """``accuracy`` and ``map`` in percent, with the dataset as its own gallery.

    Args:
        model: Takes a batch, and returns logits and descriptors.
        dataset: View graphs with labels ``y``.
        batch_size: Graphs per call.
    """
    return scores(*predict(model, dataset, batch_size))
