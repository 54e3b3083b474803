"""Cameras' intrinsics, from COLMAP and from ``transforms.json``. The polynomials of distortion are left out."""

import math
import struct
from collections.abc import Mapping, Sequence
from pathlib import Path
from typing import Any, NamedTuple

import numpy as np
from scipy.spatial.transform import Rotation

from .._files import decode, reading
from ._poses import parse_id, parse_numbers


class _Model(NamedTuple):
    """Its parameters are the focal lengths, the principal point, and then any others."""

    parameters: int
    focal_lengths: int
    projection: str


# COLMAP's models, in the order of their ids.
_MODELS = {
    "SIMPLE_PINHOLE": _Model(3, 1, "pinhole"),
    "PINHOLE": _Model(4, 2, "pinhole"),
    "SIMPLE_RADIAL": _Model(4, 1, "pinhole"),
    "RADIAL": _Model(5, 1, "pinhole"),
    "OPENCV": _Model(8, 2, "pinhole"),
    "OPENCV_FISHEYE": _Model(8, 2, "fisheye"),
    "FULL_OPENCV": _Model(12, 2, "pinhole"),
    "FOV": _Model(5, 2, "fov"),
    "SIMPLE_RADIAL_FISHEYE": _Model(4, 1, "fisheye"),
    "RADIAL_FISHEYE": _Model(5, 1, "fisheye"),
    "THIN_PRISM_FISHEYE": _Model(12, 2, "fisheye"),
    "RAD_TAN_THIN_PRISM_FISHEYE": _Model(16, 2, "fisheye"),
    "SIMPLE_DIVISION": _Model(4, 1, "division"),
    "DIVISION": _Model(5, 2, "division"),
    "SIMPLE_FISHEYE": _Model(3, 1, "fisheye"),
    "FISHEYE": _Model(4, 2, "fisheye"),
    "EUCM": _Model(6, 2, "unified"),
    "EQUIRECTANGULAR": _Model(2, 0, "sphere"),
}
_HEAD = struct.Struct("<IiQQ")
_WITHOUT = "Undistort the pictures, or do without intrinsics: pass masks=False, or --no-masks."


class Lens(NamedTuple):
    """A camera, in shares of the picture's width and height, so that a smaller copy has the same.

    Attributes:
        focal_x: The focal length over the width.
        focal_y: The same over the height. None stands for square pixels in a picture of unknown proportions.
        centre_x: The principal point.
        centre_y: The same.
        aspect: The picture's width over its height, if it is known.
        projection: How directions become places in the picture.
        shape: The model's further parameters.
    """

    focal_x: float
    focal_y: float | None
    centre_x: float = 0.5
    centre_y: float = 0.5
    aspect: float | None = None
    projection: str = "pinhole"
    shape: tuple[float, ...] = ()

    def facing(self, place: np.ndarray, aspect: float) -> np.ndarray:
        """The rotation from the camera's axes to those of one that has turned to face a place in its picture."""
        x = (place[0] - self.centre_x) / self.focal_x
        y = (place[1] - self.centre_y) / (self.focal_y or self.focal_x * aspect)
        if self.projection == "sphere":  # These are the longitude and the latitude, and a meridian stays upright.
            return Rotation.from_euler("yx", [-x, y]).as_matrix()
        return Rotation.align_vectors([0, 0, 1], [x, y, self._depth(math.hypot(x, y))])[0].as_matrix()

    def _depth(self, radius: float) -> float:
        """The z of the direction whose x and y are a place's, at that distance from the principal point."""
        if self.projection == "fisheye" and radius:
            return radius / math.tan(radius)
        if self.projection == "fov" and radius * self.shape[0]:
            return 2 * radius * math.tan(self.shape[0] / 2) / math.tan(radius * self.shape[0])
        if self.projection == "division":
            return 1 + self.shape[0] * radius**2
        if self.projection == "unified":
            alpha, beta = self.shape
            root = math.sqrt(max(1e-12, 1 - (2 * alpha - 1) * beta * radius**2))
            return (1 - beta * (alpha * radius) ** 2) / (alpha * root + 1 - alpha)
        return 1


def read_colmap_lenses(path: Path) -> dict[int, Lens]:
    """By the camera's id, from ``cameras.txt`` or ``cameras.bin``."""
    with reading(path):
        content = path.read_bytes()
        return _parse_binary(content) if path.suffix.lower() == ".bin" else _parse_text(decode(content))


