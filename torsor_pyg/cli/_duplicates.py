"""``torsor duplicates``."""

import sys
from collections.abc import Callable
from typing import Any

from ._flags import SKIP, add_up
from ._output import drawer, print_rows, short


def add_duplicates_flags(add: Callable[..., object]) -> None:
    add("paths", metavar="FOLDER", nargs="+", help="folders of meshes, or meshes")
    add(
        "--tolerance",
        type=float,
        help="how far apart the surfaces may be at any point, as a share of their mean width (default: 0.005)",
    )
    add("--near", type=float, metavar="TOLERANCE", help="also list the near misses within this one, such as 0.02")
    add("--mirrors", action="store_true", help="count a mirror image as the same shape")
    add("--any-size", action="store_true", help="count a scaled copy as the same shape")
    add("--plot", metavar="PICTURE", help="draw each group, and each near miss, in a row")
    add_up(add, "z; only the picture depends on it")
    add("--format", dest="form", choices=["table", "json", "csv"], help="(default: table)")
    add("--skip-bad", action="store_true", help=SKIP)


def duplicates(paths: list[str], plot: str | None = None, up: str = "z", form: str = "table", **options: Any) -> None:
    """List the pairs of meshes that are the same shape, however turned, moved or remeshed."""
    from ..inference import find_duplicates

    draw = drawer(plot, "plot_duplicates")
    pairs = find_duplicates(paths, progress=True, **options)
    columns = ["object", "match", "distance", "group"] + ["near_miss"] * ("near" in options)
    columns += ["object_size", "match_size", "object_triangles", "match_triangles", "materials_differ", "uvs_differ"]
    columns += ["mirrored"] * ("mirrors" in options) + ["scale"] * ("any_size" in options)
    columns += ["object_bytes", "match_bytes", "rotation", "shift"] * (form != "table")
    files = {path: (short(path), path.stat().st_size) for path in {path for pair in pairs for path in pair[:2]}}
    rows = []
    for pair in pairs:
        values = pair._asdict() | {"near_miss": pair.group is None}
        values |= {"rotation": pair.rotation.tolist(), "shift": pair.shift.tolist()}
        for side, path, size, triangles in zip(("object", "match"), pair[:2], pair.sizes, pair.triangles, strict=True):
            values[side], values[f"{side}_bytes"] = files[path]
            values |= {f"{side}_size": size, f"{side}_triangles": triangles}
        rows.append({column: values[column] for column in columns})
    print_rows(rows, form, columns)
    if rows:
        draw(pairs, up=up)
    else:
        found = "No duplicates, and so no picture" if plot else "No duplicates"
        print(f"{found}. Mirror images need --mirrors, and scaled copies --any-size.", file=sys.stderr)
