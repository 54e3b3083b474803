"""The parts of the multi-view networks that layers, models and tasks share: an image's cells, and the heads."""

# ruff: noqa: F401
from ._cells import CellEncoder, Cells
from ._dense import dense
from ._harmonics import Harmonics
from ._head import WIDTH, Addition, ClassHead, Encoding, Prediction, describer
