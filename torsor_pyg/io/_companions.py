"""The other files that a mesh file names: buffers, an assembly's parts, materials and textures."""

import os
import re
from collections.abc import Sequence
from contextlib import suppress
from pathlib import Path
from typing import NamedTuple

from .._files import reading
from ._glb_file import GLTF_SUFFIXES, external_uris, read_json, uri_spellings
from ._locate import NotFound, home_of, locate, or_beside
from ._step import part_names
from ._step_assembly import STEP_SUFFIXES

_LINE = rb"(?i)(?:\A(?:\xef\xbb\xbf)?|[\r\n])[ \t]*(?:%b)[ \t]+([^\r\n]*[^\s])"
_MATERIALS = re.compile(_LINE % rb"mtllib")
_MAPS = re.compile(_LINE % rb"map_\w+|bump|disp|decal|refl|norm")
_TEXTURES = re.compile(_LINE % rb"comment[ \t]+TextureFile")
_MAP_OPTIONS = re.compile(
    r"(?:-(?:mm|o|s|t)(?:\s+[-+]?[\d.][-+\d.e]*(?=\s)){1,3}\s+"
    r"|-(?:blendu|blendv|bm|boost|cc|clamp|colorspace|imfchan|texres|type)\s+\S+\s+)*",
    re.IGNORECASE,
)


class Companions(NamedTuple):
    """The files that one file names, directly or through others.

    Attributes:
        found: Those that are there, by their ways from `home_of` the file.
        faults: For each other one, its name and what is wrong.
    """

    found: list[Path]
    faults: list[str]


def geometry_files(path: Path) -> list[Path]:
    """The other files that `read_mesh` reads for this one. Whatever hashes a mesh must hash them too.

    A file that cannot be read has none, since reading it gives the error.
    """
    if path.suffix.lower() in (*GLTF_SUFFIXES, *STEP_SUFFIXES):
        with suppress(ValueError, OSError):
            return companions(path, geometry_only=True).found
    return []


def companions(path: Path, folders: Sequence[Path] = (), *, geometry_only: bool = False) -> Companions:
    """Only files at or below this one's own folder, or one of the ``folders``, are found."""
    home = home_of(path)
    bounds = [home] if path.suffix.lower() in STEP_SUFFIXES else [home, *folders]  # As its reader has them.
    found: list[Path] = []
    faults = []
    seen = {os.path.realpath(path)}
    waiting = [(path, home, path.suffix.lower())]
    for file, folder, kind in waiting:
        for spellings in _names(file, kind, geometry_only):
            try:
                other = locate(spellings, folder, bounds)
            except NotFound as fault:
                faults.append(f"{spellings[0]!r} {fault}")
                continue
            found.append(other)
            if kind in (".obj", *STEP_SUFFIXES) and (real := os.path.realpath(other)) not in seen:
                seen.add(real)
                waiting.append((other, other.parent, ".mtl" if kind == ".obj" else kind))
    return Companions(list(dict.fromkeys(found)), list(dict.fromkeys(faults)))


def _names(path: Path, kind: str, geometry_only: bool) -> list[list[str]]:
    """The spellings of each name in a file of that kind."""
    if kind == ".mtl":
        return [or_beside(map_name(line)) for line in _lines(_MAPS, path.read_bytes())]
    with reading(path):
        if kind in GLTF_SUFFIXES:
            return list(map(uri_spellings, external_uris(read_json(path), geometry_only)))
        if kind in STEP_SUFFIXES:
            return list(map(or_beside, part_names(path.read_bytes())))
        if kind == ".ply":
            return list(map(or_beside, _lines(_TEXTURES, path.read_bytes().partition(b"end_header")[0])))
        if kind == ".obj":
            return [or_beside(name) for line in _lines(_MATERIALS, path.read_bytes()) for name in library_names(line)]
    return []


def _lines(pattern: re.Pattern[bytes], content: bytes) -> list[str]:
    """What follows a keyword, without a comment. A name keeps its bytes, whatever their encoding."""
    lines = [line.decode(errors="surrogateescape") for line in pattern.findall(content)]
    return [re.sub(r"\s+#\s.*", "", line) for line in lines]


def map_name(line: str) -> str:
    """The file that a material's map names, after its options."""
    return _MAP_OPTIONS.sub("", line, count=1).strip('"')


def library_names(line: str) -> list[str]:
    """Spaces part the names in a ``mtllib`` line, but exporters also write names that have some."""
    return [name.strip('"') for name in re.split(r'(?i)(?:(?<=\.mtl)|(?<=\.mtl"))\s+', line)]
