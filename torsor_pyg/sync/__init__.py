"""Synchronization: the frames, or the features, that agree best with a noisy potential."""

from ._cycles import cycle_errors
from ._features import Fields, least_frustrated, smooth
from ._synchronize import Synchronization, synchronize

__all__ = ["Fields", "Synchronization", "cycle_errors", "least_frustrated", "smooth", "synchronize"]
