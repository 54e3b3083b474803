"""Pictures. This needs the ``train`` extra."""

from ._view_graph import plot_view_graph

__all__ = ["plot_view_graph"]
