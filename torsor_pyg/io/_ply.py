"""The Polygon File Format, as text or binary.

trimesh's reader takes a truncated file for a smaller mesh, and cannot read binary polygons of mixed sizes.
"""

import re
from typing import Any, NamedTuple

import numpy as np

from ._polygons import Arrays, content_lines, triangulate

_TYPES = {"char": "i1", "uchar": "u1", "short": "i2", "ushort": "u2", "int": "i4", "uint": "u4", "float": "f4"}
_TYPES |= {"double": "f8"} | {np.dtype(code).name: code for code in (*_TYPES.values(), "f8", "i8", "u8")}
_ORDERS = {"ascii": "=", "binary_little_endian": "<", "binary_big_endian": ">"}
_TRUNCATED = "it is truncated: it holds less than its header counts. Export or copy it again."


class _Property(NamedTuple):
    name: str
    dtype: np.dtype
    length: np.dtype | None  # The type of a list's length.


def parse_ply(content: bytes) -> Arrays:
    end = re.search(rb"(?<=[\r\n])[ \t]*end_header[ \t]*(?:\r\n|\r|\n|\Z)", content)
    lines = content_lines(content[: end.start()]) if end else []
    if not end or not lines or lines[0].strip().lower() != "ply":
        raise ValueError("it has no whole PLY header, from 'ply' to 'end_header'. Export or copy it again.")
    text, elements = _header(lines[1:])
    body = content[end.end() :]
    if text:  # Text becomes binary in which everything is a double, so one reader serves both.
        try:
            body = np.array(" ".join(content_lines(body)).split(), np.float64).tobytes()
        except ValueError as error:
            raise ValueError(f"its body is not all numbers ({error}). Export it again.") from None

    columns, offset = {}, 0
    for name, count, properties in elements:
        columns[name], offset = _element(body, offset, count, properties)
    if body[offset:] if text else body[offset:].strip():
        raise ValueError("it is longer than its header says. Export or copy it again.")

    vertex, face = columns.get("vertex", {}), columns.get("face", {})
    polygons: Any = face.get("vertex_indices", face.get("vertex_index", None if face else []))
    if polygons is None or any(np.ndim(row) != 1 for row in polygons[:1]) or "tristrips" in columns:
        raise ValueError("its faces are not lists of vertex_indices. Export it again, with plain polygons.")
    if any(not isinstance(vertex.get(axis), np.ndarray) or vertex[axis].ndim != 1 for axis in "xyz"):
        raise ValueError("it has no vertices with x, y and z. Export it again.")
    triangles = getattr(polygons, "shape", ())[1:] == (3,)
    corners = np.concatenate([np.zeros(0), *([polygons.ravel()] if triangles else polygons)])
    if not (abs(corners) < 2**53).all() or (corners % 1).any():
        raise ValueError("a face index is not a whole number in range. Export it again.")
    pos = np.column_stack([vertex[axis] for axis in "xyz"]).astype(np.float64)
    return pos, polygons.astype(np.int64) if triangles else triangulate(polygons)


def _header(lines: list[str]) -> tuple[bool, list[tuple[str, int, list[_Property]]]]:
    elements: list[tuple[str, int, list[_Property]]] = []
    form = ""

    def dtype(name: str) -> np.dtype:
        return np.dtype("f8" if form == "ascii" else _ORDERS[form] + _TYPES[name])

    for line in lines:
        match line.split():
            case ["format", name, _] if name in _ORDERS:
                form = name
            case ["element", name, count] if form and count.isdecimal():
                elements.append((name, int(count), []))
            case ["property", kind, name] if elements and kind in _TYPES:
                elements[-1][2].append(_Property(name, dtype(kind), None))
            case ["property", "list", length, kind, name] if elements and {length, kind} <= _TYPES.keys():
                elements[-1][2].append(_Property(name, dtype(kind), dtype(length)))
            case [keyword, *_] if keyword not in ("comment", "obj_info"):
                raise ValueError(f"the header line {line[:40]!r} is not valid PLY. Export it again.")
    return form == "ascii", elements


def _element(body: bytes, offset: int, count: int, properties: list[_Property]) -> tuple[dict[str, np.ndarray], int]:
    """Each property's column, and where the element ends."""
    if not count or not properties:
        return {}, offset
    if count > len(body) - offset:
        raise ValueError(_TRUNCATED)

    # Rows are nearly always as long as the first, and then the element is one array.
    layout = _row_layout(body, offset, properties)
    if offset + count * layout.itemsize <= len(body):
        rows = np.frombuffer(body, layout, count, offset)
        if all((rows[f"n{i}"] == rows[f"n{i}"][0]).all() for i, p in enumerate(properties) if p.length is not None):
            return {p.name: rows[f"v{i}"] for i, p in enumerate(properties)}, offset + rows.nbytes

    columns = [np.empty(count, np.float64 if p.length is None else object) for p in properties]
    for index in range(count):
        row = np.frombuffer(body, _row_layout(body, offset, properties), 1, offset)
        offset += row.nbytes
        for i, column in enumerate(columns):
            column[index] = row[f"v{i}"][0]
    return {p.name: column for p, column in zip(properties, columns, strict=True)}, offset


def _row_layout(body: bytes, offset: int, properties: list[_Property]) -> np.dtype:
    fields: list[tuple[str, np.dtype, tuple[int, ...]]] = []
    for i, (_, dtype, length) in enumerate(properties):
        size = 1
        if length is not None:
            if offset + length.itemsize > len(body):
                raise ValueError(_TRUNCATED)
            claimed = float(np.frombuffer(body, length, 1, offset)[0])
            if not (0 <= claimed <= len(body) and claimed.is_integer()):
                raise ValueError(f"a list claims {claimed:g} entries. Export or copy it again.")
            fields.append((f"n{i}", length, ()))
            offset, size = offset + length.itemsize, int(claimed)
        fields.append((f"v{i}", dtype, () if length is None else (size,)))
        offset += size * dtype.itemsize
    if offset > len(body):
        raise ValueError(_TRUNCATED)
    return np.dtype(fields)
