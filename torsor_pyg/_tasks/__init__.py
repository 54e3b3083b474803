"""What a run learns. Each task has its settings, data, model, loss and metrics. This is private, and has no loop."""

# ruff: noqa: F401
from ._base import (
    Course,
    RunConfig,
    Share,
    Task,
    Trained,
    find_task,
    in_evaluation,
    join,
    task_for_config,
    task_for_flags,
    task_of,
)
from ._classification import Classification
from ._config import TrainConfig
from ._describe import Described, describe
from ._familiar import Reading, readings, standing_features, topples
from ._metrics import mean_average_precision
from ._objects import Objects, Paths, each_path, refuse_unreadable, require_meshes
from ._orientation import Orienting
from ._pose_graphs import has_translations, is_rich_in_triangles, scores_of
from ._segmentation import SegmentConfig, Segmenting
from ._synchronizing import SyncConfig, Synchronizing, pair_errors
from ._unlabelled import Unlabelled
from ._view_task import ViewTask, outputs
