"""A model's metrics on a dataset."""

from collections.abc import Sequence

import torch
from torch_geometric.data import Data, Dataset

from .._options import check_count
from .._tasks import Classification, task_of


def evaluate(model: torch.nn.Module, dataset: Dataset | Sequence[Data], *, batch_size: int = 32) -> dict[str, float]:
    """``accuracy`` and ``map`` in percent, with the dataset as its own gallery.

    A model that was trained for another task gets that task's metrics, from its `Checkpoint.test_split`.

    Args:
        model: Takes a batch, and returns logits and descriptors. It runs on the device of its weights.
        dataset: View graphs with labels ``y``.
        batch_size: The most graphs in a call. Large graphs go in smaller batches, which bounds the memory.
    """
    check_count("batch_size", batch_size)
    task = task_of(model, Classification)
    return task.scores(*task.predict(model, dataset, batch_size))
