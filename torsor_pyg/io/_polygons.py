"""What the text formats share: rows of numbers, and polygons."""

import re
from collections.abc import Sequence

import numpy as np

from ._files import decode

# Vertices [N, 3] in float64, and triangles [F, 3] in int64.
Arrays = tuple[np.ndarray, np.ndarray]


def content_lines(content: bytes) -> list[str]:
    """The lines that hold more than a comment. Only comments and names have text, so its encoding does not matter."""
    return list(filter(str.strip, re.sub(r"#.*", "", decode(content)).split("\n")))


def table(lines: Sequence[str], columns: range, dtype: type, what: str) -> np.ndarray:
    """Those columns of each line. Others, such as colours, are ignored."""
    if not lines:
        return np.zeros((0, len(columns)), dtype)
    try:
        return np.loadtxt(lines, dtype, comments=None, usecols=columns, ndmin=2)
    except ValueError as error:
        raise ValueError(f"a {what} line is cut short or is not numbers ({error}). Export the file again.") from None


def triangulate(polygons: Sequence[Sequence[int]]) -> np.ndarray:
    """A fan of triangles from each polygon's first corner. Points and lines have none."""
    fans = [(corners[0], corners[i], corners[i + 1]) for corners in polygons for i in range(1, len(corners) - 1)]
    try:
        return np.array(fans, np.int64).reshape(-1, 3)
    except OverflowError:
        raise ValueError("a face index is out of range. Export the file again.") from None
