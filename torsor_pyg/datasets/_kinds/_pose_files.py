"""What the pose files in an object's folder say of its pictures."""

import warnings
from pathlib import Path
from typing import NamedTuple

import numpy as np

from ..._cameras import upright_cameras
from ...io._internal import Lens, read_colmap_images, read_nerf_frames
from .._sources import Shot, entries, walk
from ._angles import read_angles
from ._companions import without_companions
from ._image import SUFFIXES
from ._matching import match_pictures

_ASTRAY_DEGREES = 30


class Frame(NamedTuple):
    """What a pose file says of one picture. Its world-to-camera ``rotation`` is None if it only lists the picture."""

    file: Path
    name: str
    rotation: np.ndarray | None
    position: np.ndarray | None = None
    lens: Lens | None = None
    mask: Path | None = None
    upright: bool = False  # COLMAP's and NeRF's poses describe the pixels as they are stored.


class Capture(NamedTuple):
    """An object's pictures, with a pose or without, and the files that gave the poses."""

    shots: list[Shot]
    files: list[Path]


def has_pose_file(folder: Path) -> bool:
    return bool(_nerf_files(folder) or _colmap_files(folder) or angle_table(folder))


def angle_table(folder: Path) -> Path | None:
    return next(iter(_first_file(folder, "poses", ["csv"])), None)


def table_frames(file: Path) -> list[Frame]:
    return [
        Frame(file, name, None if angles is None else upright_cameras(*map(np.array, angles)), upright=True)
        for name, angles in read_angles(file).items()
    ]


def read_capture(folder: Path, *, lenses: bool) -> Capture:
    """Only files inside the folder can match. ``lenses`` asks for the intrinsics too."""
    frames, files = _read_frames(folder, lenses)
    _check_aim(frames)
    pictures = [path for inside in walk(folder) for path in inside.with_suffix(SUFFIXES)]

    named: dict[Path, Frame] = {}
    missing = []
    for frame, found in zip(frames, match_pictures(folder, pictures, [frame.name for frame in frames]), strict=True):
        if not found:
            missing.append(frame)
        elif len(found) > 1 or not _same_pose(named.setdefault(found[0], frame), frame):
            raise ValueError(
                f"In {frame.file}, {frame.name!r} does not name one picture with one pose: it fits "
                f"{', '.join(map(str, found))}. Give its whole path, once."
            )
    if not named:
        example = f", such as {missing[0].name!r}," if missing else ""
        raise ValueError(
            f"None of the pictures that {files[0]} names{example} is in {folder}. Copy them to images/ there, or move "
            "the poses into the object's folder, a COLMAP model to sparse/0."
        )
    if missing:
        warnings.warn(
            f"Skipped {len(missing)} poses with no picture in {folder}, such as {missing[0].name!r}.", stacklevel=5
        )
    homes = {path.parent for path in named}  # Other folders hold masks, depths or smaller copies.
    masks = {frame.mask for frame in frames}
    shots = [Shot(path, frame.rotation, frame.upright, frame.lens, frame.mask) for path, frame in named.items()]
    views = without_companions([path for path in pictures if path.parent in homes])
    shots += [Shot(path) for path in views if path not in named and path not in masks]
    return Capture(sorted(shots, key=lambda shot: shot.path), files)


def _same_pose(first: Frame, second: Frame) -> bool:
    if first.rotation is None or second.rotation is None:
        return first.rotation is second.rotation
    return np.allclose(first.rotation, second.rotation)


def _first_file(folder: Path, stem: str, suffixes: list[str]) -> list[Path]:
    """The first such file that exists, if one does. Its first letter and its extension may be capitals."""
    forms = [form for suffix in suffixes for form in (suffix, suffix.upper())]
    paths = (folder / f"{name}.{form}" for form in forms for name in (stem, stem.capitalize()))
    return [path for path in paths if path.is_file()][:1]


def _nerf_files(folder: Path) -> list[Path]:
    if whole := _first_file(folder, "transforms", ["json"]):
        return whole
    return [path for split in ("train", "val", "test") for path in _first_file(folder, f"transforms_{split}", ["json"])]


def _colmap_files(folder: Path) -> list[Path]:
    """The list of images of each model. A reconstruction that broke into pieces has a numbered folder for each."""
    models = [folder]
    for sparse in (folder / "sparse", folder / "colmap/sparse"):
        if sparse.is_dir():
            models += [sparse, *(path for path in entries(sparse) if path.name.isdecimal())]
    return [path for model in models for path in _first_file(model, "images", ["bin", "txt"])]


def _read_frames(folder: Path, lenses: bool) -> tuple[list[Frame], list[Path]]:
    if files := _nerf_files(folder):
        return [frame for file in files for frame in _nerf_frames(file, lenses)], files
    if files := _colmap_files(folder):
        return _colmap_frames(files, lenses)
    if table := angle_table(folder):
        return table_frames(table), [table]
    raise ValueError(f"{folder} has no COLMAP model, transforms.json or poses.csv. Restore it.")


def _nerf_frames(file: Path, lenses: bool) -> list[Frame]:
    data, each_lens, mask_names = read_nerf_frames(file, lenses=lenses)
    rows = zip(data.name, data.basis.numpy(), data.pos.numpy(), each_lens, mask_names, strict=True)
    frames = []
    for name, basis, position, lens, mask_name in rows:
        mask = file.parent / mask_name.replace("\\", "/") if mask_name else None
        frames.append(Frame(file, name, basis.T, position, lens, mask))
    return frames


def _colmap_frames(files: list[Path], lenses: bool) -> tuple[list[Frame], list[Path]]:
    """Those of the model with the most images, since each has axes of its own."""
    models = []
    errors = []
    for file in files:
        calibration = _first_file(file.parent, "cameras", [file.suffix[1:].lower(), "bin", "txt"]) if lenses else []
        try:
            data, each_lens = read_colmap_images(file, calibration[0] if calibration else None)
        except ValueError as error:
            errors.append(error)
        else:
            rows = zip(data.name, data.basis.mT.numpy(), data.pos.numpy(), each_lens, strict=True)
            models.append(([Frame(file, *row) for row in rows], [file, *calibration]))
    if not models:
        raise errors[0]
    frames, used = max(models, key=lambda model: len(model[0]))
    for failure in errors:
        warnings.warn(f"Took the model in {used[0].parent}, and skipped another. {failure}", stacklevel=1)
    return frames, used


def _check_aim(frames: list[Frame]) -> None:
    """Warn unless most cameras face the point that is nearest to all their axes."""
    placed = [frame for frame in frames if frame.position is not None]
    if len(placed) < 3:
        return
    positions = np.array([frame.position for frame in placed])
    axes = np.array([frame.rotation for frame in placed])[:, 2]
    across = np.eye(3) - axes[:, :, None] * axes[:, None]
    positions = positions - positions.mean(0)
    towards = np.linalg.lstsq(across.sum(0), np.einsum("vij,vj->i", across, positions), rcond=1e-9)[0] - positions
    facing = (towards * axes).sum(1) > np.cos(np.radians(_ASTRAY_DEGREES)) * np.linalg.norm(towards, axis=1)
    if facing.mean() <= 0.5:
        warnings.warn(
            f"The cameras in {placed[0].file} do not look at a common point: {(~facing).sum()} of {len(facing)} miss "
            f"it by over {_ASTRAY_DEGREES}°. The models expect views round one object. Check the poses and their "
            "convention, or remove the file to do without them.",
            stacklevel=1,
        )
