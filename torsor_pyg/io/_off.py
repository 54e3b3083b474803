"""The Object File Format, ModelNet's."""

import re

import numpy as np

from ._polygons import Arrays, content_lines, table, triangulate


def parse_off(content: bytes) -> Arrays:
    lines = content_lines(content)
    # ModelNet runs the counts into the keyword, as in "OFF3514 3546 0". The prefixes announce extra vertex columns.
    header = re.fullmatch(r"\s*(?:ST)?C?N?OFF(.*)", lines[0] if lines else "", re.IGNORECASE)
    if not header:
        raise ValueError(f"it starts with {''.join(lines[:1])[:20]!r}, not with OFF. Export it as a 3D OFF file.")
    start = 1 if header[1].strip() else 2
    counts = re.fullmatch(r"\s*(\d+)\s+(\d+)(?:\s+(\d+))?\s*", header[1] if start == 1 else "".join(lines[1:2]))
    if not counts:
        raise ValueError("its header lacks the numbers of vertices and faces. Export it again, as text.")

    vertices, faces, edges = (int(count or 0) for count in counts.groups())
    found, middle = len(lines) - start, start + vertices
    if found not in (vertices + faces, vertices + faces + edges):
        fault = "it is truncated" if found < vertices + faces else "it is longer than it says"
        raise ValueError(
            f"{fault}: the header counts {vertices} vertices and {faces} faces, but {found} lines follow. Export or "
            "copy it again."
        )
    return table(lines[start:middle], range(3), np.float64, "vertex"), _faces(lines[middle : middle + faces])


def _faces(lines: list[str]) -> np.ndarray:
    if all(line.startswith("3 ") for line in lines):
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
    return triangulate(polygons)
