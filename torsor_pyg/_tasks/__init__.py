"""What a run learns. Each task has its settings, data, model, loss and metrics. This is private, and has no loop."""

from ._base import Course, RunConfig, Share, Task, Trained, find_task, in_evaluation, join, task_for_flags, task_of
from ._batches import augment
from ._classification import Classification
from ._config import TrainConfig
from ._metrics import mean_average_precision
from ._objects import Objects, Paths, each_path, refuse_unreadable, require_meshes
from ._orientation import Orienting
from ._pose_graphs import has_translations, is_rich_in_triangles, scores_of
from ._synchronizing import SyncConfig, Synchronizing, pair_errors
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
    "SyncConfig",
    "Synchronizing",
    "Task",
    "TrainConfig",
    "Trained",
    "Unlabelled",
    "ViewTask",
    "augment",
    "each_path",
    "find_task",
    "first_rotations",
    "has_translations",
    "in_evaluation",
    "is_rich_in_triangles",
    "join",
    "mean_average_precision",
    "outputs",
    "pair_errors",
    "refuse_unreadable",
    "require_meshes",
    "scores_of",
    "task_for_flags",
    "task_of",
]
