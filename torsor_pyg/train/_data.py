"""The validation split, and the batches that training sees."""

import copy
import hashlib
import warnings
from pathlib import Path

import torch
from torch_geometric.data import Batch

from ..datasets import MeshMultiView
from ._config import TrainConfig


def load_splits(
    root: Path, config: TrainConfig, cache_dir: str | None, *, log: bool
) -> tuple[MeshMultiView, MeshMultiView]:
    """The training objects, with many stored views to draw from, and the validation objects cut from them."""
    if config.rig == "random":
        stored = {"stored_views": max(config.stored_views, config._num_views)}
    else:  # A fixed rig has no more cameras to offer, but the object can be turned.
        stored = {"stored_orientations": max(1, config.stored_views // config._num_views) if config.rotated else 1}
    dataset = MeshMultiView(root, **config._view_arguments(), **stored, cache_dir=cache_dir, log=log)  # type: ignore[arg-type]

    # Objects are chosen by a hash of their names, so every seed and every model holds out the same ones.
    hashes, labels = (
        [hashlib.sha256(bytes(path.relative_to(path.parent))).digest() for path in dataset.paths],
        dataset.labels,
    )
    held = torch.zeros(len(dataset), dtype=torch.bool)
    for label in labels.unique():
        members = sorted((labels == label).nonzero()[:, 0].tolist(), key=hashes.__getitem__)
        held[members[: min(round(config.validation * len(members)), len(members) - 1)]] = True
    if labels.unique().numel() < 2:
        raise ValueError(f"Only one class under {root} has training objects. A classifier needs two or more.")
    if config.validation and not held.any():
        warnings.warn(
            "The classes are too small to hold out any object, so there is no validation split. Raise validation.",
            stacklevel=2,
        )
    return dataset[~held], dataset[held].first_views(config._num_views)


class RandomBatches(torch.utils.data.Dataset[Batch]):
    """An epoch of batches, each drawn afresh: its objects, how many views they have, which ones, and a symmetry."""

    def __init__(self, dataset: MeshMultiView, config: TrainConfig) -> None:
        self.dataset, self.config = copy.copy(dataset), config
        self.dataset._draws = True
        self.size = min(config.batch_size, len(dataset))
        # Halfway between the classes' own frequencies and equal ones.
        labels = dataset.labels
        self.chances = labels.bincount()[labels] ** -0.5

    def __len__(self) -> int:
        return len(self.dataset) // self.size

    def __getitem__(self, index: int) -> Batch:
        # Many steps on a few views teach more than a few steps on all of them, and the weights serve any number.
        self.dataset.num_views = int(
            torch.randint(min(3, self.config._num_views), min(6, self.config._num_views) + 1, ())
        )
        batch = Batch.from_data_list([self.dataset[i] for i in torch.multinomial(self.chances, self.size).tolist()])
        return augment(batch, roll=self.config.rotated)


def augment(batch: Batch, *, roll: bool) -> Batch:
    """Show the objects' mirror images half of the time, and roll the cameras by quarter turns. This edits ``batch``."""
    if torch.rand(()) < 0.5:
        sign = torch.tensor([-1.0, 1.0, 1.0])
        batch.image = batch.image.flip(-1)
        batch.edge_psi, batch.sensor_frame = (m * sign * sign[:, None] for m in (batch.edge_psi, batch.sensor_frame))
    if roll:
        turns = int(torch.randint(4, ()))
        quarter = torch.tensor([[0.0, -1.0, 0.0], [1.0, 0.0, 0.0], [0.0, 0.0, 1.0]])
        batch.image = batch.image.rot90(turns, (-2, -1))
        batch.sensor_frame = batch.sensor_frame @ quarter.matrix_power(turns).to(batch.sensor_frame)
    return batch
