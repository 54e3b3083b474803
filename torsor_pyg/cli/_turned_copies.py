"""Where turned copies of meshes go, with the files that they name, and writing them."""

import os
import shutil
import uuid
import warnings
from collections.abc import Iterator, Mapping, Sequence
from contextlib import contextmanager
from pathlib import Path
from typing import NamedTuple

import numpy as np
from torch import Tensor

from .._files import writing
from ..io._internal import PARSERS, CannotTurn, companions, home_of, read_arrays, turned_content, write_arrays

_LISTED = 10


class _Copy(NamedTuple):
    """A mesh's place in the new folder, and the original of each other file that it needs there."""

    path: Path
    place: Path
    brought: dict[Path, Path]


def check_destination(out: Path) -> None:
    """Copies go to a folder of their own, so that nothing can be overwritten, or taken for an original later."""
    if out.exists() and (not out.is_dir() or any(out.iterdir())):
        raise ValueError(f"{out} is not an empty folder, and turned copies never overwrite anything. Name a new one.")
    if out.suffix.lower() in PARSERS:
        raise ValueError(f"--out names a folder for the copies, but {out.name} is a mesh's name. Leave off the suffix.")


def write_turned(rotations: Mapping[Path, Tensor], given: Sequence[Path], out: Path) -> None:
    """Write each file, turned about its origin, at its place below the folder that all the ``given`` paths share.

    The files that it names come along, and the identity gives a copy of its very bytes. A failure leaves nothing.
    """
    check_destination(out)
    matrices = {path: rotation.detach().cpu().double().numpy() for path, rotation in rotations.items()}
    turns = {path: matrix for path, matrix in matrices.items() if not np.array_equal(matrix, np.eye(3))}
    notes: list[str] = []
    copies = _plan(list(rotations), list(turns), given, notes)

    plain = {place: path for copy in copies for place, path in copy.brought.items()}
    plain |= {copy.place: copy.path for copy in copies if copy.path not in turns}
    with _filling(out) as folder:
        for place, path in plain.items():
            _write(folder, place, path.read_bytes(), out)
        for path, place, _ in copies:
            if path not in turns:
                continue
            try:
                _write(folder, place, turned_content(path, turns[path]), out)
            except CannotTurn as cause:
                bare = place.with_name(f"{place.name}.ply")
                if bare in plain or any(bare == other.place for other in copies):
                    raise ValueError(f"{path} has to be written as {bare}, since {cause}. Rename one.") from None
                pos, face = read_arrays(path)
                write_arrays(folder / bare, pos @ turns[path].T, face)
                notes.append(f"{out / bare} holds only the geometry of {path}, since {cause}.")
    for note in notes:
        warnings.warn(note, stacklevel=2)


def _plan(paths: list[Path], turned: list[Path], given: Sequence[Path], notes: list[str]) -> list[_Copy]:
    shared = os.path.commonpath(
        [os.path.normpath((path if path.is_dir() else path.parent).absolute()) for path in given]
    )
    places = {path: Path(os.path.relpath(path, shared)) for path in paths}
    changed = {places[path] for path in turned}
    folders = [path for path in given if path.is_dir()]
    copies: dict[str, _Copy] = {}
    for path, place in places.items():
        found, faults = companions(path, folders)
        ways = {os.path.relpath(file, home_of(path)): file for file in found}
        if changed.intersection(_beside(place, ways)):
            place = place.with_name(f"{place.name}-parts") / place.name
            notes.append(f"The copy of {path} is in {place.parent}, since it needs its parts as they were, unturned.")
        brought = _beside(place, ways)
        for outside in [other for other in brought if other.parts[0] == os.pardir]:
            faults.append(f"{brought.pop(outside)} would lie outside the new folder")
        if faults:
            notes.append(_lacking(path, faults))
        other = copies.setdefault(str(place).casefold(), _Copy(path, place, brought)).path
        if not other.samefile(path):
            raise ValueError(f"The copies of {other} and {path} would have one name on some systems. Rename one.")

    originals = {copy.place: copy.path for copy in copies.values()}
    for place, file in (each for copy in copies.values() for each in copy.brought.items()):
        if not (other := originals.setdefault(place, file)).samefile(file):
            raise ValueError(f"The copies of {other} and {file} would have one name. Turn their meshes separately.")
    return list(copies.values())


def _beside(place: Path, ways: dict[str, Path]) -> dict[Path, Path]:
    return {Path(os.path.normpath(place.parent / way)): file for way, file in ways.items()}


def _lacking(path: Path, faults: list[str]) -> str:
    listed = "; ".join(faults[:_LISTED]) + (f"; and {len(faults) - _LISTED} more" if faults[_LISTED:] else "")
    return (
        f"The copy of {path} lacks files that it names: {listed}. Files are brought from a mesh's own folder or below, "
        "or from inside a folder that is given. Give a folder that holds them all, or copy them by hand."
    )


def _write(folder: Path, place: Path, content: bytes, out: Path) -> None:
    with writing(out / place):
        (folder / place).parent.mkdir(parents=True, exist_ok=True)
        with (folder / place).open("xb") as file:
            file.write(content)


@contextmanager
def _filling(out: Path) -> Iterator[Path]:
    """A hidden folder, whose content becomes that of ``out`` once it is whole."""
    target = Path(os.path.realpath(out))
    nearest = next(folder for folder in (target, *target.parents) if folder.exists())
    hidden = nearest / f".{uuid.uuid4().hex}.partial"
    with writing(out):
        hidden.mkdir()
    try:
        yield hidden
        with writing(out):
            if nearest != target:
                target.parent.mkdir(parents=True, exist_ok=True)
                hidden.rename(target)
            elif list(target.iterdir()) != [hidden]:
                raise ValueError(f"Files appeared in {out} meanwhile, and nothing is overwritten. Name a new folder.")
            else:  # It may be a mount point, or somebody's working folder, so it stays.
                for entry in list(hidden.iterdir()):
                    entry.rename(target / entry.name)
    finally:
        shutil.rmtree(hidden, ignore_errors=True)
