"""Training with Lightning. This needs the ``train`` extra."""

from ._config import TrainConfig
from ._fit import fit

__all__ = ["TrainConfig", "fit"]
