"""Where turned copies of meshes go, and writing them."""

import os
from collections.abc import Mapping, Sequence
from pathlib import Path

from torch import Tensor

from ..io._internal import WRITERS, read_arrays, write_arrays


def check_destination(out: Path) -> None:
    """Copies go to a folder of their own, so that nothing can be overwritten, or taken for an original later."""
    if out.exists() and (not out.is_dir() or any(out.iterdir())):
        raise ValueError(f"{out} is not an empty folder, and turned copies never overwrite anything. Name a new one.")


def write_turned(rotations: Mapping[Path, Tensor], given: Sequence[Path], out: Path) -> None:
    """Write each mesh, turned about its origin, at its place below the folder that all the ``given`` paths share."""
    check_destination(out)
    shared = os.path.commonpath(
        [os.path.normpath((path if path.is_dir() else path.parent).absolute()) for path in given]
    )
    copies: dict[str, tuple[Path, Path]] = {}
    for path in rotations:
        copy = out / os.path.relpath(path, shared)
        if copy.suffix.lower() not in WRITERS:
            copy = copy.with_name(f"{copy.name}.ply")
        other, _ = copies.setdefault(str(copy).casefold(), (path, copy))
        if not other.samefile(path):
            raise ValueError(f"The copies of {other} and {path} would have one name on some systems. Rename one.")
    for path, copy in copies.values():
        pos, face = read_arrays(path)
        write_arrays(copy, pos @ rotations[path].numpy().T, face)
