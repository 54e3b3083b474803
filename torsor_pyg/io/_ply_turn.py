"""Turning a PLY file's points and normals. Where their type cannot hold them turned, it becomes ``double``."""

import re
from collections import defaultdict
from collections.abc import Iterator
from itertools import chain, islice

import numpy as np

from ._in_place import CannotTurn, Span, fits, number_edits, numbers, rows, splice, turn
from ._ply import NORMALS, ORDERS, TYPES, Element, Header, blocks, split_header
from ._polygons import content_lines

_DECLARATION = re.compile(rb"(?<=[\r\n])[ \t]*(?:element[ \t]+(\S+)|property[ \t]+(\S+)[ \t]+(\S+))")

# The places of a vector's three components among an element's properties.
_Vector = tuple[int, ...]
# By the names of an element and of a property: its type, and where the header says it.
_Declared = dict[tuple[str, str], tuple[np.dtype, Span]]


def turn_ply(content: bytes, rotation: np.ndarray) -> bytes:
    header, start = split_header(content)
    declared = _declared(content[:start])
    if ("vertex", "rot_0") in declared:
        raise CannotTurn("it holds Gaussian splats, whose shapes and colours would have to be turned too")
    turn_body = _turn_text if header.is_text else _turn_binary
    body, widened = turn_body(content[start:], header, declared, rotation)
    return splice(content[:start], [(span, b"double") for span in widened]) + body


def _declared(header: bytes) -> _Declared:
    declared = {}
    element = ""
    for match in _DECLARATION.finditer(header):
        opened, kind, name = (each.decode(errors="surrogateescape") for each in match.groups(b""))
        element = opened or element
        if kind in TYPES:
            declared[element, name] = np.dtype(TYPES[kind]), match.span(2)
    return declared


def _vectors(element: Element) -> list[_Vector]:
    """The vertices' points, and any element's normals."""
    places = {each.name.lower(): index for index, each in enumerate(element.properties) if each.length is None}
    known = [*NORMALS, "xyz"] if element.name == "vertex" else NORMALS
    return [tuple(places[name] for name in names) for names in known if element.rows and places.keys() >= set(names)]


def _too_narrow(element: Element, vector: _Vector, turned: np.ndarray, declared: _Declared) -> list[Span]:
    """Where the header gives the vector's types, if any of them cannot hold it. Any float holds a normal."""
    kinds, spans = zip(*(declared[element.name, element.properties[index].name] for index in vector), strict=True)
    is_normal = element.properties[vector[0]].name.lower() != "x"
    return [] if all((is_normal and kind.kind == "f") or fits(turned, kind) for kind in set(kinds)) else list(spans)


def _turn_text(body: bytes, header: Header, declared: _Declared, rotation: np.ndarray) -> tuple[bytes, list[Span]]:
    elements = [element for element in header.elements if element.properties]
    has_row_on_each_line = len(content_lines(body)) == sum(element.rows for element in elements)
    while not _vectors(elements[-1]):
        elements.pop()
    lines = rows(body)
    stream = chain.from_iterable(lines)

    edits: list[tuple[Span, bytes]] = []
    widened = []
    for element in elements:
        vectors = _vectors(element)
        triples = defaultdict(list)
        for _ in range(element.rows):
            row = _first_fields(body, iter(next(lines)) if has_row_on_each_line else stream, element)
            for vector in vectors:
                if max(vector) < len(row):  # Exporters declare normals that they do not write.
                    triples[vector].append([row[index] for index in vector])
        for vector, spans in triples.items():
            turned = turn(numbers(body, spans), rotation)
            edits += number_edits(spans, turned)
            widened += _too_narrow(element, vector, turned, declared)
    return splice(body, edits), widened


def _first_fields(body: bytes, fields: Iterator[Span], element: Element) -> list[Span]:
    """Take a row from the fields, and give each property's first."""
    row = []
    for each, (start, end) in zip(element.properties, fields, strict=False):
        row.append((start, end))
        if each.length is not None:
            list(islice(fields, max(int(float(body[start:end])), 0)))
    return row


def _turn_binary(body: bytes, header: Header, declared: _Declared, rotation: np.ndarray) -> tuple[bytes, list[Span]]:
    result = bytearray()
    widened = []
    offset = 0
    for element in header.elements:
        stored = list(blocks(body, offset, element.rows, element.properties))
        offset += sum(block.nbytes for block in stored)
        columns: dict[str, np.ndarray] = {}
        types: dict[str, str] = {}
        for vector in _vectors(element):
            names = [f"v{index}" for index in vector]
            turned = turn(np.column_stack([np.concatenate([b[name] for b in stored]) for name in names]), rotation)
            columns |= dict(zip(names, turned.T, strict=True))
            if spans := _too_narrow(element, vector, turned, declared):
                widened += spans
                types |= dict.fromkeys(names, f"{ORDERS[header.form]}f8")
        done = 0
        for block in stored:
            copy = block.astype([(name, types.get(name, block.dtype[name])) for name in block.dtype.names or ()])
            for name, column in columns.items():
                copy[name] = column[done : done + len(block)]
            done += len(block)
            result += copy.tobytes()
    return bytes(result + body[offset:]), widened
