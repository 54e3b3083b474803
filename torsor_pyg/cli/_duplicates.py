"""``torsor duplicates``."""

import sys
from collections.abc import Callable
from typing import Any

from ._flags import RUN, add_rows
from ._output import print_rows, short


def add_duplicates_flags(add: Callable[..., object]) -> None:
    add("model", metavar="RUN", help=f"{RUN}, trained on meshes in any way")
    add("paths", metavar="FOLDER", nargs="+", help="folders of meshes, or meshes")
    add(
        "--tolerance",
        type=float,
        help="how far apart the surfaces may be at any point, as a share of their mean width (default: 0.005)",
    )
    add("--mirrors", action="store_true", help="count a mirror image as the same shape")
    add("--any-size", action="store_true", help="count a scaled copy as the same shape")
    add_rows(add)


def duplicates(model: str, paths: list[str], form: str = "table", accelerator: str = "auto", **options: Any) -> None:
    """List the pairs of meshes that are the same shape, however turned, moved or remeshed."""
    from ..inference import Checkpoint, find_duplicates

    pairs = find_duplicates(Checkpoint.load(model, device=accelerator), paths, progress=True, **options)
    columns = ["object", "match", "distance"]
    columns += ["mirrored"] * ("mirrors" in options) + ["scale"] * ("any_size" in options)
    columns += ["rotation", "shift"] * (form != "table")
    rows = []
    for pair in pairs:
        values = pair._asdict() | {"object": short(pair.object), "match": short(pair.match)}
        values |= {"rotation": pair.rotation.tolist(), "shift": pair.shift.tolist()}
        rows.append({column: values[column] for column in columns})
    print_rows(rows, form, columns)
    if not rows:
        print("No duplicates. Mirror images need --mirrors, and scaled copies --any-size.", file=sys.stderr)
