"""What a mesh file lays on its surface: materials, textures, colours and texture coordinates."""

import io
import json
import re
from collections import defaultdict
from collections.abc import Sequence
from contextlib import suppress
from functools import cache
from itertools import accumulate
from pathlib import Path
from typing import Any, NamedTuple

import numpy as np
import xxhash
from PIL import Image

from .._files import decode, reading
from ._companions import library_names, map_name
from ._glb import placed_parts
from ._glb_file import GLTF_SUFFIXES, GlbFile, understanding, uri_spellings
from ._locate import NotFound, home_of, locate, or_beside
from ._ply import parse_ply_properties
from ._polygons import content_lines, table, triangulate

_MAP = re.compile(r"map_\w+|bump|disp|decal|refl|norm")
_PLY_COLOURS = [["red", "green", "blue"], ["diffuse_red", "diffuse_green", "diffuse_blue"]]
_PLY_UVS = [["s", "t"], ["u", "v"], ["texture_u", "texture_v"], ["texture_s", "texture_t"]]
_GLTF_DEFAULTS = {
    "alphaCutoff": 0.5,
    "alphaMode": "OPAQUE",
    "baseColorFactor": [1, 1, 1, 1],
    "doubleSided": False,
    "emissiveFactor": [0, 0, 0],
    "metallicFactor": 1,
    "roughnessFactor": 1,
    "scale": 1,
    "strength": 1,
    "texCoord": 0,
    "wrapS": 10497,
    "wrapT": 10497,
}


class Patch(NamedTuple):
    """Triangles, or points, with one material.

    Attributes:
        material: Its content as text, without names. It is empty where there is none.
        colours: Red, green, blue and opacity at each vertex, from 0 to 1.
        uvs: At each vertex, with v upwards. Each further set adds two columns.
    """

    pos: np.ndarray
    face: np.ndarray
    material: str
    colours: np.ndarray | None
    uvs: np.ndarray | None


