"""Cutting a STEP file's bodies into triangles, by cascadio and Open CASCADE, with no face lost."""

import re
import subprocess
import sys
import tempfile
from pathlib import Path

import numpy as np
from scipy.sparse import coo_array
from scipy.sparse.csgraph import connected_components

from ._glb import primitives_by_name
from ._polygons import Arrays, concatenate, weld
from ._step_assembly import BOUNDED_SURFACE, FACE, Body, millimetres
from ._step_file import REFERENCE, NewEntities, Refused, StepFile, damaged, reals

_MILLIMETRES = 1000  # In GLB's metre.
_TRIPLE = re.compile(r"\(([-+.\dE]+),([-+.\dE]+),([-+.\dE]+)\)")
_POINTS = ("CARTESIAN_POINT(", "COORDINATES_LIST(")
# Open CASCADE loses some faces to noise in their numbers' last digits. So a body is tried again with fewer decimals.
_DECIMALS = (None, 11, 10, 9, 8, 7)
# The shares of a solid's area that may be open: where a face had no width, and where two faces' edges differ.
_SLIVER, _CRACK = 1e-7, 1e-3

_HEADER = """ISO-10303-21;
HEADER;
FILE_DESCRIPTION((''),'2;1');
FILE_NAME('','',(''),(''),'','','');
FILE_SCHEMA(('AUTOMOTIVE_DESIGN'));
ENDSEC;
DATA;"""
# Open CASCADE writes to the standard output, and some files crash it. So it gets a process of its own.
_CONVERT = """
import sys
sys.modules["trimesh"] = None  # cascadio does without it, and starts a second sooner.
import cascadio
options = dict(tol_linear=0.001, tol_angular=0.2, tol_relative=True, merge_primitives=False, use_parallel=False)
glb = cascadio.load(sys.stdin.buffer.read(), **options)
with open(sys.argv[1], "wb") as file:
    file.write(glb)
"""


def mesh_bodies(file: StepFile, bodies: list[Body]) -> dict[Body, Arrays]:
    """Each one's welded mesh, in millimetres. cascadio gives float32, so it gets them moved to the origin."""
    entities = {body: file.closure(body) for body in bodies}
    for body in bodies:
        if missing := [number for number in entities[body] if number not in file.bare]:
            raise damaged(f"its geometry needs #{missing[0]}, which is missing")
    shifts = {body: _shift(file, entities[body]) for body in bodies}

    meshes: dict[Body, Arrays] = {}
    faults: dict[Body, str] = {}
    for decimals in _DECIMALS:
        waiting = [body for body in bodies if body not in meshes]
        if not waiting:
            break
        new = NewEntities(1)
        for index, body in enumerate(waiting):
            new.product(f"body{index}", _copy(file, entities[body], shifts[body], decimals, new))
        found = _convert(new)
        for index, body in enumerate(waiting):
            faces = found.get(f"body{index}", [])
            pos, face = _welded(faces)
            if fault := _fault(file, body, entities[body], len(faces), pos, face):
                faults[body] = fault
            else:
                meshes[body] = _MILLIMETRES * pos + millimetres(file, body.context) * shifts[body], face
    for body in bodies:
        if body not in meshes:
            raise Refused(f"Open CASCADE {faults[body]} of the body #{body.item}. Export it as STL or GLB.")
    return meshes


def _shift(file: StepFile, entities: list[int]) -> np.ndarray:
    """A point amid a body's corners, or the origin if that is near. Its surfaces' own origins may lie anywhere."""
    corners = [number for number in entities if file.bare[number].startswith(("VERTEX_POINT(", "POLY_LOOP("))]
    points = [file.bare[number] for number in file.closure(corners) or entities]
    pos = np.array(_TRIPLE.findall("".join(point for point in points if point.startswith(_POINTS))), np.float64)
    if not len(pos) or abs(pos).max() <= 4 * np.ptp(pos, axis=0).max():
        return np.zeros(3)
    return np.median(pos, axis=0)