def _parse_text(text: str) -> dict[int, Lens]:
    lenses = {}
    for number, line in enumerate(text.split("\n"), 1):
        fields = line.split()
        if not fields or fields[0].startswith("#"):
            continue
        if len(fields) > 4 and fields[1] not in _MODELS:
            raise ValueError(f"line {number} has the unknown camera model {fields[1][:40]!r}. {_WITHOUT}")
        try:
            if len(fields) <= 4 or len(fields) != 4 + _MODELS[fields[1]].parameters:
                raise ValueError("it is not ID MODEL WIDTH HEIGHT, and the model's parameters")
            width, height, *parameters = parse_numbers(fields[2:])
            lenses[parse_id(fields[0])] = _lens(_MODELS[fields[1]], width, height, parameters)
        except ValueError as error:
            raise ValueError(f"line {number} is damaged: {error}. Export the model again.") from None
    return lenses


def _parse_binary(content: bytes) -> dict[int, Lens]:
    models = dict(enumerate(_MODELS.values()))
    lenses = {}
    try:
        (count,) = struct.unpack_from("<Q", content)
        offset = 8
        for _ in range(count):
            identifier, number, width, height = _HEAD.unpack_from(content, offset)
            model = models[number]
            parameters = struct.unpack_from(f"<{model.parameters}d", content, offset + _HEAD.size)
            offset += _HEAD.size + 8 * model.parameters
            lenses[identifier] = _lens(model, width, height, parameters)
    except KeyError:
        raise ValueError(f"camera {identifier} has the unknown camera model {number}. {_WITHOUT}") from None
    except (struct.error, ValueError):
        raise ValueError(f"it is truncated or damaged after {len(lenses)} cameras. Export or copy it again.") from None
    return lenses


def _lens(model: _Model, width: float, height: float, parameters: Sequence[float]) -> Lens:
    if model.projection == "sphere":
        parameters = [width / math.tau, height / math.pi, width / 2, height / 2]
    elif model.focal_lengths == 1:
        parameters = [parameters[0], *parameters]
    focal_x, focal_y, centre_x, centre_y, *shape = parameters
    if not (min(width, height, focal_x, focal_y) > 0 and math.isfinite(width + height + sum(parameters))):
        raise ValueError("its size and focal length are not all above 0")
    shares = focal_x / width, focal_y / height, centre_x / width, centre_y / height
    return Lens(*shares, width / height, model.projection, tuple(shape))


def nerf_lens(entries: Mapping[str, Any]) -> Lens | None:
    """From a frame's entries, with the file's own behind them. None if they have no intrinsics, or parallel rays."""
    name = str(entries.get("camera_model") or "OPENCV")
    if name == "ORTHOPHOTO":
        return None
    model = _MODELS.get("FISHEYE" if entries.get("is_fisheye") or name == "FISHEYE624" else name)
    if model is None or model.projection in ("fov", "unified"):  # The format has no names for their parameters.
        raise ValueError(f"its camera model {name[:40]!r} is not supported. {_WITHOUT}")
    if model.projection == "sphere":
        return Lens(1 / math.tau, 1 / math.pi, projection="sphere")
    projection = "fisheye" if model.projection == "fisheye" else "pinhole"
    try:
        if all(entries.get(key) for key in ("fl_x", "w", "h")):
            focal, width, height = (float(entries[key]) for key in ("fl_x", "w", "h"))
            defaults = {"fl_x": focal, "fl_y": focal, "cx": width / 2, "cy": height / 2}
            parameters = [float(entries.get(key, default)) for key, default in defaults.items()]
            return _lens(_Model(4, 2, projection), width, height, parameters)
        if entries.get("camera_angle_x"):
            if not 0 < (angle := float(entries["camera_angle_x"])) < math.pi:
                raise ValueError("camera_angle_x is not in radians, below π")
            return Lens(0.5 / math.tan(angle / 2), None, projection=projection)
        if "fl_x" in entries:
            raise ValueError("fl_x, w and h must all be given, and above 0")
    except (ValueError, TypeError, OverflowError) as error:
        raise ValueError(f"its intrinsics are damaged: {error}. Export it again.") from None
    return None
