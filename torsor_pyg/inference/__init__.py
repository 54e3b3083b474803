"""Using a trained model: checkpoints, prediction, retrieval and metrics. Nothing here needs the ``train`` extra."""

from .._tasks import mean_average_precision
from ._checkpoint import Checkpoint
from ._duplicates import Duplicate, find_duplicates
from ._evaluate import evaluate
from ._index import Index
from ._orient import Orientation, Viewpoint, orient
from ._pose import Alignment, align
from ._segment import Segmentation, segment

__all__ = [
    "Alignment",
    "Checkpoint",
    "Duplicate",
    "Index",
    "Orientation",
    "Segmentation",
    "Viewpoint",
    "align",
    "evaluate",
    "find_duplicates",
    "mean_average_precision",
    "orient",
    "segment",
]