def _copy(file: StepFile, entities: list[int], shift: np.ndarray, decimals: int | None, new: NewEntities) -> str:
    """Add a body's entities, and give its shape. It shares none, since another body may be shifted differently."""
    references = {number: f"#{new.next + index}" for index, number in enumerate(entities)}

    def rewritten(triple: re.Match[str], offset: np.ndarray | float) -> str:
        values = np.array(triple.groups(), np.float64) - offset
        return f"({reals(values if decimals is None else values.round(decimals))})"

    is_changed = decimals is not None or shift.any()
    for number in entities:
        entity = REFERENCE.sub(lambda match: references[int(match[1])], file.bare[number])
        if is_changed and entity.startswith(_POINTS):
            entity = _TRIPLE.sub(lambda triple: rewritten(triple, shift), entity)
        elif decimals is not None and entity.startswith("DIRECTION("):
            entity = _TRIPLE.sub(lambda triple: rewritten(triple, 0), entity)
        new.add(entity)
    item, context = (references[number] for number in entities[:2])
    return new.add(f"SHAPE_REPRESENTATION('',({item}),{context})")


def _convert(new: NewEntities) -> dict[str, list[Arrays]]:
    """The mesh of each face that could be cut, by the name of its product."""
    text = "\n".join([_HEADER, *new.lines, "ENDSEC;", "END-ISO-10303-21;\n"])
    with tempfile.TemporaryDirectory() as folder:
        result = Path(folder, "result.glb")
        command = [sys.executable, "-P", "-c", _CONVERT, str(result)]
        done = subprocess.run(command, input=text.encode("ascii", errors="replace"), capture_output=True)
        glb = result.read_bytes() if result.exists() else b""
    if fault := re.search(r"\* ERR (.*?) *\*{3}", done.stdout.decode(errors="replace")):
        raise damaged(fault[1])
    if done.returncode:
        cause = done.stderr.decode(errors="replace").strip().rpartition("\n")[2] or f"status {done.returncode}"
        raise Refused(f"cascadio could not cut it into triangles ({cause}). Export it as STL.")
    return primitives_by_name(glb) if glb else {}


def _welded(faces: list[Arrays]) -> Arrays:
    """Faces that share an edge have the very same points on it. At a pole, welding collapses triangles."""
    pos, face = concatenate(faces)
    pos, face = weld(pos[face].reshape(-1, 3))
    return pos, face[(face != np.roll(face, 1, axis=1)).all(1)]


def _fault(file: StepFile, body: Body, entities: list[int], meshed: int, pos: np.ndarray, face: np.ndarray) -> str:
    """What a body's mesh lacks, if anything. Open CASCADE may split a face, so a solid is also searched for holes."""
    kinds = [kind for number in entities for kind in file.kinds(number) if kind.endswith(("FACE", "SHELL", "SET"))]
    stated = sum(bool(re.fullmatch(FACE, kind)) for kind in kinds)
    if file.is_a(body.item, "GEOMETRIC_SET"):
        stated = sum(file.is_a(each, BOUNDED_SURFACE) for each in file.arguments(body.item, "GEOMETRIC_SET")[-1])
    if not len(face):
        return "could not mesh any face"
    is_solid = file.is_a(body.item, ".*BREP.*")
    gap = _open_share(pos, face) if is_solid else 0
    if meshed < stated and not (is_solid and kinds.count("CLOSED_SHELL") == 1 and gap <= _SLIVER):
        return f"could mesh only {meshed} of the {stated} faces"
    return "left a hole in the surface" if gap > _CRACK else ""


def _open_share(pos: np.ndarray, face: np.ndarray) -> float:
    """The area that the mesh's open rims enclose, as a share of its own."""
    start = face.ravel()
    end = np.roll(face, -1, axis=1).ravel()
    _, edge, uses = np.unique(np.minimum(start, end) * len(pos) + np.maximum(start, end), False, True, True)
    is_open = uses[edge] % 2 == 1
    start, end = start[is_open], end[is_open]
    _, rims = connected_components(coo_array((np.ones(len(start)), (start, end)), (len(pos), len(pos))), directed=False)

    anchors = np.zeros_like(pos)
    anchors[rims] = pos
    anchor = anchors[rims[start]]
    enclosed = np.zeros_like(pos)
    np.add.at(enclosed, rims[start], np.cross(pos[start] - anchor, pos[end] - anchor))
    own = np.cross(pos[face[:, 1]] - pos[face[:, 0]], pos[face[:, 2]] - pos[face[:, 0]])
    return np.linalg.norm(enclosed, axis=1).sum() / np.linalg.norm(own, axis=1).sum()