class Paint:
    """Reads a file's patches. What it names is looked for in its own folder and in ``folders``, or below.

    Attributes:
        patches: There are none in a format whose paint is not read.
        faults: What it names that could not be read.
    """

    def __init__(self, path: Path, folders: Sequence[Path] = ()) -> None:
        self.faults: list[str] = []
        self._home = home_of(path)
        self._bounds = [self._home, *folders]
        self._picture = cache(self._read_picture)
        readers = {".obj": self._obj, ".ply": self._ply} | dict.fromkeys(GLTF_SUFFIXES, self._gltf)
        with reading(path):
            read = readers.get(path.suffix.lower())
            self.patches = read(path.read_bytes()) if read else []

    def _find(self, spellings: Sequence[str], folder: Path) -> Path | None:
        try:
            return locate(spellings, folder, self._bounds)
        except NotFound as fault:
            self.faults.append(f"{spellings[0]!r} {fault}")
            return None

    def _read_picture(self, folder: Path, *spellings: str) -> str:
        path = self._find(spellings, folder)
        return _pixels(path.read_bytes()) if path else ""

    def _obj(self, content: bytes) -> list[Patch]:
        lines: dict[str, list[str]] = defaultdict(list)
        polygons = defaultdict(list)
        name = ""
        for line in content_lines(re.sub(rb"\\\r?\n", b" ", content)):
            keyword, *fields = line.split()
            if keyword == "f":
                counts = len(lines["v"]), len(lines["vt"])
                polygons[name].append([_obj_corner(field, *counts) for field in fields])
            elif keyword == "usemtl":
                name = " ".join(fields)
            elif keyword in ("v", "vt", "mtllib"):
                lines[keyword].append(line.strip()[len(keyword) :].strip())

        pos = table(lines["v"], range(3), np.float64, "vertex")
        uvs = table([f"{line} 0" for line in lines["vt"]], range(2), np.float64, "vt")
        colours = None
        if lines["v"] and all(len(line.split()) >= 6 for line in lines["v"]):
            colours = _opaque(table(lines["v"], range(3, 6), np.float64, "vertex"))
        if not polygons:
            return [Patch(pos, np.zeros((0, 3), np.int64), "", colours, None)]

        library = self._library(lines["mtllib"])
        patches = []
        for name, some in polygons.items():
            vertex, uv = np.concatenate(some).T
            if uv.max() >= len(uvs) or uv.min() < -1:
                raise ValueError("a face names a vt that is not there. Export it again.")
            patch = Patch(
                pos[vertex],
                _cut(pos[vertex], some),
                _text(self._statements(library, name)),
                None if colours is None else colours[vertex],
                np.vstack([uvs, [0, 0]])[uv] if uv.max() >= 0 else None,
            )
            patches.append(patch)
        return patches

    def _library(self, lines: list[str]) -> dict[str, tuple[Path, dict[str, str]]]:
        """Each material's folder and statements, by name."""
        library: dict[str, tuple[Path, dict[str, str]]] = {}
        for name in (name for line in lines for name in library_names(line)):
            if (path := self._find(or_beside(name), self._home)) is None:
                continue
            statements: dict[str, str] = {}
            for line in content_lines(path.read_bytes()):
                keyword, *fields = line.split()
                if keyword == "newmtl":
                    statements = {}
                    library[" ".join(fields)] = path.parent, statements
                else:
                    statements[keyword.lower()] = line.strip()[len(keyword) :].strip()
        return library

    def _statements(self, library: dict[str, tuple[Path, dict[str, str]]], name: str) -> dict[str, Any]:
        if name not in library:
            if name.lower() not in ("", "none", "(null)", "default") and not self.faults:
                self.faults.append(f"the material {name!r} is not defined")
            return {}
        folder, statements = library[name]
        content: dict[str, Any] = {}
        for keyword, text in statements.items():
            if _MAP.fullmatch(keyword):
                file = map_name(text)
                options = text.rpartition(file)[0].rstrip('"')
                content[keyword] = [*map(_rounded, options.split()), self._picture(folder, *or_beside(file))]
            else:
                content[keyword] = list(map(_rounded, text.split()))
        return content

    def _ply(self, content: bytes) -> list[Patch]:
        names = [name for some in (*_PLY_COLOURS, *_PLY_UVS) for name in some]
        ply = parse_ply_properties(content, [*names, "alpha", "texcoord"])
        header = decode(content.partition(b"end_header")[0].replace(b"\0", b" "))
        files = re.findall(r"(?im)^\s*comment\s+TextureFile\s+(.*\S)", header)
        material = _text([self._picture(self._home, *or_beside(file)) for file in files])
        colours = _ply_colours(ply.of_vertices, header)
        uvs = _first_of(ply.of_vertices, _PLY_UVS)
        of_faces = _ply_colours(ply.of_faces, header)
        if not len(ply.face) or (of_faces is None and "texcoord" not in ply.lists):
            return [Patch(ply.pos, ply.face, material, colours, uvs)]

        # Each corner becomes a vertex.
        vertex = np.concatenate(list(ply.polygons)).astype(np.int64)
        colours = None if colours is None else colours[vertex]
        if of_faces is not None:
            colours = of_faces.repeat(list(map(len, ply.polygons)), axis=0)
        uvs = None if uvs is None else uvs[vertex]
        if "texcoord" in ply.lists:
            uvs = np.concatenate(list(ply.lists["texcoord"])).astype(np.float64).reshape(len(vertex), 2)
        return [Patch(ply.pos[vertex], _cut(ply.pos[vertex], ply.polygons), material, colours, uvs)]

    def _gltf(self, content: bytes) -> list[Patch]:
        patches = []
        with understanding():
            file = GlbFile(content, self._home)

            @cache
            def image(index: int) -> str:
                item = file.item("images", index)
                inside = file.embedded(item)
                return self._picture(self._home, *uri_spellings(item["uri"])) if inside is None else _pixels(inside)

            def resolved(value: Any, key: str = "") -> Any:
                """With each reference replaced by what it leads to, and without names and defaults."""
                if key == "source":
                    return image(value)
                if key in ("material", "index", "sampler"):
                    return resolved(file.item({"index": "textures"}.get(key, f"{key}s"), value))
                if isinstance(value, dict):
                    parts = {key: resolved(part, key) for key, part in value.items() if key not in ("name", "extras")}
                    # An extension says something by being there.
                    return {
                        name: part
                        for name, part in parts.items()
                        if key == "extensions" or part != _GLTF_DEFAULTS.get(name, {})
                    }
                return list(map(resolved, value)) if isinstance(value, list) else _rounded(value)

            for _, primitive, (pos, face) in placed_parts(file):
                attributes = primitive["attributes"]
                copies = len(pos) // file.count(attributes["POSITION"]) if len(pos) else 0
                colours = uvs = None
                if "COLOR_0" in attributes:
                    width = int(file.item("accessors", attributes["COLOR_0"])["type"][-1])
                    colours = np.tile(_opaque(file.floats(attributes["COLOR_0"], width)), (copies, 1))
                if sets := [file.floats(attributes[key], 2) for key in sorted(attributes) if "TEXCOORD_" in key]:
                    uvs = np.tile(np.hstack([[0, 1] + [1, -1] * each for each in sets]), (copies, 1))
                if any(values is not None and len(values) != len(pos) for values in (colours, uvs)):
                    raise ValueError("a primitive's attributes differ in length")
                material = resolved(primitive["material"], "material") if "material" in primitive else None
                patches.append(Patch(pos, face, _text(material), colours, uvs))
        return [patch for patch in patches if len(patch.face)] or patches


