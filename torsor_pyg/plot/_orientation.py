"""Meshes before and after they are stood upright."""

import math
from collections.abc import Mapping
from pathlib import Path

from matplotlib.figure import Figure

from ..datasets._internal import Up, to_z_up
from ..inference import Orientation
from ..io._internal import read_arrays
from ..render import camera_rig, draw
from ._space import show_image
from ._text import plain, with_fonts

_SIZE = 160
_COLUMNS = 8
_MAX_OBJECTS = 40


def plot_orientations(orientations: Mapping[Path, Orientation], *, up: Up = "z", min_confidence: float = 0.0) -> Figure:
    """Each mesh of an `orient` as its file has it and, below that, turned. Of more than 40, the least sure are shown.

    ``up`` is the axis to draw upwards, for meshes whose format has no convention. Objects with less than
    ``min_confidence`` in their up are marked as doubtful.
    """
    if not orientations:
        raise ValueError("There are no orientations to draw. Give the result of torsor_pyg.inference.orient.")
    shown = sorted(orientations, key=lambda path: orientations[path].up_confidence)[:_MAX_OBJECTS]
    columns = min(len(shown), _COLUMNS)
    bands = math.ceil(len(shown) / columns)
    figure = Figure(figsize=(1.75 * columns, 3.9 * bands), layout="constrained")
    if len(shown) < len(orientations):
        figure.suptitle(f"The {len(shown)} least sure of {len(orientations)} objects")
    grid = figure.subplots(2 * bands, columns, squeeze=False)
    for axes in grid.flat:
        axes.set_axis_off()

    ring_camera = camera_rig("ring")[10:11].double().numpy()
    for number, path in enumerate(shown):
        band, column = divmod(number, columns)
        before, after = grid[2 * band : 2 * band + 2, column]
        rotation, confidence = orientations[path]
        pos, face = read_arrays(path)
        camera = ring_camera @ to_z_up(up, path)
        show_image(before, draw(pos, face, camera, image_size=_SIZE, mode="shaded")[0])
        show_image(after, draw(pos @ rotation.numpy().T, face, camera, image_size=_SIZE, mode="shaded")[0])
        before.set_title(f"{plain(path.name, 28)}\nbefore", size=7, weight="bold")
        sureness = orientations[path].up_confidence
        heading, colour = ("doubtful guess", "firebrick") if sureness < min_confidence else ("after", "black")
        after.set_title(f"{heading}, confidence\nup {sureness:.2f}, whole {confidence:.2f}", size=7, color=colour)
    return with_fonts(figure)
