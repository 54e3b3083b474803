"""Vectors on a mesh."""

import numpy as np
from matplotlib.collections import PolyCollection
from matplotlib.figure import Figure
from torch import Tensor
from torch_geometric.data import Data

from ._space import array, axes_for

_MAX_ARROWS = 1500


def plot_vector_field(data: Data, vectors: Tensor, *, azimuth: float = -60, elevation: float = 25) -> Figure:
    """A mesh with an arrow at each vertex that is in sight, or at 1,500 of them.

    Args:
        data: A mesh, with ``pos``, ``face`` and the ``basis`` that `TangentFrames` sets.
        vectors: One for each vertex, in that vertex's frame: ``[N, 2]``. With no ``basis``, ``[N, 3]`` in the world's.
        azimuth: Where the viewer stands, in degrees from the x axis.
        elevation: The viewer's height above the xy plane, in degrees.
    """
    if "pos" not in data or "face" not in data:
        raise ValueError("A vector field is drawn on a mesh, with pos and face. Keep face when building the frames.")
    pos, face = array(data.pos), data.face.T.cpu().numpy()
    basis = array(data.basis) if "basis" in data else np.eye(3)[None]
    if vectors.shape != (len(pos), basis.shape[2]):
        raise ValueError(
            f"vectors must be {[len(pos), basis.shape[2]]}, one channel of the field, got {list(vectors.shape)}."
        )
    turn, rise = np.radians([azimuth, elevation])
    towards = np.array([np.cos(turn) * np.cos(rise), np.sin(turn) * np.cos(rise), np.sin(rise)])
    right = np.array([-np.sin(turn), np.cos(turn), 0])
    view = np.column_stack([right, np.cross(towards, right), towards])
    pos, world = pos @ view, (basis @ array(vectors)[:, :, None])[:, :, 0] @ view

    # Matplotlib's 3D axes hide nothing behind a surface, so this is a flat drawing, painted from the back.
    corners = pos[face[np.argsort(pos[face, 2].mean(1))]]
    normals = np.cross(corners[:, 1] - corners[:, 0], corners[:, 2] - corners[:, 0])
    shade = 0.6 + 0.35 * abs(normals[:, 2:]) / np.linalg.norm(normals, axis=1, keepdims=True).clip(1e-30)
    figure = Figure(figsize=(7.5, 6.5), layout="constrained")
    axes = axes_for(figure, pos[:, :2])
    axes.add_collection(PolyCollection(list(corners[:, :, :2]), color=shade.repeat(3, 1), linewidths=0.3))
    shown = np.random.default_rng(0).permutation(len(pos))[: 2 * _MAX_ARROWS]
    shown = shown[[not _hidden(pos[i], corners, normals[:, 2]) for i in shown]][:_MAX_ARROWS]
    lengths = np.linalg.norm(world, axis=1)
    spacing = 0.9 * np.ptp(pos[:, :2], axis=0).max() / max(len(shown), 16) ** 0.5
    scale = (np.quantile(lengths, 0.9) or lengths.max() or 1) / spacing
    style = {"angles": "xy", "scale_units": "xy", "scale": scale, "width": 0.003, "clim": (0, lengths.max() or 1)}
    arrows = axes.quiver(*pos[shown, :2].T, *world[shown, :2].T, lengths[shown], cmap="viridis_r", **style)
    axes.set_axis_off()
    figure.colorbar(arrows, shrink=0.6, label="length")
    return figure


def _hidden(point: np.ndarray, corners: np.ndarray, areas: np.ndarray) -> bool:
    """Whether a face lies between the point and the viewer. ``areas`` are twice the faces' signed ones, as seen."""
    offsets = corners - point
    x, y = offsets[:, :, 0], offsets[:, :, 1]
    shares = np.cross(x, y) / np.where(areas, areas, np.nan)[:, None]
    return bool(((shares >= 0).all(1) & ((shares * offsets[:, :, 2]).sum(1) > 1e-6 * abs(offsets).max())).any())
