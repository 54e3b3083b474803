"""Running a model over many graphs."""

from collections.abc import Iterable, Iterator, Sequence

import torch
from torch import Tensor
from torch_geometric.data import Data, Dataset
from torch_geometric.loader import DataLoader

from ..models import Prediction
from ._metrics import scores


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
