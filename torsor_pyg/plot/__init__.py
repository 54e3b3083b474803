"""Pictures, as Matplotlib figures that need no display: call their ``savefig``. This needs the ``train`` extra."""

from ._duplicates import plot_duplicates
from ._frustration import plot_frustration
from ._orientation import plot_orientations
from ._retrieval import plot_retrieval
from ._saving import saver as saver
from ._segmentation import plot_segmentation
from ._training import plot_confusion, plot_learning_curves
from ._vector_field import plot_vector_field
from ._view_graph import plot_view_graph

__all__ = [
    "plot_confusion",
    "plot_duplicates",
    "plot_frustration",
    "plot_learning_curves",
    "plot_orientations",
    "plot_retrieval",
    "plot_segmentation",
    "plot_vector_field",
    "plot_view_graph",
]
