"""What a run learns. Each task has its settings, data, model, loss and metrics. This is private, and has no loop."""

from ._base import Course, RunConfig, Share, Task, Trained, find_task, in_evaluation, join, task_for_flags, task_of
from ._batches import augment
from ._classification import Classification
from ._config import TrainConfig
from ._metrics import mean_average_precision
from ._objects import Objects, Paths, each_path, refuse_unreadable, require_meshes
from ._orientation import Orienting
from ._typed import first_rotations
from ._unlabelled import Unlabelled
from ._view_task import ViewTask, outputs

__all__ = [
    "Classification",
    "Course",
    "Objects",
    "Orienting",
    "Paths",
    "RunConfig",
    "Share",
    "Task",
    "TrainConfig",
    "Trained",
    "Unlabelled",
    "ViewTask",
    "augment",
    "each_path",
    "find_task",
    "first_rotations",
    "in_evaluation",
    "join",
    "mean_average_precision",
    "outputs",
    "refuse_unreadable",
    "require_meshes",
    "task_for_flags",
    "task_of",
]
