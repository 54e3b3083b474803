"""The Polygon File Format, as text or binary.

trimesh's reader takes a truncated file for a smaller mesh, and cannot read binary polygons of mixed sizes.
"""

import re
from collections.abc import Collection, Iterator
from contextlib import suppress
from typing import Any, NamedTuple

import numpy as np

from ._polygons import Arrays, content_lines, table, triangulate

NORMALS = ("nx", "ny", "nz"), ("normal_x", "normal_y", "normal_z")
TYPES = {"char": "i1", "uchar": "u1", "short": "i2", "ushort": "u2", "int": "i4", "uint": "u4", "float": "f4"}
TYPES |= {"double": "f8"} | {np.dtype(code).name: code for code in (*TYPES.values(), "f8", "i8", "u8")}
ORDERS = {"ascii": "=", "binary_little_endian": "<", "binary_big_endian": ">"}
_KEYWORDS = ("format", "element", "property")
_GEOMETRY = {"vertex": ("x", "y", "z"), "face": ("vertex_indices", "vertex_index")}
_PADDING = b" \t\r\n\v\f"
_TRUNCATED = "it is truncated: it holds less than its header counts. Export or copy it again."

# An element's values, by the name of the property.
_Columns = dict[str, np.ndarray]


class _Property(NamedTuple):
    name: str
    dtype: np.dtype
    length: np.dtype | None  # The type of a list's length.


class Element(NamedTuple):
    name: str
    rows: int
    properties: list[_Property]


class Header(NamedTuple):
    form: str
    elements: list[Element]

    @property
    def is_text(self) -> bool:
        return self.form == "ascii"


class Ply(NamedTuple):
    """A file's geometry, and the other properties that were asked for and found, by name.

    Attributes:
        of_vertices: A value for each vertex.
        of_faces: One for each polygon.
        lists: A list for each polygon.
    """

    pos: np.ndarray
    face: np.ndarray
    of_vertices: _Columns
    of_faces: _Columns
    polygons: Any
    lists: _Columns


def parse_ply(content: bytes) -> Arrays:
    return parse_ply_properties(content, ())[:2]


def parse_ply_properties(content: bytes, names: Collection[str]) -> Ply:
    """``names`` are in lower case, and match in any."""
    header, start = split_header(content)
    if any(element.name == "tristrips" for element in header.elements):
        raise ValueError("its faces are tristrips. Export it again, with plain polygons.")
    body = content[start:]
    columns = (
        _text_columns(body, header.elements, names) if header.is_text else _columns(body, header.elements, _PADDING)
    )

    vertex = columns.get("vertex", {})
    if any(not isinstance(vertex.get(axis), np.ndarray) or vertex[axis].ndim != 1 for axis in "xyz"):
        raise ValueError("it has no vertices with x, y and z. Export it again.")
    pos = np.column_stack([vertex[axis] for axis in "xyz"]).astype(np.float64)
    face = columns.get("face", {})
    polygons: Any = face.get("vertex_indices", face.get("vertex_index", None if face else []))
    of_faces = _numbers(face, names)
    lists = {name: face[name] for name in face if name in names and name not in of_faces}
    return Ply(pos, _faces(pos, polygons), _numbers(vertex, names), of_faces, polygons, lists)


def split_header(content: bytes) -> tuple[Header, int]:
    """The header, and where the body starts."""
    end = re.search(rb"(?<=[\r\n])[ \t]*end_header[ \t]*(?:\r\n|\r|\n|\Z)", content)
    lines = content_lines(content[: end.start()].replace(b"\0", b" ")) if end else []
    if not end or not any(line.strip().lower() == "ply" for line in lines):
        raise ValueError("it has no whole PLY header, from 'ply' to 'end_header'. Export or copy it again.")
    return _header(lines), end.end()


def _numbers(columns: _Columns, names: Collection[str]) -> _Columns:
    chosen = {name.lower(): values for name, values in columns.items() if name.lower() in names}
    return {
        name: values.astype(np.float64)
        for name, values in chosen.items()
        if values.dtype != object and values.ndim == 1
    }


def _faces(pos: np.ndarray, polygons: Any) -> np.ndarray:
    if polygons is None or any(np.ndim(row) != 1 for row in polygons[:1]):
        raise ValueError("its faces are not lists of vertex_indices. Export it again, with plain polygons.")
    shape = getattr(polygons, "shape", ())
    corners = np.concatenate([np.zeros(0), *([polygons.ravel()] if len(shape) == 2 else polygons)])
    if not (abs(corners) < 2**53).all() or (corners % 1).any():
        raise ValueError("a face index is not a whole number in range. Export it again.")
    return polygons.astype(np.int64) if shape[1:] == (3,) else triangulate(pos, polygons)


def _header(lines: list[str]) -> Header:
    elements: list[Element] = []
    form = ""

    def dtype(name: str) -> np.dtype:
        return np.dtype("f8" if form == "ascii" else ORDERS[form] + TYPES[name])

    for line in lines:
        match line.split():
            case ["format", name, _] if name in ORDERS:
                form = name
            case ["element", name, count] if form and count.isdecimal():
                elements.append(Element(name, int(count), []))
            case ["property", kind, name] if elements and kind in TYPES:
                elements[-1].properties.append(_Property(name, dtype(kind), None))
            case ["property", "list", length, kind, name] if elements and {length, kind} <= TYPES.keys():
                elements[-1].properties.append(_Property(name, dtype(kind), dtype(length)))
            case ["comment" | "obj_info", *_]:
                pass
            # Any other line is a program's banner, unless it looks like a declaration that went wrong.
            case [keyword, *rest] if keyword in _KEYWORDS or (rest and rest[0] in (*TYPES, "list")):
                raise ValueError(f"the header line {line[:40]!r} is not valid PLY. Export it again.")
    return Header(form, elements)


