"""Using a trained model: checkpoints, prediction, retrieval and metrics. Nothing here needs the ``train`` extra."""

from ._checkpoint import Checkpoint
from ._evaluate import evaluate
from ._index import Index
from ._metrics import mean_average_precision

__all__ = ["Checkpoint", "Index", "evaluate", "mean_average_precision"]
