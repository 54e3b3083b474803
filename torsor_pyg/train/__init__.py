"""Training with Lightning. This needs the ``train`` extra."""

from .._tasks import RunConfig, SegmentConfig, SyncConfig, TrainConfig
from ._fit import fit, train_run as train_run

__all__ = [
    "RunConfig",
    "SegmentConfig",
    "SyncConfig",
    "TrainConfig",
    "fit",
]
