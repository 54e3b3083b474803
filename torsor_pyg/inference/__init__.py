"""Using a trained model: checkpoints and metrics. Nothing here needs the ``train`` extra."""

from ._checkpoint import Checkpoint
from ._metrics import evaluate, mean_average_precision

__all__ = ["Checkpoint", "evaluate", "mean_average_precision"]
