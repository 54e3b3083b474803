"""Groups of duplicates, side by side."""

from collections import defaultdict
from collections.abc import Sequence
from pathlib import Path
from typing import NamedTuple

import numpy as np
from matplotlib.figure import Figure

from ..datasets._internal import Up, to_z_up
from ..inference import Duplicate
from ..io._internal import read_arrays
from ..render import camera_rig, draw
from ._space import show_image
from ._text import plain, with_fonts

_SIZE = 160
_MAX_ROWS = 24
_MAX_COLUMNS = 8


class _Member(NamedTuple):
    """``rotation`` lays it on the first of its row."""

    rotation: np.ndarray
    caption: str


def plot_duplicates(duplicates: Sequence[Duplicate], *, up: Up = "z") -> Figure:
    """A row for each group of `find_duplicates`, and one for each near miss. Each mesh is turned like its row's first.

    It shows up to 24 rows of 8 meshes, without their materials. A caption tells where those differ. ``up`` is the
    axis to draw upwards, for meshes whose format has no convention.

    Example:
        >>> import trimesh
        >>> from torsor_pyg.inference import find_duplicates
        >>> for name in ("a.off", "b.stl"):
        ...     _ = trimesh.creation.box((1, 2, 3)).export(name)
        >>> len(plot_duplicates(find_duplicates(["a.off", "b.stl"])).axes)
        2
    """
    if not duplicates:
        raise ValueError("There are no duplicates to draw. Give the result of torsor_pyg.inference.find_duplicates.")
    groups = defaultdict(list)
    group_of = {path: pair.group for pair in duplicates if pair.group for path in pair[:2]}
    seen = set()
    for number, pair in enumerate(duplicates):
        sides = frozenset(group_of.get(path, path) for path in pair[:2])
        if pair.group or sides not in seen:  # One near miss stands for all those between the same two groups.
            groups[pair.group or -number].append(pair)
        seen.add(sides)
    rows = {key: _members(pairs) for key, pairs in list(groups.items())[:_MAX_ROWS]}
    columns = min(max(map(len, rows.values())), _MAX_COLUMNS)
    figure = Figure(figsize=(2 * columns, 2.3 * len(rows) + 0.3), layout="constrained")
    if len(rows) < len(groups):
        figure.suptitle(f"The first {len(rows)} rows of {len(groups)}")

    ring_camera = camera_rig("ring")[10:11].double().numpy()
    for row, (key, members) in zip(figure.subplots(len(rows), columns, squeeze=False), rows.items(), strict=True):
        heading = f"group {key}, {len(members)} files" if key > 0 else "near miss"
        camera = ring_camera @ to_z_up(up, next(iter(members)))
        for axes in row:
            axes.set_axis_off()
        for axes, (path, member) in zip(row, members.items(), strict=False):
            pos, face = read_arrays(path)
            show_image(axes, draw(pos @ member.rotation.T, face, camera, image_size=_SIZE, mode="shaded")[0])
            name = plain(f"{path.parent.name}/{path.name}", 30)
            title = f"{heading if axes is row[0] else ''}\n{name}\n{member.caption}"
            axes.set_title(title, size=7, weight="bold" if axes is row[0] else "normal")
    return with_fonts(figure)


def _members(pairs: list[Duplicate]) -> dict[Path, _Member]:
    """The files that those pairs join, each laid on one that came before it."""
    first = pairs[0]
    members = {first.object: _Member(np.eye(3), f"{first.triangles[0]:,} triangles\n")}
    known = 0
    while known < len(members):
        known = len(members)
        for pair in pairs:
            if (pair.object in members) == (pair.match in members):
                continue
            new = int(pair.object in members)
            paths = pair.object, pair.match
            rotation = pair.rotation.numpy().T if new else pair.rotation.numpy()
            notes = {"other materials": pair.materials_differ, "other UVs": pair.uvs_differ, "mirrored": pair.mirrored}
            caption = f"{pair.triangles[new]:,} triangles, {pair.distance:.2%} off\n"
            caption += ", ".join(note for note, holds in notes.items() if holds)
            members[paths[new]] = _Member(members[paths[1 - new]].rotation @ rotation, caption)
    return members
