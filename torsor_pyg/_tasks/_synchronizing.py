"""Learning which edges of a pose graph to trust."""

import math
import sys
import warnings
from collections.abc import Iterator, Mapping, Sequence
from dataclasses import dataclass
from pathlib import Path
from typing import Any

import torch
from torch import Tensor
from torch_geometric.data import Batch, Data

from .._files import hash_files
from .._graphs import spanning_forest
from ..datasets._internal import hold_out
from ..models import EdgeJudge
from ..sync import synchronize
from ._base import Course, RunConfig, Share, Task, Trained, bad_counts
from ._pose_graphs import Pieces, find_graphs, has_translations, read_graph, with_triangles

_STEPS = 100
_STEPS_PER_SOLUTION = 20  # Without labels, one more graph is solved after so many steps.
_SCORED_NODES = 400
_RIGHT = 10  # Degrees.


@dataclass(frozen=True, kw_only=True)
class SyncConfig(RunConfig):
    """The settings of ``torsor train --sync``, which trains an `EdgeJudge`. It also has those of every task.

    Attributes:
        labels: Take the vertex lines as the truth. Without, the robust solver's solutions stand in for it.
        scores: Read the information matrices as a matcher's confidence in each edge.
        hidden_channels: The width of an edge's features.
        num_layers: The rounds of messages.

    Example:
        >>> from torsor_pyg.train import SyncConfig
        >>> SyncConfig(labels=False).minutes
        5.0
    """

    lr: float = 0.01
    labels: bool = True
    scores: bool = False
    hidden_channels: int = 32
    num_layers: int = 6


