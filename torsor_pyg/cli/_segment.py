"""``torsor segment``."""

import os
from collections.abc import Sequence
from pathlib import Path
from typing import TYPE_CHECKING, Any

from .._files import user_path
from ._output import print_rows, short

if TYPE_CHECKING:
    from ..datasets._internal import Up
    from ..inference import Segmentation

_SHOWN = 12  # The meshes in a picture, and the labels in a row of the table.


def segment(
    run: str,
    paths: list[str],
    out: str | None = None,
    plot: str | None = None,
    up: "Up | None" = None,
    form: str = "table",
    skip_bad: bool = False,
    accelerator: str = "auto",
) -> None:
    """Label each vertex of meshes or point clouds with its part."""
    from .. import inference

    if plot is not None:
        from ..plot import plot_segmentation, saver

        save = saver(user_path(plot))
    folder = None if out is None else user_path(out)
    if folder is not None and folder.exists() and (not folder.is_dir() or any(folder.iterdir())):
        raise ValueError(f"{folder} is not an empty folder, and coloured copies overwrite nothing. Name a new one.")
    checkpoint = inference.Checkpoint.load(run, device=accelerator)
    found = inference.segment(checkpoint, paths, progress=True, skip_bad=skip_bad)
    classes = checkpoint.classes
    names = [int(name) for name in classes] if all(name.isdecimal() for name in classes) else classes
    if folder is not None:
        _write_coloured(found, names, [user_path(path) for path in paths], folder)

    rows = []
    for path, parts in found.items():
        row: dict[str, Any] = {"object": short(path), "labels": [names[number] for number in parts.labels.tolist()]}
        if form == "table":
            row = {"object": row["object"], "vertices": len(parts.labels), "labels": _abridged(row["labels"])}
        elif checkpoint.views.get("element") == "face":
            row["face_labels"] = [names[number] for number in parts.face_labels.tolist()]
        rows.append(row)
    print_rows(rows, form)

    if plot is not None:
        import torch

        from ..datasets._internal import format_up
        from ..io import read_mesh

        shown = list(found)[:_SHOWN]
        meshes = [read_mesh(path, dtype=torch.float64) for path in shown]
        labels = [found[path].labels for path in shown]
        ups = [format_up(path) or up for path in shown]
        figure = plot_segmentation(meshes, labels, classes=classes, titles=[path.name for path in shown], up=ups)
        if len(found) > _SHOWN:
            figure.suptitle(f"The first {_SHOWN} of {len(found)} objects")
        save(figure)


def _abridged(labels: Sequence[object]) -> str:
    start = " ".join(map(str, labels[:_SHOWN]))
    return start if len(labels) <= _SHOWN else f"{start} ... (--format json has them all)"


def _write_coloured(found: "dict[Path, Segmentation]", names: Sequence[Any], given: Sequence[Path], out: Path) -> None:
    """Each at its place below the folder that the ``given`` paths share. Classes with names are numbered from 0."""
    import numpy as np

    from ..inference._internal import class_colours
    from ..io._internal import read_arrays, write_labelled

    shared = os.path.commonpath(
        [os.path.normpath((path if path.is_dir() else path.parent).absolute()) for path in given]
    )
    copies: dict[str, tuple[Path, Path]] = {}
    for path in found:
        copy = (out / os.path.relpath(path, shared)).with_suffix(".ply")
        if str(copy).casefold() in copies:  # As for one shape in two formats.
            copy = copy.with_name(f"{path.name}.ply")
        other, _ = copies.setdefault(str(copy).casefold(), (path, copy))
        if other != path:
            raise ValueError(f"The copies of {other} and {path} would have one name on some systems. Rename one.")

    is_numbered = all(isinstance(name, int) and name < 2**31 for name in names)
    values = np.array(names) if is_numbered else np.arange(len(names))
    colours = class_colours(len(names))
    for path, copy in copies.values():
        labels = found[path].labels.numpy()
        write_labelled(copy, *read_arrays(path), values[labels], colours[labels])
