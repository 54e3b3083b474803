"""Vectors on a mesh."""

import numpy as np
from matplotlib.collections import PolyCollection
from matplotlib.figure import Figure
from torch import Tensor
from torch_geometric.data import Data

from .._graphs import NodeSet
from ..potentials import to_world
from ..reps import RepLike
from ._space import array, axes_for

_MAX_ARROWS = 1500


def plot_vector_field(
    data: Data, vectors: Tensor, *, irreps: RepLike | None = None, azimuth: float = -60, elevation: float = 25
) -> Figure:
    """A mesh with an arrow at each vertex that is in sight, or at 1,500 of them.

    Args:
        data: A mesh, with ``pos``, ``face`` and the ``basis`` that `TangentFrames` sets.
        vectors: One for each vertex, in that vertex's frame: ``[N, 2]``. With no ``basis``, ``[N, 3]`` in the world's.
        irreps: Their type, such as ``"SO2:1x2"`` for a line field or ``"SO2:1x4"`` for a cross field, whose directions
            are all drawn. The default is the declared type if ``vectors`` is an attribute of ``data``, else a vector's.
        azimuth: Where the viewer stands, in degrees from the x axis.
        elevation: The viewer's height above the xy plane, in degrees.
    """
    if "pos" not in data or "face" not in data:
        raise ValueError("A vector field is drawn on a mesh, with pos and face. Keep face when building the frames.")
    pos, face = array(data.pos), data.face.T.cpu().numpy()
    shape = [len(pos), data.basis.size(2) if "basis" in data else 3]
    if list(vectors.shape) != shape:
        raise ValueError(f"vectors must be {shape}, one channel of the field, got {list(vectors.shape)}.")
    turn, rise = np.radians([azimuth, elevation])
    towards = np.array([np.cos(turn) * np.cos(rise), np.sin(turn) * np.cos(rise), np.sin(rise)])
    right = np.array([-np.sin(turn), np.cos(turn), 0])
    view = np.column_stack([right, np.cross(towards, right), towards])
    pos = pos @ view
    world = array(_directions(data, vectors, irreps)) @ view

    # Matplotlib's 3D axes hide nothing behind a surface, so this is a flat drawing, painted from the back.
    corners = pos[face[np.argsort(pos[face, 2].mean(1))]]
    normals = np.cross(corners[:, 1] - corners[:, 0], corners[:, 2] - corners[:, 0])
    shade = 0.6 + 0.35 * abs(normals[:, 2:]) / np.linalg.norm(normals, axis=1, keepdims=True).clip(1e-30)
    figure = Figure(figsize=(7.5, 6.5), layout="constrained")
    axes = axes_for(figure, pos[:, :2])
    axes.add_collection(PolyCollection(list(corners[:, :, :2]), color=shade.repeat(3, 1), linewidths=0.3))
    shown = np.random.default_rng(0).permutation(len(pos))[: 2 * _MAX_ARROWS]
    shown = shown[[not _hidden(pos[i], corners, normals[:, 2]) for i in shown]][:_MAX_ARROWS]
    lengths = np.linalg.norm(world[:, 0], axis=1)
    spacing = 0.9 * np.ptp(pos[:, :2], axis=0).max() / max(len(shown), 16) ** 0.5
    scale = (np.quantile(lengths, 0.9) or lengths.max() or 1) / spacing
    style = {"angles": "xy", "scale_units": "xy", "scale": scale, "width": 0.003, "clim": (0, lengths.max() or 1)}
    branches = world.shape[1]
    if branches > 1:  # Half as long, and with no heads.
        style |= {"scale": 2 * scale, "headwidth": 1, "headlength": 0, "headaxislength": 0}
    roots = shown.repeat(branches)
    arrows = axes.quiver(
        *pos[roots, :2].T, *world[shown].reshape(-1, 3)[:, :2].T, lengths[roots], cmap="viridis_r", **style
    )
    axes.set_axis_off()
    figure.colorbar(arrows, shrink=0.6, label="length")
    return figure


def _directions(data: Data, vectors: Tensor, irreps: RepLike | None) -> Tensor:
    """In the world, ``[N, k, 3]``."""
    if "basis" not in data:
        if irreps is not None:
            raise ValueError(
                "A typed field lies in the vertices' frames, but the mesh has no basis. Apply TangentFrames."
            )
        return vectors[:, None]
    if irreps is None:
        irreps = next((rep for key, rep in NodeSet.of(data).types().items() if data[key] is vectors), None)
    return to_world(vectors, data.basis, irreps).reshape(len(vectors), -1, 3)


def _hidden(point: np.ndarray, corners: np.ndarray, areas: np.ndarray) -> bool:
    """Whether a face lies between the point and the viewer. ``areas`` are twice the faces' signed ones, as seen."""
    offsets = corners - point
    x, y = offsets[:, :, 0], offsets[:, :, 1]
    shares = np.cross(x, y) / np.where(areas, areas, np.nan)[:, None]
    return bool(((shares >= 0).all(1) & ((shares * offsets[:, :, 2]).sum(1) > 1e-6 * abs(offsets).max())).any())
