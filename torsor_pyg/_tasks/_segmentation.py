"""Labelling the parts of surfaces."""

import functools
import sys
import textwrap
import warnings
from collections.abc import Iterator, Mapping, Sequence
from dataclasses import dataclass, field
from pathlib import Path
from typing import Any

import torch
from torch import Tensor
from torch.nn import functional as F
from torch_geometric.data import Batch, Data

from .._files import hash_files
from ..datasets import SegmentedMeshes
from ..datasets._internal import hold_out
from ..io._internal import geometry_files
from ..models import HeatNet
from ._base import Course, RunConfig, Share, Task, Trained, bad_counts
from ._surface_samples import Sampler

_STEPS = 150  # In an epoch.
_SMOOTHING = 0.1


@dataclass(frozen=True, kw_only=True)
class SegmentConfig(RunConfig):
    """The settings of ``torsor train --segment``, which trains a `HeatNet` on `SegmentedMeshes`.

    Attributes:
        hidden_channels: The model's hidden scalars.
        num_layers: Its blocks.
        model_options: Its other arguments, such as ``landmarks``.
        modes: As for `PrepareSurface`.
        stretch: How much each training shape is stretched along random axes, as a share of its size.
        jitter: How much its cues of curvature and heat are changed at random.
        step_vertices: A step sees about so many of a larger surface's vertices.

    Example:
        >>> SegmentConfig(minutes=1.0).modes
        96
    """

    lr: float = 0.01
    hidden_channels: int = 64
    num_layers: int = 4
    model_options: Mapping[str, Any] = field(default_factory=dict)
    modes: int = 96
    stretch: float = 0.2
    jitter: float = 0.3
    step_vertices: int = 2048


class Segmenting(Task):
    """An element's logits are the mean of its vertices'."""

    name = "segmentation"
    flag = "segment"
    config_type = SegmentConfig
    model_type = HeatNet
    metrics = ("accuracy", "iou")
    validations = 5

    @classmethod
    def conflicts(cls, config: SegmentConfig) -> Iterator[str]:
        yield from super().conflicts(config)
        yield from bad_counts(config, hidden_channels=2, num_layers=1, modes=2, step_vertices=1)
        for name in ("stretch", "jitter"):
            if not isinstance(value := getattr(config, name), int | float) or not 0 <= value <= 1:
                yield f"{name} must be a Python float from 0 to 1, got {value!r}."
        if unknown := set(config.model_options) - {"landmarks"}:
            yield f"The model has no option {min(unknown)!r} here. It takes landmarks."
        if config.compile:
            yield "Each surface has a size of its own, so the step cannot be compiled. Leave out compile."

    @classmethod
    def prepare(cls, root: Path, config: SegmentConfig, share: Share, *, cache_dir: str | None, log: bool) -> Course:
        read = functools.partial(SegmentedMeshes, root, modes=config.modes, cache_dir=cache_dir, log=log)
        HeatNet(
            None, "SO2:1x0", hidden_channels=2, num_layers=1, **config.model_options
        )  # A bad option shows before the wait.
        meshes = read(train=True)
        if len(meshes.classes) < 2:
            raise ValueError(f"Every label in {root} is {meshes.classes[0]}. Label two kinds of part at least.")
        with warnings.catch_warnings():
            warnings.filterwarnings("ignore", "Skipped")  # The training split has said so.
            test: Sequence[Data] = read(train=False, classes=meshes.classes) if config.test else []
        if log:
            shown = textwrap.shorten(", ".join(map(repr, meshes.classes)), 200)
            counts = f"{len(meshes)} training and {len(test) or 'no'} test meshes"
            print(f"Found {counts}, with a label for each {meshes.element}: {shown}", file=sys.stderr)
        held = hold_out(meshes.paths, torch.zeros(len(meshes)), config.validation)
        sampler = Sampler(meshes[~held], config.step_vertices, config.stretch, config.jitter)
        count = max(1, config.batch_size // share.processes)

        def batch(step: int) -> Data:
            first = (step * share.processes + share.rank) * count
            samples = [sampler.draw(first + place, config.seed) for place in range(count)]
            return samples[0] if count == 1 else Batch.from_data_list(samples)

        sizes: dict[str, Any] = {"hidden_channels": config.hidden_channels, "num_layers": config.num_layers}
        files = zip(meshes.paths, meshes.label_paths, strict=True)
        return Course(
            task=cls(HeatNet(None, f"SO2:{len(meshes.classes)}x0", **sizes, **config.model_options), config),
            batch=batch,
            steps=_STEPS,
            validation=meshes[held] if held.any() else [],
            test=test,
            fingerprints=[
                (path.relative_to(root).as_posix(), hash_files((path, labels, *geometry_files(path))))
                for path, labels in files
            ],
            classes=meshes.classes,
            inputs={"modes": config.modes, "element": meshes.element},
        )

    @classmethod
    def settings(cls, config: SegmentConfig) -> dict[str, Any]:
        return super().settings(config) | {"model_options": dict(config.model_options)}

    @classmethod
    def record(cls, trained: Trained) -> dict[str, Any]:
        model = trained.model
        wanted = f"SO2:{len(trained.classes)}x0"
        if model.irreps_in is not None or model.per != "node" or model.options["irreps_out"] != wanted:
            raise ValueError(
                f"A checkpoint of these classes holds a HeatNet(None, '{wanted}'). Save the state_dict of any other."
            )
        if "modes" not in trained.views:
            raise ValueError("The checkpoint must say how surfaces are prepared. Give it views={'modes': 96}.")
        return super().record(trained)

    @classmethod
    def test_split(cls, trained: Trained, root: Any, *, cache_dir: str | None = None, **options: Any) -> Sequence[Data]:
        modes = trained.views["modes"]
        return SegmentedMeshes(root, False, modes=modes, classes=trained.classes, cache_dir=cache_dir, **options)

    @classmethod
    def judge(cls, model: HeatNet, data: Data) -> tuple[Tensor, Tensor]:
        logits = model(data)
        return logits[data.label_index].sum(0).argmax(1), data.y

    @classmethod
    def scores(cls, found: Tensor, true: Tensor, **_: Any) -> dict[str, float]:
        """In percent: the elements that are right, and the mean intersection over union of the true classes."""
        count = int(max(found.max(), true.max())) + 1
        hits, guesses, truths = (labels.bincount(minlength=count) for labels in (true[found == true], found, true))
        overlap = (hits / (guesses + truths - hits))[truths > 0]
        return {"accuracy": 100 * int(hits.sum()) / len(true), "iou": 100 * float(overlap.mean())}

    def forward(self, data: Data) -> Tensor:
        logits = self.model(data).index_select(0, data.target_index)
        losses = F.cross_entropy(logits, data.y, reduction="none", label_smoothing=_SMOOTHING)
        return losses @ data.target_weight / data.target_weight.sum().clamp_min(1e-30)
