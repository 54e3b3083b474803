"""The storage of a glTF or GLB file: its chunks, buffers and accessors, as glTF 2.0 defines them."""

import base64
import json
import struct
from collections.abc import Iterator
from contextlib import contextmanager
from importlib.util import find_spec
from pathlib import Path
from typing import Any
from urllib.parse import unquote, unquote_to_bytes

import numpy as np

from .._files import MAX_BYTES
from ._draco import decode_draco
from ._locate import NotFound, locate

GLTF_SUFFIXES = (".glb", ".gltf")
DRACO = "KHR_draco_mesh_compression"

_COMPONENTS = {5120: "i1", 5121: "u1", 5122: "<i2", 5123: "<u2", 5125: "<u4", 5126: "<f4"}
_WIDTHS = {"SCALAR": 1, "VEC2": 2, "VEC3": 3, "VEC4": 4, "MAT4": 16}

Json = dict[str, Any]


class Unsupported(ValueError):
    """The file may be valid, but it needs something that is not read. Any other error means that it is damaged."""


@contextmanager
def understanding() -> Iterator[None]:
    """Whatever goes wrong in following a file's JSON means that it is damaged."""
    try:
        yield
    except Unsupported:
        raise
    except (ValueError, LookupError, TypeError, AttributeError, OverflowError, RecursionError) as error:
        cause = f"missing or unknown: {error}" if isinstance(error, KeyError) else error
        raise ValueError(f"it is truncated, or not valid glTF ({cause}). Export or copy it again.") from None


class GlbFile:
    """A file's JSON, as ``root``, and the arrays that it describes. Only those that are asked for are decoded.

    Args:
        content: A GLB file, or a glTF file's text.
        folder: Where its external buffers lie, if it may have any.
    """

    def __init__(self, content: bytes, folder: Path | None) -> None:
        chunks = _chunks(content) if content.startswith(b"glTF") else {b"JSON": [memoryview(content)]}
        self.root = _json(bytes(chunks[b"JSON"][0]))
        stored = [index for index, buffer in enumerate(self.root.get("buffers", [])) if "uri" not in buffer]
        self._buffers = dict(zip(stored, chunks.get(b"BIN\0", []), strict=False))
        self._folder = folder
        self._decoded: dict[int, np.ndarray] = {}
        self._decompressed: dict[int, Json] = {}

    def item(self, kind: str, index: int) -> Json:
        """An entry of one of the top-level lists, such as ``"nodes"``."""
        items = self.root.get(kind, [])
        if not 0 <= index < len(items):
            raise ValueError(f"it refers to {kind}[{index}], but has {len(items)}")
        return items[index]

    def count(self, accessor: int) -> int:
        return abs(self.item("accessors", accessor)["count"])

    def floats(self, accessor: int, width: int, count: int | None = None) -> np.ndarray:
        """An accessor as ``[count, width]`` in float64, with normalized integers scaled to [0, 1] or [-1, 1]."""
        values = self._elements(accessor)
        if values.shape[1] != width or count not in (None, len(values)):
            raise ValueError(f"accessor {accessor} has the wrong type or count for its use")
        if self.item("accessors", accessor).get("normalized") and values.dtype.kind != "f":
            return np.maximum(values / np.iinfo(values.dtype).max, -1)
        return values.astype(np.float64)

    def integers(self, accessor: int) -> np.ndarray:
        """An accessor of indices, flat, in int64."""
        values = self._elements(accessor)
        if values.dtype.kind == "f":
            raise ValueError(f"accessor {accessor} holds indices that are not integers")
        return values.astype(np.int64).ravel()

    def decompressed(self, primitive: Json) -> Json:
        """A primitive that needs no Draco. What is decoded gets new accessors, since exporters miscount the old."""
        draco = primitive.get("extensions", {}).get(DRACO)
        if draco is None or "bufferView" in self.item("accessors", primitive["attributes"]["POSITION"]):
            return primitive
        if not find_spec("DracoPy"):
            raise Unsupported("it is compressed with Draco, and reading that needs DracoPy. Run: pip install DracoPy")
        if id(primitive) not in self._decompressed:
            attributes = dict(primitive["attributes"])
            ids = {name: number for name, number in draco["attributes"].items() if name in attributes}
            if "POSITION" not in ids:
                raise ValueError("its Draco data has no POSITION")
            values, face = decode_draco(bytes(self._view(draco["bufferView"])), ids)
            for name in ids:
                attributes[name] = self._add(self.item("accessors", attributes[name]), values[name])
            plain = {"attributes": attributes, "targets": primitive.get("targets", []), "mode": 4 if len(face) else 0}
            if len(face):
                plain["indices"] = self._add({"componentType": 5125}, face.reshape(-1, 1))
            self._decompressed[id(primitive)] = plain
        return self._decompressed[id(primitive)]

    def _add(self, accessor: Json, values: np.ndarray) -> int:
        index = len(self.root["accessors"])
        self.root["accessors"].append(accessor | {"count": len(values)})
        self._decoded[index] = values.astype(_COMPONENTS[accessor["componentType"]])
        return index

    def _elements(self, index: int) -> np.ndarray:
        if index in self._decoded:
            return self._decoded[index]
        accessor = self.item("accessors", index)
        dtype = np.dtype(_COMPONENTS[accessor["componentType"]])
        width = _WIDTHS[accessor["type"]]
        if "bufferView" in accessor:
            values = self._stored(accessor, accessor["count"], width, dtype)
        else:
            values = np.zeros((accessor["count"], width), dtype)

        if sparse := accessor.get("sparse"):
            index_type = np.dtype(_COMPONENTS[sparse["indices"]["componentType"]])
            places = self._stored(sparse["indices"], sparse["count"], 1, index_type).ravel()
            if ((places < 0) | (places >= len(values))).any():
                raise ValueError(f"a sparse index of accessor {index} is out of range")
            values = values.copy()
            values[places] = self._stored(sparse["values"], sparse["count"], width, dtype)
        return values

    def _stored(self, source: Json, count: int, width: int, dtype: np.dtype) -> np.ndarray:
        """The elements that start at a source's ``byteOffset`` in its ``bufferView``."""
        view = self.item("bufferViews", source["bufferView"])
        content = self._view(source["bufferView"])
        if count == 0:
            return np.zeros((0, width), dtype)

        offset = source.get("byteOffset", 0)
        size = width * dtype.itemsize
        stride = view.get("byteStride") or size
        if stride < size or offset < 0 or offset + (count - 1) * stride + size > len(content):
            raise ValueError(f"an accessor does not fit in buffer view {source['bufferView']}")
        return np.ndarray((count, width), dtype, content, offset, (stride, dtype.itemsize))

    def embedded(self, image: Json) -> bytes | None:
        """An image's bytes, unless it is a file of its own."""
        if "bufferView" in image:
            return bytes(self._view(image["bufferView"]))
        return _inline(image["uri"]) if _is_data(image["uri"]) else None

    def _view(self, index: int) -> memoryview:
        view = self.item("bufferViews", index)
        start = view.get("byteOffset", 0)
        content = self._buffer(view["buffer"])[start : start + view["byteLength"]]
        if start < 0 or len(content) != view["byteLength"]:
            uri = self.item("buffers", view["buffer"]).get("uri", "data:")
            raise ValueError(f"buffer view {index} reaches outside its buffer{'' if _is_data(uri) else f' {uri!r}'}")
        return content

    def _buffer(self, index: int) -> memoryview:
        if index not in self._buffers:
            uri = self.item("buffers", index).get("uri")
            if uri is None:
                raise ValueError(f"buffer {index} is missing")
            self._buffers[index] = memoryview(_inline(uri) if _is_data(uri) else self._external(uri))
        return self._buffers[index]

    def _external(self, uri: str) -> bytes:
        try:
            if self._folder is None:
                raise NotFound("is missing")
            path = locate(uri_spellings(uri), self._folder)
        except NotFound as fault:
            raise Unsupported(
                f"it needs the buffer {uri[:200]!r}, which {fault}. Buffers are read only from the file's own folder "
                "or below. Put it there under a relative name, or export one self-contained GLB file."
            ) from None
        if path.stat().st_size > MAX_BYTES:
            raise Unsupported(f"its buffer {uri!r} has over {MAX_BYTES} bytes, the limit. Simplify or split it.")
        return path.read_bytes()


