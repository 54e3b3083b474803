"""Surfaces coloured by their parts."""

import math
from collections.abc import Sequence
from typing import Any

import numpy as np
from matplotlib.collections import PolyCollection
from matplotlib.figure import Figure
from matplotlib.patches import Patch
from torch import Tensor
from torch_geometric.data import Data

from ..datasets._internal import Up, to_z_up
from ..inference._internal import class_colours
from ._space import array
from ._text import plain, with_fonts

_MAX_MESHES = 24
_COLUMNS = 6
_MAX_LEGEND = 24


def plot_segmentation(
    meshes: Data | Sequence[Data],
    labels: Tensor | Sequence[Tensor],
    *,
    classes: Sequence[str] | None = None,
    titles: Sequence[str] | None = None,
    up: Up | Sequence[Up | None] | None = None,
) -> Figure:
    """Meshes or point clouds, coloured by class. Each is seen from both its wide sides.

    Args:
        meshes: One, or up to 24, with ``pos`` and perhaps ``face``.
        labels: For each, the class numbers of its vertices or of its faces. Those below 0 are grey.
        classes: The name of each number, for the legend. It is left out if more than 24 classes are seen.
        titles: One for each mesh.
        up: The axis to draw upwards, such as ``"y"``, or one for each mesh. With None, a mesh stands on its long axis.

    Example:
        >>> import torch
        >>> cloud = Data(pos=torch.randn(100, 3))
        >>> figure = plot_segmentation(cloud, (cloud.pos[:, 0] > 0).long(), classes=["left", "right"])
        >>> len(figure.axes)
        2
    """
    meshes = [meshes] if isinstance(meshes, Data) else meshes
    labels = [labels] if isinstance(labels, Tensor) else labels
    if not 0 < len(meshes) <= _MAX_MESHES or len(labels) != len(meshes) or len(titles or meshes) != len(meshes):
        raise ValueError(f"Give from 1 to {_MAX_MESHES} meshes, and labels and any titles for each of them.")
    ups = [up] * len(meshes) if up is None or isinstance(up, str) else up
    if len(ups) != len(meshes):
        raise ValueError(f"Give one axis as up, or one for each of the {len(meshes)} meshes. Got {len(ups)}.")
    numbers = [_checked(mesh, own) for mesh, own in zip(meshes, labels, strict=True)]
    seen = np.unique(np.concatenate(numbers))
    if classes is not None and seen[-1] >= len(classes):
        raise ValueError(f"There is a label {seen[-1]}, and only {len(classes)} classes. They count from 0.")
    colours = np.vstack([class_colours(max(seen[-1], 0) + 1) / 255, [0.75] * 3])

    columns = min(len(meshes), _COLUMNS)
    bands = math.ceil(len(meshes) / columns)
    figure = Figure(figsize=(2.6 * columns + 1.6, 5.6 * bands), layout="constrained")
    grid = figure.subplots(2 * bands, columns, squeeze=False)
    for axes in grid.flat:
        axes.set_axis_off()
    for place, (mesh, own) in enumerate(zip(meshes, numbers, strict=True)):
        band, column = divmod(place, columns)
        front, back = grid[2 * band : 2 * band + 2, column]
        pos = _standing(array(mesh.pos), ups[place])
        face = mesh.face.T.cpu().numpy() if "face" in mesh else None
        _draw(front, pos, face, own, colours)
        _draw(back, pos * [-1, 1, -1], face, own, colours)
        if titles:
            front.set_title(plain(titles[place], 32), size=8)
    if 0 < (seen >= 0).sum() <= _MAX_LEGEND:
        patches = [Patch(color=colours[number]) for number in seen[seen >= 0]]
        names = [plain(number if classes is None else classes[number]) for number in seen[seen >= 0]]
        figure.legend(patches, names, loc="outside right center", frameon=False, fontsize=8)
    return with_fonts(figure)


def _checked(mesh: Data, labels: Tensor) -> np.ndarray:
    if "pos" not in mesh or mesh.pos.shape[1:] != (3,):
        raise ValueError("A segmentation is drawn on a mesh or a cloud, with pos of shape [N, 3].")
    counts = [len(mesh.pos), *([mesh.face.size(1)] if "face" in mesh else [])]
    if labels.dim() != 1 or len(labels) not in counts or labels.is_floating_point():
        raise ValueError(
            f"labels must be {' or '.join(map(str, counts))} whole numbers, one for each vertex or face, got "
            f"{labels.dtype} of shape {list(labels.shape)}. Of logits, pass argmax(1)."
        )
    return labels.long().cpu().numpy().clip(-1)


def _standing(pos: np.ndarray, axis: Up | None) -> np.ndarray:
    """Turned so that y is that axis, or else the longest with the heavier end up, and z the shortest across it."""
    pos = pos - pos.mean(0)
    if axis is None:
        towards, _, up = np.linalg.eigh(pos.T @ pos)[1].T
        up = -up if ((pos @ up) ** 3).sum() > 0 else up
    else:
        level, (up,) = np.split(to_z_up(axis), [2])
        plan = pos @ level.T
        towards = np.linalg.eigh(plan.T @ plan)[1][:, 0] @ level
    return pos @ np.column_stack([np.cross(up, towards), up, towards])


def _draw(axes: Any, pos: np.ndarray, face: np.ndarray | None, labels: np.ndarray, colours: np.ndarray) -> None:
    """Matplotlib's 3D axes hide nothing behind a surface, so this is a flat drawing, painted from the back."""
    if face is None:
        order = pos[:, 2].argsort()
        size = np.clip(20_000 / len(pos), 0.3, 30)
        axes.scatter(*pos[order, :2].T, s=size, c=colours[labels[order]], linewidths=0, rasterized=True)
    else:
        if len(labels) == len(pos):
            first, second, third = labels[face].T
            labels = np.where(second == third, second, first)
        order = pos[face, 2].mean(1).argsort()
        corners = pos[face[order]]
        normals = np.cross(corners[:, 1] - corners[:, 0], corners[:, 2] - corners[:, 0])
        shade = 0.55 + 0.45 * abs(normals[:, 2:]) / np.linalg.norm(normals, axis=1, keepdims=True).clip(1e-300)
        painted = colours[labels[order]] * shade.clip(0, 1)
        axes.add_collection(PolyCollection(corners[:, :, :2], color=painted, linewidths=0.3, rasterized=True))
        axes.autoscale_view()
    axes.set_aspect("equal")
