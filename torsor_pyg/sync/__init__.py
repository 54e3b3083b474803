"""Synchronization: the frames, or the features, that agree best with a noisy potential."""

from ._cycles import cycle_errors
from ._errors import frame_errors
from ._features import Fields, least_frustrated, smooth
from ._fit import fit_frames as fit_frames
from ._result import Synchronization
from ._synchronize import rotations_of as rotations_of, synchronize
from ._weak_spots import weak_spots as weak_spots

__all__ = ["Fields", "Synchronization", "cycle_errors", "frame_errors", "least_frustrated", "smooth", "synchronize"]
