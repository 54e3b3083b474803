"""Labels of a mesh's vertices, faces or edges: a text file with one on each line, or a property of a PLY file."""

import re
from collections.abc import Collection
from pathlib import Path
from typing import Literal, NamedTuple

import numpy as np

from .._files import decode, reading
from ._ply import parse_ply_properties
from ._polygons import content_lines

Element = Literal["vertex", "face", "edge"]

LABEL_SUFFIXES = (".txt", ".seg", ".eseg", ".labels", ".label", ".csv")
LABEL_PROPERTIES = ("label", "labels", "class", "segment", "seg", "part", "scalar_label", "scalar_classification")
_SEPARATOR = re.compile(r"\s*[,;]\s*|\s+")
_NUMBER = re.compile(r"[-+]?(?:\d+\.?\d*|\.\d+)(?:e[-+]?\d+)?|nan|[-+]?inf", re.IGNORECASE)


class Labels(NamedTuple):
    """A mesh's labels.

    Attributes:
        names: The distinct ones. Whole numbers are written plainly.
        numbers: Each label's place among those, or -1 for a negative number, which means that there is none.
        corners: For each kind of element that they could be of, the vertices ``[k, L]`` and each one's label ``[L]``.
    """

    names: list[str]
    numbers: np.ndarray
    corners: dict[Element, tuple[np.ndarray, np.ndarray]]


def read_labels(path: Path, mesh: Path, num_vertices: int, face: np.ndarray) -> Labels | None:
    """The labels in ``path`` for that mesh, whose triangles are ``face``. None for a PLY file that holds none."""
    with reading(path):
        content = path.read_bytes()
        kinds: list[Element] = ["edge"] if path.suffix.lower() == ".eseg" else ["vertex", "face"]
        if path.suffix.lower() == ".ply":
            ply = parse_ply_properties(content, LABEL_PROPERTIES)
            held: dict[Element, dict[str, np.ndarray]] = {"vertex": ply.of_vertices, "face": ply.of_faces}
            found = [(kind, held[kind][name]) for name in LABEL_PROPERTIES for kind in held if name in held[kind]]
            if not found:
                return None
            kinds = [found[0][0]]
            distinct, numbers = np.unique(found[0][1], return_inverse=True)
        else:
            distinct, numbers = np.unique(_entries(content), return_inverse=True)
        names = [_name(str(entry)) for entry in distinct]
        known = {name: number for number, name in enumerate(dict.fromkeys(filter(None, names)))}
        numbers = np.array([known.get(name, -1) for name in names])[numbers]
        return Labels(list(known), numbers, _match(kinds, len(numbers), mesh, num_vertices, face))


def edges_in_order(face: np.ndarray) -> np.ndarray:
    """The edges ``[2, E]`` in MeshCNN's order, which is that in which the faces first name them."""
    sides = np.sort(face[:, [0, 1, 1, 2, 2, 0]].reshape(-1, 2))
    first = np.unique(sides[:, 0] * (face.max(initial=0) + 1) + sides[:, 1], return_index=True)[1]
    return sides[np.sort(first)].T


def _entries(content: bytes) -> list[str]:
    lines = [line.strip(" \t,;\x1a") for line in decode(content).split("\n")]
    lines = [line for line in lines if line and not line.startswith("#")]
    if len(lines) == 1:
        lines = _SEPARATOR.split(lines[0])
    if not lines:
        raise ValueError("it holds no labels. Write one on each line.")
    distinct = set(lines)
    for line in distinct:
        fields = _SEPARATOR.split(line)
        if len(fields) > 1 and (_NUMBER.fullmatch(fields[0].strip('"')) or "," in line or "\t" in line):
            raise ValueError(f"the line {line[:40]!r} has several columns. Write one label on each line.")
    words = {line for line in distinct if not _NUMBER.fullmatch(line.strip('"'))}
    if words == {lines[0]} != distinct and lines.count(lines[0]) == 1:  # A heading, above numbers.
        lines = lines[1:]
    elif words and words != distinct - {line for line in distinct if line.strip('"').startswith("-")}:
        last = next(line for line in reversed(lines) if line in words)
        raise ValueError(f"it mixes numbers and words, such as {last[:40]!r}. Use one or the other.")
    return [line.strip('"') for line in lines]


def _name(entry: str) -> str:
    """It is empty where there is no label."""
    if not _NUMBER.fullmatch(entry):
        return entry
    if not float(entry).is_integer():
        raise ValueError(f"the label {entry[:40]} is not a whole number. Give each class a number or a name.")
    return "" if float(entry) < 0 else str(int(float(entry)))


def _match(
    kinds: Collection[Element], count: int, mesh: Path, num_vertices: int, face: np.ndarray
) -> dict[Element, tuple[np.ndarray, np.ndarray]]:
    elements: dict[Element, np.ndarray] = {"vertex": np.arange(num_vertices)[None], "face": face.T}
    if "edge" in kinds:
        elements["edge"] = edges_in_order(face)
    found = {kind: (elements[kind], np.arange(count)) for kind in kinds if elements[kind].shape[1] == count}
    if "face" in kinds and count < len(face):
        triangles = _polygon_sizes(mesh, count) - 2
        if len(triangles) == count and triangles.min() >= 0 and triangles.sum() == len(face):
            found["face"] = face.T, np.arange(count).repeat(triangles)
    if not found:
        plurals = {"vertex": "vertices", "face": "triangles", "edge": "edges"}
        sizes = " and ".join(f"{elements[kind].shape[1]} {plurals[kind]}" for kind in kinds)
        raise ValueError(f"it has {count} labels, and {mesh.name} has {sizes}. Give one label for each.")
    return found


def _polygon_sizes(mesh: Path, count: int) -> np.ndarray:
    """The corners of each of the file's own faces, if it has ``count`` of them."""
    sizes = []
    match mesh.suffix.lower():
        case ".ply":
            sizes = [len(row) for row in parse_ply_properties(mesh.read_bytes(), ()).polygons]
        case ".obj":
            sizes = [len(row) - 1 for row in map(str.split, content_lines(mesh.read_bytes())) if row[0] == "f"]
        case ".off":
            rows = map(str.split, content_lines(mesh.read_bytes())[-count:])
            sizes = [int(row[0]) for row in rows if row[0].isdecimal()]
    return np.array(sizes, int)
