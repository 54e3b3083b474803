"""STEP files as one mesh, with the parts that an assembly keeps in other files."""

import os
from collections.abc import Iterator
from contextlib import contextmanager
from pathlib import Path

import numpy as np

from .._files import reading
from ._locate import NotFound, home_of, locate, or_beside
from ._polygons import MAX_ENTRIES, Arrays, concatenate, place
from ._step_assembly import STEP_SUFFIXES, Assembly
from ._step_bodies import mesh_bodies
from ._step_file import Refused, StepFile, damaged


def parse_step(content: bytes, path: Path) -> Arrays:
    pos, face = _parse(content, home_of(path), (os.path.realpath(path),), {})
    if not len(face):
        raise ValueError("it has no solids or surfaces. Export it again, with its bodies.")
    return pos, face


def part_names(content: bytes) -> list[str]:
    """The names of the files that hold an assembly's parts."""
    if b"DOCUMENT" not in content.upper():
        return []
    with _understanding():
        return [_part_name(names) for names in Assembly(StepFile(content)).documents.values() if names]


def _part_name(names: list[str]) -> str:
    """A part may also have drawings, and its CAD system's own file."""
    return next((name for name in names if name.lower().endswith(STEP_SUFFIXES)), names[0])


@contextmanager
def _understanding() -> Iterator[None]:
    """The checks name most damage. The rest is entities of the wrong form."""
    try:
        with np.errstate(all="ignore"):  # A vertex that is not finite is refused later, by its number.
            yield
    except RecursionError:
        raise damaged("an assembly contains itself") from None
    except Refused:
        raise
    except (ValueError, LookupError, TypeError, AttributeError) as error:
        raise damaged(f"an entity has the wrong form: {error}") from None


def _parse(content: bytes, folder: Path, above: tuple[str, ...], parts: dict[str, Arrays]) -> Arrays:
    """``above`` has the files that led to this one, and ``parts`` those that have been read."""
    with _understanding():
        file = StepFile(content)
        assembly = Assembly(file)
        spaces = _reached(assembly)
        bodies = list(dict.fromkeys(body for space in spaces for body in assembly.bodies.get(space, [])))
        assembly.check_placed(bodies)
        meshes = mesh_bodies(file, bodies)

    whole: dict[int, Arrays] = {}
    for space in spaces:
        pieces = [meshes[body] for body in assembly.bodies.get(space, [])]
        if names := assembly.documents.get(space):
            pieces.append(_external(_part_name(names), folder, above, parts))
        children = assembly.children.get(space, [])
        if sum(whole[child][1].size for child, _ in children) > MAX_ENTRIES:
            raise ValueError(f"it describes over {MAX_ENTRIES} corners, the limit. Simplify the assembly.")
        whole[space] = concatenate(pieces + [place(*whole[child], matrix[None]) for child, matrix in children])
    return concatenate([whole[root] for root in assembly.roots])


def _reached(assembly: Assembly) -> list[int]:
    """The spaces under the roots, each after those that it places."""
    done: dict[int, None] = {}

    def visit(space: int) -> None:
        if space not in done:
            for child, _ in assembly.children.get(space, []):
                visit(child)
            done[space] = None

    for root in assembly.roots:
        visit(root)
    return list(done)


def _external(name: str, folder: Path, above: tuple[str, ...], parts: dict[str, Arrays]) -> Arrays:
    if not name.lower().endswith(STEP_SUFFIXES):
        raise ValueError(f"its part {name!r} is not a STEP file. Export the assembly as one file.")
    try:
        path = locate(or_beside(name), folder, [Path(above[0]).parent])
    except NotFound as fault:
        raise ValueError(
            f"it needs the part {name!r}, which {fault}. Put that file beside it, or export the assembly as one file."
        ) from None
    real = os.path.realpath(path)
    if real in above:
        raise damaged(f"the assembly {name!r} contains itself")
    if real not in parts:
        with reading(path):
            parts[real] = _parse(path.read_bytes(), path.parent, (*above, real), parts)
    return parts[real]
