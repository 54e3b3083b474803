"""Wavefront OBJ. General readers split vertices at texture seams and by material, which tears the surface."""

import re

import numpy as np

from ._in_place import FIELD, turn_text
from ._polygons import Arrays, content_lines, table, triangulate

_VECTOR = re.compile(rb"(?:\A(?:\xef\xbb\xbf)?|[\r\n])[ \t]*vn?" + 3 * (rb"(?:[ \t]|\\\r?\n)++(%b)" % FIELD))


def parse_obj(content: bytes) -> Arrays:
    vertices: list[str] = []
    polygons = []
    for line in content_lines(
        re.sub(rb"(?m)^([ \t]*[vf][ \t][^#\r\n]*)\\\r?\n(?:[^#\r\n]*\\\r?\n)*", _unwrap, content)
    ):
        keyword, *fields = line.split()
        if keyword == "v":
            vertices.append(line)
        elif keyword == "f":
            indices = [field.partition("/")[0] for field in fields]
            if len(indices) < 3 or not all(re.fullmatch(r"-?0*[1-9]\d*", index) for index in indices):
                raise ValueError(
                    f"the face {line[:40]!r} needs three or more vertices, counted from 1. Export it again."
                )
            # Negative numbers count back from the latest vertex.
            polygons.append([i - 1 if i > 0 else len(vertices) + i for i in map(int, indices)])
    pos = table(vertices, range(1, 4), np.float64, "vertex")
    return pos, triangulate(pos, polygons)


def turn_obj(content: bytes, rotation: np.ndarray) -> bytes:
    return turn_text(content, (match.regs[1:] for match in _VECTOR.finditer(content)), rotation)


def _unwrap(match: re.Match[bytes]) -> bytes:
    """Join lines that a backslash continues."""
    return re.sub(rb"\\\r?\n", b" ", match[0])
