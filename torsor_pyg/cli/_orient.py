"""``torsor orient``."""

import sys
from collections.abc import Callable
from typing import TYPE_CHECKING, Any

from .._files import user_path
from .._options import check_probability
from ._flags import OBJECTS, RUN, add_rows, add_up
from ._output import drawer, print_rows, printable, short

if TYPE_CHECKING:
    from ..datasets._internal import Up

_MIN_CONFIDENCE = 0.6  # An object that may as well be upside down gets a half, which must count as doubt.


def add_orient_flags(add: Callable[..., object]) -> None:
    add("run", metavar="RUN", help=f"{RUN}, from `torsor train --orient`")
    add("paths", metavar="PATH", nargs="+", help=OBJECTS)
    add("--out", metavar="FOLDER", help="a new folder for turned copies; doubtful objects are copied unturned")
    add("--plot", metavar="PICTURE", help="draw the objects before and after")
    add_up(add)
    add(
        "--min-confidence",
        type=float,
        metavar="P",
        help=f"an object with less confidence in its up is doubtful (default: {_MIN_CONFIDENCE})",
    )
    add("--face-forward", action="store_true", help="also turn what already stands, to face as the examples did")
    add("--no-level", dest="level", action="store_false", help="give the model's own answer, whatever the flat faces")
    add_rows(add)


def orient(
    run: str,
    paths: list[str],
    out: str | None = None,
    plot: str | None = None,
    up: "Up | None" = None,
    min_confidence: float = _MIN_CONFIDENCE,
    face_forward: bool = False,
    level: bool = True,
    form: str = "table",
    skip_bad: bool = False,
    accelerator: str = "auto",
) -> None:
    """Give the rotation that stands each object upright, with a confidence."""
    import torch

    from .. import inference
    from .._tasks import require_meshes
    from ._turned_copies import check_destination, write_turned

    check_probability("--min-confidence", min_confidence)
    draw = drawer(plot, "plot_orientations")
    if out is not None:
        check_destination(user_path(out))
    checkpoint = inference.Checkpoint.load(run, device=accelerator)
    if out is not None or plot:
        require_meshes(checkpoint, "--plot" if out is None else "--out")
    found = inference.orient(
        checkpoint, paths, up=up, level=level, face_forward=face_forward, progress=True, skip_bad=skip_bad
    )
    doubtful = {path: each for path, each in found.items() if each.up_confidence < min_confidence}
    if out is not None:
        rotations = {path: rotation for path, (rotation, _) in found.items()}
        rotations |= dict.fromkeys(doubtful, torch.eye(3, dtype=torch.float64))
        write_turned(rotations, [user_path(path) for path in paths], user_path(out))
    has_cameras = any(isinstance(each, inference.Viewpoint) for each in found.values())
    rows = []
    for path, orientation in found.items():
        row: dict[str, Any] = {"object": short(path), "confidence": orientation.confidence}
        row |= {"up_confidence": orientation.up_confidence, "doubtful": path in doubtful}
        if has_cameras:
            row |= {angle: getattr(orientation, angle, None) for angle in ("azimuth", "elevation")}
        rows.append(row | {"rotation": orientation.rotation.tolist()})
    print_rows(rows, form)
    if out is not None and doubtful:
        print(f"Copied unturned, as doubtful ({len(doubtful)} of {len(found)}):", file=sys.stderr)
        for path, orientation in doubtful.items():
            print(f"  {printable(short(path))}  {orientation.up_confidence:.2f}", file=sys.stderr)
        print("To turn them all the same, lower --min-confidence.", file=sys.stderr)
    draw(found, up=up or checkpoint.views.get("up") or "z", min_confidence=min_confidence)
