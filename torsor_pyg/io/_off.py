"""The Object File Format, ModelNet's, as Geomview defines it."""

import re
import struct
from itertools import islice, repeat
from typing import NamedTuple

import numpy as np

from ._in_place import CannotTurn, fits_float32, rows, turn, turn_text
from ._polygons import Arrays, content_lines, table, triangulate

# ST, C and N announce extra vertex columns, 4 a homogeneous coordinate, and n a dimension before the counts.
_KEYWORD = r"(?:ST|[CN4])*OFF"
_BINARY = re.compile(rf"\s*(?:#[^\n]*\n\s*)*+({_KEYWORD})[ \t]+BINARY[^\n]*\n".encode(), re.IGNORECASE)


class _Header(NamedTuple):
    keyword: str
    dimension: int
    vertices: int
    faces: int
    edges: int = 0

    @property
    def homogeneous(self) -> bool:
        return "4" in self.keyword


def parse_off(content: bytes) -> Arrays:
    if binary := _BINARY.match(content):
        return _parse_binary(binary[1].decode(), content[binary.end() :])

    lines = content_lines(content)
    header, start = _text_header(lines)
    found = len(lines) - start
    stated = header.vertices + header.faces
    if found not in (stated, stated + header.edges):
        fault = "it is truncated" if found < stated else "it is longer than it says"
        raise ValueError(
            f"{fault}: the header counts {header.vertices} vertices and {header.faces} faces, but {found} lines "
            "follow. Export or copy it again."
        )
    middle = start + header.vertices
    pos = _positions(table(lines[start:middle], range(_coordinates(header)), np.float64, "vertex"), header)
    return pos, _faces(pos, lines[middle : middle + header.faces])


def turn_off(content: bytes, rotation: np.ndarray) -> bytes:
    if binary := _BINARY.match(content):
        return content[: binary.end()] + _turn_binary(binary[1].decode(), content[binary.end() :], rotation)
    header, start = _text_header(content_lines(content))
    columns = _vector_columns(header)
    vertices = islice(rows(content), start, start + header.vertices)
    return turn_text(content, (row[some] for row in vertices for some in columns if len(row) >= some.stop), rotation)


def _vector_columns(header: _Header) -> list[slice]:
    """Those of a vertex's point, and of its normal."""
    if header.dimension != 3:
        raise CannotTurn("its points have two dimensions")
    has_normals = "N" in header.keyword.removesuffix("nOFF").upper()
    return [slice(0, 3), slice(_coordinates(header), _coordinates(header) + 3)][: 1 + has_normals]


def _text_header(lines: list[str]) -> tuple[_Header, int]:
    """The header, and how many lines it takes."""
    first = lines[0] if lines else ""
    # The keyword is optional, and ModelNet runs the counts into it, as in "OFF3514 3546 0".
    match = re.fullmatch(rf"\s*({_KEYWORD}|(?=\d))(.*)", first, re.IGNORECASE)
    if not match:
        raise ValueError(f"it starts with {first[:20]!r}, not with OFF. Export it as a 3D OFF file.")
    keyword = match[1]
    has_dimension = keyword.endswith("nOFF")

    numbers = match[2].split()
    used = 1
    # The count of edges may be missing, or stand alone on a line.
    for line in lines[1:5]:
        missing = 3 + has_dimension - len(numbers)
        if missing <= 0 or (missing == 1 and len(line.split()) > 1):
            break
        numbers += line.split()
        used += 1
    # Qhull writes the dimension in place of the keyword.
    has_dimension = has_dimension or (not keyword and len(numbers) == 4)
    if len(numbers) - has_dimension not in (2, 3) or not all(number.isdecimal() for number in numbers):
        raise ValueError("its header lacks the numbers of vertices and faces. Export it again.")
    counts = list(map(int, numbers))
    dimension = counts.pop(0) if has_dimension else 3
    return _Header(keyword, dimension, *counts), used


def _coordinates(header: _Header) -> int:
    if header.dimension not in (2, 3):
        raise ValueError(f"its vertices have {header.dimension} dimensions. Export it as a 3D OFF file.")
    return header.dimension + header.homogeneous


def _positions(coordinates: np.ndarray, header: _Header) -> np.ndarray:
    if header.homogeneous:
        with np.errstate(all="ignore"):  # A point at infinity is refused later, by its number.
            coordinates = coordinates[:, :-1] / coordinates[:, -1:]
    return coordinates if header.dimension == 3 else np.pad(coordinates, [(0, 0), (0, 1)])


def _faces(pos: np.ndarray, lines: list[str]) -> np.ndarray:
    if all(map(str.startswith, lines, repeat("3 "))):
        return table(lines, range(1, 4), np.int64, "face")
    polygons = []
    for line in lines:
        count, *rest = line.split()
        if (
            not count.isdecimal()
            or len(rest) < int(count)
            or not all(re.fullmatch(r"-?\d+", i) for i in rest[: int(count)])
        ):
            raise ValueError(
                f"the face line {line[:40]!r} is cut short or is not whole numbers. Export the file again."
            )
        polygons.append([int(index) for index in rest[: int(count)]])
    return triangulate(pos, polygons)


def _parse_binary(keyword: str, body: bytes) -> Arrays:
    """Big-endian words of 32 bits. A face is its number of corners, those, its number of colour values, and those."""
    offset = 0

    def take(count: int, code: str) -> tuple:
        nonlocal offset
        if offset + 4 * count > len(body):
            raise ValueError("it is truncated: it holds less than its header counts. Export or copy it again.")
        offset += 4 * count
        return struct.unpack_from(f">{count}{code}", body, offset - 4 * count)

    dimension = take(1, "I")[0] if keyword.endswith("nOFF") else 3
    header = _Header(keyword, dimension, *take(3, "I"))
    coordinates = _coordinates(header)
    width = _binary_width(header)
    vertices = np.reshape(take(header.vertices * width, "f"), (-1, width))
    pos = _positions(vertices[:, :coordinates], header)

    polygons = []
    for _ in range(header.faces):
        polygons.append(take(take(1, "I")[0], "I"))
        take(take(1, "I")[0], "f")
    if body[offset:].strip():
        raise ValueError("it is longer than its header says. Export or copy it again.")
    return pos, triangulate(pos, polygons)


def _binary_width(header: _Header) -> int:
    keyword = header.keyword
    return _coordinates(header) + 3 * ("N" in keyword) + 4 * ("C" in keyword) + 2 * ("ST" in keyword)


def _turn_binary(keyword: str, body: bytes, rotation: np.ndarray) -> bytes:
    counts = struct.unpack_from(">4I" if keyword.endswith("nOFF") else ">3I", body)
    header = _Header(keyword, *(3, *counts)[-4:])
    result = bytearray(body)
    vertices = np.ndarray((header.vertices, _binary_width(header)), ">f4", result, 4 * len(counts))
    if not fits_float32(turn(vertices[:, _vector_columns(header)[0]], rotation), vertices[:, :3]):
        raise CannotTurn("binary OFF has only float32, which is too coarse so far from the origin")
    for columns in _vector_columns(header):
        vertices[:, columns] = turn(vertices[:, columns], rotation)
    return bytes(result)
