"""The batches that training sees."""

from typing import NamedTuple

import numpy as np
import torch
from torch import Tensor
from torch_geometric.data import Batch

from .._cameras import assemble
from .._precision import matmul
from ..datasets._internal import MultiView, ViewStore, recipe_of
from ..models._internal import find_model
from ._base import Share
from ._config import TrainConfig, view_options

_MIN_STEPS = 8  # In an epoch. A small folder would otherwise get too few to learn from.


class Draw(NamedTuple):
    """What a step sees. ``items``, ``orientations`` and ``sizes`` are per object, and ``views`` lists each one's."""

    items: np.ndarray
    orientations: np.ndarray
    sizes: np.ndarray
    views: np.ndarray
    mirror: bool
    turns: int


class RandomBatches:
    """One process's share of each step's batch. A step draws its objects, how many views, which, and a symmetry.

    Its number and the seed decide all of that, so a resumed run sees the same batches as a whole one, and several
    processes together see the same as one. The graph is made on the CPU, and the images stay on the store's device.

    Attributes:
        steps: The steps in an epoch. Steps are numbered through the whole run.
    """

    def __init__(
        self, dataset: MultiView, config: TrainConfig, share: Share | None = None, *, balanced: bool = True
    ) -> None:
        self.dataset = dataset
        self.seed = config.seed
        self.share = share or Share()
        self.size = min(config.batch_size, len(dataset))
        if self.size < 2 * self.share.processes:
            raise ValueError(
                f"{self.share.processes} processes need two objects each in a batch, which has {self.size}. Use fewer."
            )
        self.steps = max(len(dataset) // self.size, _MIN_STEPS)
        self.store = ViewStore(dataset, self.share.device)
        self.labels = dataset.labels.numpy()
        # Halfway between the classes' own frequencies and equal ones.
        self.chances = np.bincount(self.labels)[self.labels] ** -0.5 if balanced else np.ones(len(dataset))

        # Many steps on a few views teach more than a few steps on all of them, and the weights serve any number.
        fixed = view_options(config).step_views
        # A query may be a single picture. Batch statistics would hide the number of views if a step had only one.
        self.mixes_counts = recipe_of(dataset).is_pictures
        fewest = 1 if self.mixes_counts else 3
        most = dataset.num_views
        self.views = range(fixed, fixed + 1) if fixed else range(min(fewest, most), min(6, most) + 1)
        self.mirror = not config.freeze_encoder
        self.roll = self.mirror and recipe_of(dataset).may_roll and find_model(config.model).rig is None

    def __getitem__(self, step: int) -> Batch:
        draw = self.draw(step)
        owner = np.repeat(np.arange(len(draw.items)), draw.sizes)
        starts = np.append(0, draw.sizes.cumsum())
        views = self.store.gather(draw.items[owner], draw.orientations[owner], draw.views)
        recipe = recipe_of(self.dataset)
        posed = views.rotation[:, 0, 0].isfinite() if recipe.lacks_poses else None
        edge_index = _edges(views.rotation, starts, recipe.neighbors, posed)
        batch = Batch(
            image=views.image,
            feature_map=views.feature_map,
            sensor_frame=torch.eye(3).repeat(len(owner), 1, 1),
            edge_index=edge_index,
            edge_psi=matmul(views.rotation[edge_index[0]], views.rotation[edge_index[1]].mT),
            basis=views.rotation.mT if self.store.has_basis else None,
            y=torch.from_numpy(self.labels[draw.items]),
            batch=torch.from_numpy(owner),
            ptr=torch.from_numpy(starts),
            num_nodes=len(owner),
            posed=posed,
            all_pairs=recipe.neighbors is None,
        )
        return augment(batch, draw.mirror, draw.turns)

    def draw(self, step: int) -> Draw:
        random = np.random.default_rng([self.seed, step])
        count, orientations, stored = self.store.shape
        wanted = self.views[random.integers(len(self.views))]
        mirror = self.mirror and random.random() < 0.5
        turns = self.roll * int(random.integers(4))

        # The first to ring, of clocks with those rates, are a draw without replacement.
        items = (random.exponential(size=count) / self.chances).argpartition(self.size - 1)[: self.size]
        items = random.permutation(np.sort(items))
        orientation = random.integers(orientations, size=self.size)
        counts = self.store.counts[items]
        real = np.arange(stored) < counts[:, None]
        views = np.where(real, random.random(real.shape), np.inf).argsort(1)
        limits = np.full(self.size, wanted)
        if self.mixes_counts:
            limits = np.linspace(self.views[0], self.views[-1], self.size).round()

        ours = slice(self.share.rank, None, self.share.processes)
        kept = (real & (np.arange(stored) < limits[:, None]))[ours]
        return Draw(items[ours], orientation[ours], kept.sum(1), views[ours][kept], mirror, turns)


def _edges(rotations: Tensor, starts: np.ndarray, neighbors: int | None, posed: Tensor | None) -> Tensor:
    """The edges of the view graphs whose cameras start at those rows."""
    sizes = np.diff(starts)
    if neighbors is not None or posed is not None:
        known = [None] * len(sizes) if posed is None else posed.split(sizes.tolist())
        objects = zip(rotations.split(sizes.tolist()), known, strict=True)
        graphs = (assemble(cameras, None, neighbors, marks) for cameras, marks in objects)
        return torch.cat([graph.edge_index + start for graph, start in zip(graphs, starts, strict=False)], 1)
    pairs = np.stack(np.nonzero(~np.eye(sizes.max(), dtype=bool)))
    inside = pairs.max(0, initial=0) < sizes[:, None]
    return torch.from_numpy(np.ascontiguousarray((pairs[:, None] + starts[:-1, None])[:, inside]))


def augment(batch: Batch, mirror: bool, turns: int) -> Batch:
    """Show the objects' mirror images, and roll the cameras by quarter turns. This edits ``batch``."""
    if mirror:
        sign = torch.tensor([-1.0, 1.0, 1.0])
        batch.image = batch.image.flip(-1)
        batch.edge_psi = batch.edge_psi * sign * sign[:, None]
        batch.sensor_frame = batch.sensor_frame * sign * sign[:, None]
        if "basis" in batch:
            batch.basis = batch.basis * sign * sign[:, None]
    quarter = torch.tensor([[0, -1, 0], [1, 0, 0], [0, 0, 1]])
    # Compiled code is specialised to strides, which a turn would change.
    batch.image = batch.image.rot90(turns, (-2, -1)).contiguous()
    batch.sensor_frame = matmul(batch.sensor_frame, quarter.matrix_power(turns).to(batch.sensor_frame))
    return batch