def _text(material: Any) -> str:
    return json.dumps(material, sort_keys=True) if material else ""


def _obj_corner(field: str, vertices: int, uvs: int) -> tuple[int, int]:
    """The numbers of a vertex and of its vt, from 0. A missing vt is -1."""
    vertex, uv = (int(number or 0) for number in f"{field}/".split("/")[:2])
    return vertex + vertices if vertex < 0 else vertex - 1, uv + uvs if uv < 0 else uv - 1


def _cut(corners: np.ndarray, polygons: Sequence[Sequence[Any]]) -> np.ndarray:
    """The triangles of polygons whose corners are listed one after another."""
    ends = [0, *accumulate(map(len, polygons))]
    return triangulate(corners, list(map(range, ends, ends[1:])))


def _first_of(columns: dict[str, np.ndarray], choices: list[list[str]]) -> np.ndarray | None:
    names = next((names for names in choices if columns.keys() >= set(names)), None)
    return None if names is None else np.column_stack([columns[name] for name in names])


def _ply_colours(columns: dict[str, np.ndarray], header: str) -> np.ndarray | None:
    colours = _first_of(columns, [[*names, "alpha"] for names in _PLY_COLOURS] + _PLY_COLOURS)
    if colours is None:
        return None
    return _opaque(colours / 255 if re.search(r"(?i)(char|int8)\s+(diffuse_)?red", header) else colours)


def _opaque(colours: np.ndarray) -> np.ndarray:
    """From 0 to 1, and with an opacity if it has none."""
    largest = colours.max(initial=0)
    colours = colours / (65535 if largest > 255 else 255 if largest > 2 else 1)
    return np.pad(colours, [(0, 0), (0, 4 - colours.shape[1])], constant_values=1)


def _rounded(value: Any) -> Any:
    """So that 0.8, 0.800000 and its float32 are one number."""
    with suppress(ValueError, TypeError):
        return round(float(value), 4) + 0.0
    return value


def _pixels(content: bytes) -> str:
    """A hash of a picture, however it is packed. One that Pillow cannot open is hashed as it is."""
    faults = OSError, ValueError, SyntaxError, Image.DecompressionBombError
    with suppress(*faults), Image.open(io.BytesIO(content)) as image:
        is_deep = image.mode[0] in "IF"
        content = repr(image.size).encode() + (image if is_deep else image.convert("RGBA")).tobytes()
    return xxhash.xxh3_128_hexdigest(content)
