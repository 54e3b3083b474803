"""``torsor orient``."""

from collections.abc import Callable
from typing import Any

from .._files import user_path
from ._flags import OBJECTS, RUN, add_rows
from ._output import drawer, print_rows, short


def add_orient_flags(add: Callable[..., object]) -> None:
    add("run", metavar="RUN", help=f"{RUN}, from `torsor train --orient`")
    add("paths", metavar="PATH", nargs="+", help=OBJECTS)
    add("--out", metavar="FOLDER", help="a new folder for turned copies, which hold the geometry alone")
    add("--plot", metavar="PICTURE", help="draw the objects before and after")
    add_rows(add)


def orient(
    run: str,
    paths: list[str],
    out: str | None = None,
    plot: str | None = None,
    form: str = "table",
    skip_bad: bool = False,
    accelerator: str = "auto",
) -> None:
    """Give the rotation that stands each object upright, with a confidence."""
    from .. import inference
    from .._tasks import require_meshes
    from ._turned_copies import check_destination, write_turned

    draw = drawer(plot, "plot_orientations")
    if out is not None:
        check_destination(user_path(out))
    checkpoint = inference.Checkpoint.load(run, device=accelerator)
    if out is not None or plot:
        require_meshes(checkpoint, "--plot" if out is None else "--out")
    found = inference.orient(checkpoint, paths, progress=True, skip_bad=skip_bad)
    if out is not None:
        rotations = {path: rotation for path, (rotation, _) in found.items()}
        write_turned(rotations, [user_path(path) for path in paths], user_path(out))
    has_cameras = any(isinstance(each, inference.Viewpoint) for each in found.values())
    rows = []
    for path, orientation in found.items():
        row: dict[str, Any] = {"object": short(path), "confidence": orientation.confidence}
        if has_cameras:
            row |= {angle: getattr(orientation, angle, None) for angle in ("azimuth", "elevation")}
        rows.append(row | {"rotation": orientation.rotation.tolist()})
    print_rows(rows, form)
    draw(found)
