"""Using a trained model: checkpoints, prediction, retrieval and metrics. Nothing here needs the ``train`` extra."""

from .._tasks import mean_average_precision
from ._checkpoint import Checkpoint, checkpoint_content as checkpoint_content
from ._duplicates import Duplicate, find_duplicates
from ._evaluate import evaluate
from ._index import Index
from ._pose import Alignment, Orientation, Viewpoint, align, orient
from ._run import RunFolder as RunFolder
from ._segment import Segmentation, class_colours as class_colours, segment
from ._sharing import choose_device as choose_device, together as together
from ._weigh_edges import weigh_edges as weigh_edges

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
