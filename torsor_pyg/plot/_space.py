"""Axes and edges in two or three dimensions."""

from typing import Any

import numpy as np
from matplotlib.collections import LineCollection
from matplotlib.figure import Figure
from mpl_toolkits.mplot3d.art3d import Line3DCollection
from torch import Tensor


def array(tensor: Tensor) -> np.ndarray:
    return tensor.detach().double().cpu().numpy()


def axes_for(figure: Figure, points: np.ndarray, place: int = 111) -> Any:
    """Axes that fit the points, with one scale in every direction."""
    axes: Any = figure.add_subplot(place, projection="3d" if points.shape[1] == 3 else None)
    margin = 0.04 * np.ptp(points, axis=0).max() or 1
    if points.shape[1] == 3:  # A thin box has no room for its ticks.
        margin = np.maximum(margin, (0.4 * np.ptp(points, axis=0).max() - np.ptp(points, axis=0)) / 2)
        axes.locator_params(nbins=4)
    limits = zip(points.min(0) - margin, points.max(0) + margin, strict=True)
    axes.set(**dict(zip(("xlim", "ylim", "zlim"), limits, strict=False)))
    axes.set_aspect("equal")
    return axes


def add_lines(axes: Any, segments: np.ndarray, **style: Any) -> LineCollection:
    lines = (Line3DCollection if segments.shape[2] == 3 else LineCollection)(list(segments), **style)
    axes.add_collection(lines, autolim=False)
    return lines


def circle(count: int) -> np.ndarray:
    angles = np.linspace(0, 2 * np.pi, count, endpoint=False)
    return np.column_stack([np.sin(angles), np.cos(angles)])


def show_image(axes: Any, image: np.ndarray, **style: Any) -> None:
    picture = image.transpose(1, 2, 0).clip(0, 1) if len(image) == 3 else image[0]
    axes.imshow(picture, "gray", vmin=0, vmax=1, **style)