class Synchronizing(Task):
    name = "synchronization"
    flag = "sync"
    config_type = SyncConfig
    model_type = EdgeJudge
    metrics = ("within_10", "mean_error", "median_error")
    validations = 2  # Each solves every held-out graph.
    clip = 1.0

    @classmethod
    def conflicts(cls, config: Any) -> Iterator[str]:
        yield from super().conflicts(config)
        yield from bad_counts(config, hidden_channels=2, num_layers=1)
        if config.compile:
            yield "Each step of this task has another shape, so it cannot be compiled. Leave out --compile."

    @classmethod
    def prepare(cls, root: Path, config: Any, share: Share, *, cache_dir: str | None, log: bool) -> Course:
        paths, test_paths = find_graphs(root)
        if not paths:
            raise ValueError(f"{root} has no g2o file outside its test folders. Put some in {root / 'train'}.")
        graphs = [read_graph(path, scores=config.scores, truth=config.labels) for path in paths]
        usable = with_triangles(paths, graphs)
        paths = [paths[number] for number in usable]
        graphs = [graphs[number] for number in usable]
        test_paths = test_paths if config.test else []
        test = [read_graph(path, scores=config.scores, truth=config.labels) for path in test_paths]
        group = _common_group([*paths, *test_paths], [*graphs, *test])
        if config.labels:
            _check_truth(paths, graphs)

        held = hold_out(paths, torch.zeros(len(paths)), config.validation if config.labels else 0).tolist()
        training = [data for data, is_held in zip(graphs, held, strict=True) if not is_held]
        validation = [data for data, is_held in zip(graphs, held, strict=True) if is_held]
        if log:
            print(f"Found {len(graphs)} training and {len(test) or 'no'} test graphs ({group})", file=sys.stderr)
        sizes = {"hidden_channels": config.hidden_channels, "num_layers": config.num_layers}
        return Course(
            task=cls(cls.model_type(group, edge_dim=int(config.scores), **sizes), config),
            batch=_Batches(training, max(1, config.batch_size // share.processes), labels=config.labels),
            steps=_STEPS,
            validation=validation,
            test=[data for data in test if "basis" in data],
            fingerprints=[(path.relative_to(root).as_posix(), hash_files((path,))) for path in paths],
        )

    @classmethod
    def test_split(cls, trained: Trained, root: Any, *, cache_dir: str | None = None) -> list[Data]:
        _, paths = find_graphs(Path(root))
        if not paths:
            raise ValueError(f"{root} has no g2o file in a folder named test. Put some there, with true vertex lines.")
        return [read_graph(path, scores=bool(trained.model.options["edge_dim"]), truth=True) for path in paths]

    def forward(self, data: Data) -> Tensor:
        return self.model.loss(data, data.basis)

    @classmethod
    def judge(cls, model: Any, data: Data) -> tuple[Tensor]:
        return (pair_errors(data, synchronize(model.weigh(data), robust=True, certify=False).frames),)

    @classmethod
    def scores(cls, *judged: Any, **_: Any) -> dict[str, float]:
        (errors,) = judged
        values = 100 * (errors < _RIGHT).double().mean(), errors.mean(), errors.median()
        return dict(zip(cls.metrics, map(float, values), strict=True))

    @classmethod
    def summary(cls, scores: Mapping[str, float]) -> str:
        return (
            f"{scores['within_10']:.1f}% of the relative rotations within 10°, mean error {scores['mean_error']:.2f}°, "
            f"median {scores['median_error']:.2f}°"
        )


def pair_errors(data: Data, frames: Tensor) -> Tensor:
    """In degrees, for each two nodes that the edges connect. A large graph has an even sample of its nodes scored."""
    dim = frames.size(1)
    stride = math.ceil(data.num_nodes / _SCORED_NODES)
    worlds = (data.basis[::stride, :dim, :dim] @ frames[::stride]).flatten(1)
    piece = spanning_forest(data.edge_index, data.num_nodes).root[::stride]
    is_scored = (piece[:, None] == piece).triu(1)
    return (2 * (torch.cdist(worlds, worlds)[is_scored] / 8**0.5).clamp_max(1).asin()).rad2deg()


class _Batches:
    """Subgraphs with their truth. Without labels, a graph is solved when first drawn, within the run's minutes."""

    def __init__(self, graphs: Sequence[Data], size: int, *, labels: bool) -> None:
        order = torch.randperm(len(graphs), generator=torch.Generator().manual_seed(0))
        self.graphs = [Pieces(graphs[number]) for number in order]
        self.size = size
        self.labels = labels
        self.solutions: dict[int, Tensor] = {}

    def __call__(self, step: int) -> Data:
        count = len(self.graphs) if self.labels else min(len(self.graphs), 1 + step // _STEPS_PER_SOLUTION)
        pieces = [
            self.graphs[number].draw(self._truth(number)) for number in torch.randint(count, (self.size,)).tolist()
        ]
        return pieces[0] if self.size == 1 else Batch.from_data_list(pieces)

    def _truth(self, number: int) -> Tensor:
        data = self.graphs[number].data
        if self.labels:
            return data.basis
        if number not in self.solutions:
            with torch.random.fork_rng([]), warnings.catch_warnings(action="ignore"):
                self.solutions[number] = synchronize(data, robust=True, certify=False).poses
        return self.solutions[number]


def _common_group(paths: Sequence[Path], graphs: Sequence[Data]) -> str:
    """That of whole poses, unless some graph has only rotations."""
    for path, data in zip(paths, graphs, strict=True):
        if data.group != graphs[0].group:
            raise ValueError(
                f"{paths[0]} is {graphs[0].group[-1]}D, but {path} is {data.group[-1]}D. Train on them apart."
            )
    return graphs[0].group if all(map(has_translations, graphs)) else f"SO{graphs[0].group[-1]}"


def _check_truth(paths: Sequence[Path], graphs: Sequence[Data]) -> None:
    """Many programs write the identity on every vertex line, for the optimiser to start from."""
    for path, data in zip(paths, graphs, strict=True):
        if (data.basis == data.basis[0]).all():
            raise ValueError(
                f"Every vertex line of {path} holds the same pose, so they are not the truth. Write the true poses "
                "there, or train with --no-labels."
            )