def read_json(path: Path) -> Json:
    """A file's JSON alone. The rest of a GLB file is not read."""
    with path.open("rb") as file, understanding():
        head = file.read(20)
        if head.startswith(b"glTF"):
            return _json(file.read(min(int.from_bytes(head[12:16], "little"), path.stat().st_size)))
        return _json(head + file.read())


def external_uris(root: Json, geometry_only: bool) -> list[str]:
    """Those of the buffers, or else all. Extensions name their sounds and shaders as images are named."""
    uris = []
    waiting: list[Any] = [root.get("buffers") if geometry_only else root]
    for value in waiting:
        if isinstance(value, list):
            waiting += value
        elif isinstance(value, dict):
            uris.append(value.get("uri"))
            waiting += [inner for key, inner in value.items() if key != "extras"]
    return [uri for uri in uris if isinstance(uri, str) and not _is_data(uri)]


def uri_spellings(uri: str) -> list[str]:
    """Some exporters do not encode a percent sign."""
    return [unquote(uri, errors="surrogateescape"), uri]


def _is_data(uri: str) -> bool:
    return uri[:5].lower() == "data:"


def _inline(uri: str) -> bytes:
    kind, _, encoded = uri.partition(",")
    content = unquote_to_bytes(encoded)
    return base64.b64decode(content + b"==") if kind.lower().endswith(";base64") else content


def _json(text: bytes) -> Json:
    encoding = json.detect_encoding(text)
    root = _with_integers(json.loads(text.decode(encoding, errors="surrogateescape").rstrip("\0")))
    if str(root.get("asset", {}).get("version", 2)).startswith("1"):
        raise Unsupported("it is glTF 1. Export it as glTF 2.0.")
    return root


def _with_integers(value: Any) -> Any:
    """glTF lets an index or a count be written as 1.0. Extras are their author's, and keep their types."""
    if isinstance(value, dict):
        return {key: inner if key == "extras" else _with_integers(inner) for key, inner in value.items()}
    if isinstance(value, list):
        return list(map(_with_integers, value))
    return int(value) if isinstance(value, float) and value.is_integer() and abs(value) < 2**53 else value


def _chunks(content: bytes) -> dict[bytes, list[memoryview]]:
    """The chunks of each type."""
    if len(content) < 20:
        raise ValueError("it has no whole GLB header")
    version, length = struct.unpack_from("<II", content, 4)
    if version != 2:
        raise Unsupported(f"it is glTF {version}. Export it as glTF 2.0.")

    chunks: dict[bytes, list[memoryview]] = {}
    offset = 12
    while offset + 8 <= min(length, len(content)):
        size, kind = struct.unpack_from("<I4s", content, offset)
        start = offset + 8
        offset = start + size
        if offset > len(content):
            raise ValueError(f"a chunk ends at byte {offset}, and the file at {len(content)}")
        chunks.setdefault(kind, []).append(memoryview(content)[start:offset])
    return chunks
