"""A contact sheet of queries and their matches."""

import os
from collections.abc import Mapping
from pathlib import Path

import numpy as np
from matplotlib.figure import Figure

from ..datasets._internal import Up, thumbnail
from ._space import show_image
from ._text import plain, with_fonts

_SIZE, _MAX_SIDE = 160, 40


def plot_retrieval(matches: Mapping[Path, Mapping[Path, float]], *, up: Up = "z") -> Figure:
    """One row for each query of an `Index.search`, with its matches, drawn from their files.

    ``up`` is the axis that is up in meshes whose format has no convention.
    """
    columns = 1 + max(map(len, matches.values()), default=0)
    if not 1 <= len(matches) <= _MAX_SIDE or columns > _MAX_SIDE + 1:
        raise ValueError(f"A contact sheet shows 1 to {_MAX_SIDE} queries, and as many matches of each. Ask for fewer.")
    folders = [path.absolute().parent for query, found in matches.items() for path in found or [query]]
    shared = f"{Path(os.path.commonpath(folders)).parent.as_posix()}/"  # So that a label keeps its class's folder.
    figure = Figure(figsize=(1.75 * columns, 2.1 * len(matches)), layout="constrained")
    for row, (query, found) in zip(figure.subplots(len(matches), columns, squeeze=False), matches.items(), strict=True):
        for axes in row:
            axes.set_axis_off()
        captions = [(query, "query"), *((path, f"{similarity:.3f}") for path, similarity in found.items())]
        for axes, (path, caption) in zip(row, captions, strict=False):
            show_image(axes, thumbnail(path, _SIZE, up) if path.exists() else np.full((1, 1, 1), 0.8))
            name = plain(path.absolute().as_posix().removeprefix(shared), 28)
            title = f"{name}\n{caption}{'' if path.exists() else ' (file missing)'}"
            axes.set_title(title, size=7, weight="bold" if axes is row[0] else "normal")
    return with_fonts(figure)
