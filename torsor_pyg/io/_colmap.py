"""The registered images of a COLMAP model, as text or binary."""

import os
import re
import struct
import warnings
from itertools import pairwise
from pathlib import Path
from typing import NamedTuple

import numpy as np
from scipy.spatial.transform import Rotation
from torch_geometric.data import Data

from .._files import decode, reading
from ._lenses import Lens, read_colmap_lenses
from ._poses import camera_data, check_finite, check_quaternion, parse_id, parse_numbers

_HEAD, _COUNT, _POINT_BYTES = struct.Struct("<I7dI"), struct.Struct("<Q"), 24
_POINTS = re.compile(r"\s*+(?:[-+.0-9eE]++\s++[-+.0-9eE]++\s++-?[0-9]++(?:\s++|$))*+")


class _Image(NamedTuple):
    id: int
    pose: list[float]  # World to camera: a quaternion w x y z, then a translation.
    name: str
    camera: int


def read_colmap(path: str | os.PathLike[str]) -> Data:
    """Read the cameras of COLMAP's ``images.txt`` or ``images.bin``.

    Returns:
        One node for each image, by ascending id, in float64: ``basis`` (camera to world, in OpenCV's axes), ``pos``
        (the camera's centre), ``node_id`` and ``name``. ``view_graph(data.basis.mT)`` joins them.

    Raises:
        ValueError: The file is damaged, empty or over 2 GiB. The message names it, and the line.
    """
    return read_colmap_images(Path(path), None)[0]


def read_colmap_images(path: Path, calibration: Path | None) -> tuple[Data, list[Lens | None]]:
    """`read_colmap`, and each image's lens, if the model's file of cameras is given."""
    lenses = read_colmap_lenses(calibration) if calibration else {}
    with reading(path):
        if path.stem.lower() in ("points3d", "cameras", "rigs", "frames"):  # A point's line can pass for an image's.
            raise ValueError(f"it is another part of the model. Give the images{path.suffix} beside it.")
        content = path.read_bytes()
        images = _parse_binary(content) if path.suffix.lower() == ".bin" else _parse_text(decode(content), path)
        if not images:
            raise ValueError("it lists no images. Export the model again.")
        ids, poses, names, cameras = zip(*sorted(images), strict=True)
        if repeated := [a for a, b in pairwise(ids) if a == b]:
            raise ValueError(f"two images have the id {repeated[0]}. Export the model again.")
        if calibration and (unknown := set(cameras) - set(lenses)):
            raise ValueError(f"its camera {min(unknown)} is not in {calibration.name}. Export the model again.")
        to_world = Rotation.from_quat(np.array(poses)[:, :4], scalar_first=True).inv()
        return camera_data(ids, names, to_world, -to_world.apply(np.array(poses)[:, 4:])), list(
            map(lenses.get, cameras)
        )


def _parse_text(text: str, path: Path) -> list[_Image]:
    images, points_due = [], False
    for number, line in enumerate(text.split("\n"), 1):
        if line.lstrip().startswith("#"):
            continue
        # Each image's second line lists its points. Where it was empty, an editor may have dropped it.
        if not line.strip() or (points_due and _POINTS.fullmatch(line)):
            points_due = False
            continue
        try:
            if len(fields := line.strip().split(None, 9)) < 10:
                raise ValueError("it is neither ID QW QX QY QZ TX TY TZ CAMERA NAME, nor whole points X Y ID")
            images.append(_Image(parse_id(fields[0]), parse_numbers(fields[1:8]), fields[9], parse_id(fields[8])))
            check_quaternion(images[-1].pose[:4])
        except ValueError as error:
            raise ValueError(f"line {number} is damaged: {error}. Export the model again.") from None
        points_due = True
    stated = re.search(r"^# Number of images: ([0-9]{1,18})", text[:1000], re.MULTILINE)
    if stated and int(stated[1]) > len(images) > 0:
        warnings.warn(f"{path} counts {stated[1]} images but lists {len(images)}. It may be truncated.", stacklevel=3)
    return images


def _parse_binary(content: bytes) -> list[_Image]:
    images: list[_Image] = []
    try:
        (count,), offset = _COUNT.unpack_from(content), _COUNT.size
        while len(images) < count:
            identifier, *pose, camera = _HEAD.unpack_from(content, offset)
            end = content.index(0, offset + _HEAD.size)
            check_finite(pose)
            check_quaternion(pose[:4])
            name = os.fsdecode(content[offset + _HEAD.size : end])
            offset = end + 1 + _COUNT.size + _POINT_BYTES * _COUNT.unpack_from(content, end + 1)[0]
            images.append(_Image(identifier, pose, name, camera))
    except (struct.error, ValueError, OverflowError):
        raise ValueError(f"it is truncated or damaged after {len(images)} images. Export or copy it again.") from None
    if offset != len(content):
        raise ValueError("it is truncated, or longer than it says. Export or copy it again.")
    return images
