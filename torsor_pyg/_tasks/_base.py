"""The interface of a task. A new one is a file with a subclass of `Task`, which this package's ``__init__`` imports."""

import math
from abc import ABC, abstractmethod
from collections.abc import Callable, Iterable, Iterator, Mapping, Sequence
from contextlib import contextmanager
from dataclasses import dataclass
from pathlib import Path
from typing import Any, ClassVar, Literal, NamedTuple

import numpy as np
import torch
from torch import Tensor, nn
from torch_geometric.data import Data

from .._options import MOST_CHANNELS, MOST_LAYERS, choose

Precision = Literal["32-true", "bf16-mixed", "16-mixed"]

_TASKS: dict[str, type["Task"]] = {}


@dataclass(frozen=True, kw_only=True)
class RunConfig:
    """The settings that every task has. A task's own are a subclass, which may also change these defaults.

    Attributes:
        epochs: How many epochs to train for.
        minutes: How much CPU time to spend on steps and validation, over all threads and processes. Changing one of
            the two drops the other's default. If both are changed, the run ends at whichever comes first.
        batch_size: Items per step, over all processes together.
        lr: The peak learning rate.
        validation: The share of the training items that is held out.
        test: Evaluate on the test split at the end. Turn it off while tuning.
        seed: The seed of the weights and the draws. The data and the validation split do not depend on it.
        precision: ``"32-true"``, ``"bf16-mixed"`` or ``"16-mixed"``. Geometry, and evaluation, stay in float32.
        accelerator: A device, such as ``"cuda:1"``. ``"auto"`` is an NVIDIA GPU where there is one, and else the CPU.
        compile: Compile the step, once for each shape of batch. On a GPU it is then replayed as a CUDA graph.
    """

    epochs: int | None = None
    minutes: float | None = 5.0
    batch_size: int = 1
    lr: float = 0.02
    validation: float = 0.1
    test: bool = True
    seed: int = 0
    precision: Precision = "32-true"
    accelerator: str = "auto"
    compile: bool = False

    def __post_init__(self) -> None:
        defaults = type(self)
        if self.epochs not in (None, defaults.epochs) and self.minutes == defaults.minutes:
            object.__setattr__(self, "minutes", None)
        if self.minutes not in (None, defaults.minutes) and self.epochs == defaults.epochs:
            object.__setattr__(self, "epochs", None)
        choose("precision", self.precision, Precision)
        for conflict in task_for_config(self).conflicts(self):
            raise ValueError(conflict)


@dataclass
class Trained:
    """What a task is given of a `Checkpoint`."""

    model: Any
    classes: list[str]
    views: dict[str, Any]


class Share(NamedTuple):
    """Which of the processes a batch is for, and that process's device."""

    rank: int = 0
    processes: int = 1
    device: torch.device = torch.device("cpu")

    def seeds(self, seed: int, step: int) -> list[int]:
        """For torch's generator: one for the step's loss, and one for drawing its batch."""
        return np.random.SeedSequence([seed, step, 1 + self.rank]).generate_state(2).tolist()


class Course(NamedTuple):
    """All that the loop needs of a task.

    Attributes:
        task: The loss, with its model.
        batch: This process's share of a step's batch, from the step's number in the whole run. torch's generator is
            seeded before each call, so a resumed run sees the same batches as a whole one.
        steps: The steps in an epoch. A run can resume from the end of any epoch.
        validation: The items to judge during the run, if any.
        test: The items to judge at its end, if any.
        fingerprints: Each training item's name, and then hashes of its content. Resuming refuses any change in them.
        classes: The checkpoint's ``classes``.
        inputs: Plain values that say how files become the model's input. They are the checkpoint's ``views``.
        layout: Other plain values that must be the same on resuming.
        workers: Whether to make the batches ahead, in other processes.
        finish: What is left to do to the trained model, before it is saved.
    """

    task: "Task"
    batch: Callable[[int], Data]
    steps: int
    validation: Sequence[Data]
    test: Sequence[Data]
    fingerprints: Sequence[Sequence[str]]
    classes: Sequence[str] = ()
    inputs: Mapping[str, Any] = {}
    layout: Any = None
    workers: bool = False
    finish: Callable[[], None] | None = None