def _text_columns(body: bytes, elements: list[Element], names: Collection[str]) -> dict[str, _Columns]:
    """Text becomes binary in which everything is a double, so that one reader serves both."""
    lines = content_lines(body)
    elements = [element for element in elements if element.properties]
    if len(lines) != sum(element.rows for element in elements):
        # Line ends do not mark the rows, so only the header's columns can.
        return _columns(_doubles(" ".join(lines).split()), elements)

    columns = {}
    start = 0
    for element in elements:
        rows = lines[start : start + element.rows]
        start += element.rows
        if element.name in _GEOMETRY and rows:
            may_be_cut = start == len(lines) and not body[-1:].isspace()
            columns[element.name] = _leading(rows, element, _GEOMETRY[element.name], may_be_cut)
            if others := [p.name for p in element.properties if p.name.lower() in names]:
                with suppress(ValueError):  # They are declared, but not there.
                    columns[element.name] |= _leading(rows, element, others, may_be_cut)
    return columns


def _leading(lines: list[str], element: Element, names: Collection[str], may_be_cut: bool) -> _Columns:
    """An element's columns up to the last of those names. Exporters often declare the later ones wrongly."""
    wanted = [i for i, p in enumerate(element.properties) if p.name in names]
    properties = element.properties[: max(wanted, default=0) + 1]
    if may_be_cut:  # Then the last row may have fewer columns than the header only if the row before it does too.
        spare = [len(row) - _row_width(row, properties) for row in map(str.split, lines[-2:])]
        declared = len(element.properties) - len(properties)
        if spare[-1] < min([declared, *spare[:-1]]):
            raise ValueError(_TRUNCATED)

    if all(p.length is None for p in properties):
        body = table(lines, range(len(properties)), np.float64, element.name).tobytes()
    elif len(properties) == 1 and all(line.startswith("3 ") for line in lines):
        body = table(lines, range(4), np.float64, element.name).tobytes()
    else:
        body = _doubles([field for row in map(str.split, lines) for field in row[: _row_width(row, properties)]])
    return _element(body, 0, len(lines), properties)[0]


def _row_width(row: list[str], properties: list[_Property]) -> int:
    """How many of a row's fields those properties take."""
    width = 0
    for _, _, length in properties:
        if length is not None and width < len(row):
            if not (claimed := row[width].partition(".")[0]).isdecimal():
                raise ValueError(f"a list claims {row[width][:20]!r} entries. Export or copy it again.")
            width += int(claimed)
        width += 1
    if width > len(row):
        raise ValueError(f"it is truncated: the row {' '.join(row)[:40]!r} is cut short. Export or copy it again.")
    return width


def _doubles(fields: list[str]) -> bytes:
    try:
        return np.array(fields, np.float64).tobytes()
    except ValueError as error:
        raise ValueError(f"its body is not all numbers ({error}). Export it again.") from None


def _columns(body: bytes, elements: list[Element], padding: bytes = b"") -> dict[str, _Columns]:
    columns = {}
    offset = 0
    for name, rows, properties in elements:
        columns[name], offset = _element(body, offset, rows, properties)
    if body[offset:].strip(padding):
        raise ValueError("it is longer than its header says. Export or copy it again.")
    return columns


def _element(body: bytes, offset: int, count: int, properties: list[_Property]) -> tuple[_Columns, int]:
    """Each property's column, and where the element ends."""
    columns: list[np.ndarray] = []
    for index, rows in enumerate(blocks(body, offset, count, properties)):
        offset += rows.nbytes
        if len(rows) == count:
            return {p.name: rows[f"v{i}"] for i, p in enumerate(properties)}, offset
        columns = columns or [np.empty(count, np.float64 if p.length is None else object) for p in properties]
        for i, column in enumerate(columns):
            column[index] = rows[f"v{i}"][0]
    return {p.name: column for p, column in zip(properties, columns, strict=False)}, offset


def blocks(body: bytes, offset: int, count: int, properties: list[_Property]) -> Iterator[np.ndarray]:
    """An element's rows, all at once or one by one. Property i is the field ``vi``, and its length ``ni``."""
    if not count or not properties:
        return
    if count > len(body) - offset:
        raise ValueError(_TRUNCATED)

    # Rows are nearly always as long as the first, and then the element is one array.
    layout = _row_layout(body, offset, properties)
    if offset + count * layout.itemsize <= len(body):
        rows = np.frombuffer(body, layout, count, offset)
        if all((rows[f"n{i}"] == rows[f"n{i}"][0]).all() for i, p in enumerate(properties) if p.length is not None):
            yield rows
            return

    for _ in range(count):
        row = np.frombuffer(body, _row_layout(body, offset, properties), 1, offset)
        offset += row.nbytes
        yield row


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
