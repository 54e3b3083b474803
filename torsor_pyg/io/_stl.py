"""STL, as text or binary.

trimesh's reader takes a truncated text file for a smaller mesh, and refuses a padded binary one.
"""

import re

import numpy as np

from .._files import decode
from ._in_place import CannotTurn, fits_float32, turn, turn_text
from ._polygons import Arrays, weld

_HEADER_BYTES = 84
_FACET = np.dtype([("normal", "<f4", 3), ("corners", "<f4", (3, 3)), ("attribute", "<u2")])
_FILLER = b"\0\x1a\xff \t\r\n"

# A name is free text. It ends with its line, unless the whole file is one line.
_BOUNDARY = re.compile(r"(end[ \t_]*solid|solid).*?(?=facet\s+normal\s+[-+.\d]|\n|\Z)")
_TRIANGLE = re.compile(r"\s++".join([r"vertex\s++(\S++)\s++(\S++)\s++(\S++)"] * 3) + r"(?!\s++vertex)")
_VECTOR = re.compile(rb"(?is)solid[^\r\n]*?(?=facet\s+normal|[\r\n]|\Z)|(?:normal|vertex)" + 3 * rb"\s++([-+.\d]\S*+)")
_TEXT_FACET = "facet normal %r %r %r\n outer loop\n" + 3 * "  vertex %r %r %r\n" + " endloop\nendfacet\n"


def parse_stl(content: bytes) -> Arrays:
    corners = _text_corners(content) if _is_text(content) else _binary_corners(content, *_sizes(content))
    if not len(corners):
        raise ValueError("it has no faces. Export it again.")
    return weld(corners)


def turn_stl(content: bytes, rotation: np.ndarray) -> bytes:
    """A binary file becomes text if float32 would blur it, as happens far from the origin."""
    if _is_text(content):
        return turn_text(content, (match.regs[1:] for match in _VECTOR.finditer(content) if match[1]), rotation)
    result = bytearray(content)
    facets = np.frombuffer(result, _FACET, _sizes(content)[0], _HEADER_BYTES)
    normals = turn(facets["normal"], rotation)
    corners = turn(facets["corners"], rotation)
    if fits_float32(corners.reshape(-1, 3), facets["corners"].reshape(-1, 3)):
        facets["normal"] = normals
        facets["corners"] = corners
        return bytes(result)
    if facets["attribute"].any():
        raise CannotTurn("float32 is too coarse so far from the origin, and only binary STL has attribute bytes")
    name = re.sub(r"\Asolid|[^ -~].*", "", content[:80].decode("latin-1"), flags=re.DOTALL).strip()
    rows = np.column_stack([normals, corners.reshape(-1, 9)]).tolist()
    return "".join([f"solid {name}\n", *(_TEXT_FACET % tuple(row) for row in rows), f"endsolid {name}\n"]).encode()


def _sizes(content: bytes) -> tuple[int, int]:
    """If it is binary, its number of facets, and that of the bytes after them."""
    count = int.from_bytes(content[80:_HEADER_BYTES], "little")
    return count, len(content) - _HEADER_BYTES - count * _FACET.itemsize


def _is_text(content: bytes) -> bool:
    """The word "solid" tells nothing: many binary files start with it too."""
    _, extra = _sizes(content)
    return bool(extra and re.search(rb"(?i)\svertex\s+[-+.\dn]|\A(?:\xff\xfes\0|\xfe\xff\0s)", content))


def _binary_corners(content: bytes, count: int, extra: int) -> np.ndarray:
    if extra < 0:
        raise ValueError("it is truncated, has no faces, or is not STL. Export or copy it again.")
    # Padding or a line of text may follow the facets. Anything else as long as a facet may be facets left uncounted.
    trailer = content[len(content) - extra :].strip(_FILLER)
    if extra >= _FACET.itemsize and re.search(rb"[^ -~\s]", trailer):
        raise ValueError(f"it is longer than it says: {extra} bytes follow its {count} faces. Export it again.")
    if extra and content.count(b"\n") == content.count(b"\r\n") == extra:
        raise ValueError("it is binary, but its line ends were converted as if it were text. Copy it again, as binary.")
    return np.frombuffer(content, _FACET, count, _HEADER_BYTES)["corners"].reshape(-1, 3).astype(np.float64)


def _text_corners(content: bytes) -> np.ndarray:
    if content[:5].lower() == b"solid":  # Some programs fill the name's field with zero bytes.
        content = content.replace(b"\0", b" ")
    *parts, tail = _BOUNDARY.split(decode(content.rstrip(_FILLER)).lower())
    bodies = parts[0::2]
    boundaries = parts[1::2]

    unclosed = any(after == "solid" and "vertex" in body for body, after in zip(bodies, boundaries, strict=True))
    reopened = re.search(r"facet|vertex|\A\s*(?:s|so|sol|soli)\Z", tail)
    if not boundaries or boundaries[-1] == "solid" or unclosed or reopened:
        raise ValueError("it is truncated: a solid has no endsolid. Export or copy it again.")

    facets = "\n".join(bodies)
    triangles = _TRIANGLE.findall(facets)
    if 3 * len(triangles) != facets.count("vertex"):
        raise ValueError("a facet is truncated, or is not three vertices of three numbers. Export it again.")
    try:
        return np.array(triangles, np.float64).reshape(-1, 3)
    except ValueError as error:
        raise ValueError(f"a vertex is not numbers ({error}). Export it again.") from None