class Task(nn.Module, ABC):
    """What a model is trained for. The class reads data and builds and judges models. An instance is one model's loss.

    Attributes:
        name: What checkpoints and run folders store.
        flag: The option of ``torsor train`` that asks for it, without its dashes.
        config_type: The class of its settings.
        model_type: The class of its models. A model's ``options`` are the plain arguments that build it again.
        metrics: The keys of `scores`.
        validations: How often a run validates, at most.
        clip: The largest norm of a step's gradient, if there is one.
    """

    name: ClassVar[str]
    flag: ClassVar[str | None] = None
    config_type: ClassVar[type[RunConfig]]
    model_type: ClassVar[type[nn.Module]]
    metrics: ClassVar[tuple[str, ...]]
    validations: ClassVar[int] = 20
    clip: ClassVar[float | None] = None

    def __init_subclass__(cls, **kwargs: Any) -> None:
        super().__init_subclass__(**kwargs)
        if "name" in vars(cls):
            _TASKS[cls.name] = cls

    @classmethod
    def is_asked_for(cls, config: Any) -> bool:
        return isinstance(config, cls.config_type)

    @classmethod
    def conflicts(cls, config: Any) -> Iterator[str]:
        """What is wrong with the settings. A subclass adds to these."""
        yield from bad_counts(config, batch_size=1, seed=0)
        if config.epochs is not None or config.minutes is None:
            yield from bad_counts(config, epochs=0)
        for name in ("lr", "validation") if config.minutes is None else ("lr", "validation", "minutes"):
            if not isinstance(value := getattr(config, name), int | float):
                yield f"{name} must be a Python float, got {value!r}."
            elif name != "validation" and not 0 < value < math.inf:
                yield f"{name} must be above 0, got {value}."
        if not 0 <= config.validation < 1:
            yield f"validation is a share of the training objects, from 0 to below 1, got {config.validation}."

    @classmethod
    def configure(cls, root: Path, given: Mapping[str, Any]) -> RunConfig:
        """The settings that the command takes for the data in ``root``, where its options have ``given`` some."""
        return cls.config_type(**given)

    @classmethod
    def settings(cls, config: Any) -> dict[str, Any]:
        """The settings as plain values."""
        return dict(vars(config))

    @classmethod
    @abstractmethod
    def prepare(cls, root: Path, config: Any, share: Share, *, cache_dir: str | None, log: bool) -> Course:
        """Read the data, and build a model."""

    @classmethod
    def owns(cls, model: nn.Module) -> bool:
        return isinstance(model, cls.model_type)

    @classmethod
    def require(cls, model: nn.Module) -> None:
        if not cls.owns(model):
            raise ValueError(f"This model was not trained for {cls.name}. Train one with `torsor train --{cls.flag}`.")

    @classmethod
    def record(cls, trained: Trained) -> dict[str, Any]:
        """What a checkpoint holds to build the model again. It raises if that model could not be used."""
        return {"config": trained.model.options}

    @classmethod
    def rebuild(cls, content: Mapping[str, Any]) -> nn.Module:
        """A model with any weights, from its `record` and the checkpoint's ``classes``."""
        return cls.model_type(**content["config"])

    @classmethod
    @abstractmethod
    def test_split(cls, trained: Trained, root: Any, *, cache_dir: str | None = None) -> Sequence[Data]:
        """The test items of a folder, as this model takes them."""

    @classmethod
    def classify(cls, trained: Trained, paths: Any, **options: bool) -> dict[Path, dict[str, float]]:
        """What `Checkpoint.predict` gives."""
        raise ValueError(f"This model's task is '{cls.name}', so it names no classes. Train on a folder of classes.")

    @classmethod
    def collate(cls, items: Iterable[Data], batch_size: int, device: torch.device) -> Iterable[Data]:
        """What `judge` is called on. By default, that is each item alone."""
        return items

    @classmethod
    @abstractmethod
    def judge(cls, model: Any, data: Data) -> tuple[Any, ...]:
        """What `scores` needs to know of the model's answer: tensors, or named tuples of them."""

    @classmethod
    def predict(cls, model: nn.Module, items: Sequence[Data], batch_size: int = 32) -> tuple[Any, ...]:
        """What `judge` gives for all the items, joined."""
        if not len(items):
            raise ValueError("The dataset is empty, so there is nothing to evaluate.")
        with in_evaluation(model) as device:
            batches = cls.collate((items[index] for index in range(len(items))), batch_size, device)
            return join([cls.judge(model, data.to(device, non_blocking=device.type == "cuda")) for data in batches])

    @classmethod
    @abstractmethod
    def scores(cls, *judged: Any, **_: Any) -> dict[str, float]:
        """The metrics of a split, from what `predict` gives."""

    @classmethod
    def summary(cls, scores: Mapping[str, float]) -> str:
        """The scores in a line, for people."""
        return ", ".join(f"{name} {value:.1f}" for name, value in scores.items())

    def __init__(self, model: Any, config: Any) -> None:
        super().__init__()
        self.model = model
        self.config = config

    def make_optimizer(self) -> torch.optim.Optimizer | None:
        """An optimiser at its peak learning rates, in place of Muon."""
        return None

    @abstractmethod
    def forward(self, data: Data) -> Tensor:
        """The loss of a batch."""


def bad_counts(config: RunConfig, **least: int) -> Iterator[str]:
    for name, bound in least.items():
        if not isinstance(value := getattr(config, name), int) or not bound <= value < 2**32:
            yield f"{name} must be a Python int of {bound} or more, got {value!r}."
        elif value > (most := {"hidden_channels": MOST_CHANNELS, "num_layers": MOST_LAYERS}.get(name, value)):
            yield f"{name} may be {most} at most, got {value}."


def task_for_config(config: RunConfig) -> type[Task]:
    for task in reversed(_TASKS.values()):
        if task.is_asked_for(config):
            return task
    raise ValueError(f"No task takes a {type(config).__name__}. Use a task's own settings, such as TrainConfig.")


def task_for_flags(flags: Mapping[str, Any]) -> type[Task] | None:
    return next((task for task in _TASKS.values() if task.flag in flags), None)


def find_task(name: str) -> type[Task]:
    if name not in _TASKS:
        raise ValueError(f"The model was trained for {name!r}, which this release does not know. Upgrade torsor_pyg.")
    return _TASKS[name]


def task_of(model: nn.Module, default: type[Task] | None = None) -> type[Task]:
    if task := next((task for task in _TASKS.values() if task.owns(model)), default):
        return task
    raise ValueError(
        f"A {type(model).__name__} is no model that torsor_pyg trains. Subclass torsor_pyg.models.Model, and end the "
        "constructor with add_head. Save the state_dict of any other module."
    )


@contextmanager
def in_evaluation(model: nn.Module) -> Iterator[torch.device]:
    """Evaluation mode with no gradients, for the length of the block, which gets the model's device."""
    modes = {module: module.training for module in model.modules()}
    try:
        with torch.no_grad():
            yield next(model.eval().parameters()).device
    finally:
        for module, training in modes.items():
            module.training = training


def join(rows: Sequence[Any]) -> Any:
    """Concatenate tensors, or the tensors at each place in some tuples, on the CPU."""
    if isinstance(rows[0], Tensor):
        return torch.cat(list(rows)).cpu()
    columns = map(join, zip(*rows, strict=True))
    return type(rows[0])(*columns) if hasattr(rows[0], "_fields") else tuple(columns)
