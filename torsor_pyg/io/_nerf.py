"""The ``transforms.json`` of NeRF, Instant NGP and Nerfstudio."""

import json
import os
import warnings
from pathlib import Path
from typing import Any

import numpy as np
from scipy.spatial.transform import Rotation
from torch_geometric.data import Data

from .._files import reading
from ._lenses import Lens, nerf_lens
from ._poses import camera_data


def read_nerf(path: str | os.PathLike[str]) -> Data:
    """Read the cameras of a ``transforms.json``, and turn their axes from OpenGL's to OpenCV's.

    Returns:
        What `read_colmap` does. ``name`` is each frame's ``file_path``, and ``node_id`` its place in the file. Frames
        with no pose are skipped, with a warning.

    Raises:
        ValueError: The file is damaged, empty or over 2 GiB. The message names it, and the line or the frame.
    """
    return read_nerf_frames(Path(path), lenses=False)[0]


def read_nerf_frames(path: Path, *, lenses: bool) -> tuple[Data, list[Lens | None], list[str]]:
    """`read_nerf`, each camera's lens if those are asked for, and the name of its mask, which may be blank."""
    with reading(path):
        try:
            content = json.loads(path.read_bytes())
        except (ValueError, RecursionError) as error:
            raise ValueError(f"it is not valid JSON ({error}). Export it again.") from None
        frames = content.get("frames") if isinstance(content, dict) else None
        if not isinstance(frames, list) or not all(isinstance(frame, dict) for frame in frames):
            raise ValueError('it has no list of "frames". Give the transforms.json of a NeRF dataset.')
        posed = {i: frame for i, frame in enumerate(frames) if frame.get("transform_matrix") is not None}
        if not posed:
            raise ValueError("none of its frames has a transform_matrix. Export it again.")
        if len(posed) < len(frames):
            warnings.warn(f"Skipped {len(frames) - len(posed)} frames of {path} that have no pose.", stacklevel=2)
        poses = np.stack([_pose(frame, i) for i, frame in posed.items()])
        to_world = Rotation.from_matrix(poses[:, :, :3] * [1, -1, -1])
        names = [frame["file_path"] for frame in posed.values()]
        entries = [content | frame for frame in posed.values()]
        return (
            camera_data(list(posed), names, to_world, poses[:, :, 3]),
            [nerf_lens(own) if lenses else None for own in entries],
            [str(own.get("mask_path") or "") for own in entries],
        )


def _pose(frame: dict[str, Any], number: int) -> np.ndarray:
    """Camera to world, ``[3, 4]``, without the scale that Blender's exports can carry."""
    try:
        matrix = np.array(frame["transform_matrix"], np.float64)
    except (ValueError, TypeError, OverflowError):
        matrix = np.zeros(0)
    if matrix.shape == (4, 4) and 1e-30 < abs(matrix[3, 3]) < 1e30:
        matrix = matrix / matrix[3, 3]  # Every multiple of a homogeneous matrix is the same map.
    if not isinstance(frame.get("file_path"), str):
        fault = "has no file_path"
    elif matrix.shape not in ((4, 4), (3, 4)) or not (abs(matrix) < 1e30).all():
        fault = "has a transform_matrix that is not 4×4 finite numbers"
    elif not np.allclose(matrix[3:], [0, 0, 0, 1], atol=1e-4):
        fault = "has a transform_matrix whose last row is not 0 0 0 1, so it may be transposed"
    else:
        turn = matrix[:3, :3] / max(np.linalg.norm(matrix[:3, :3]) / 3**0.5, 1e-30)
        if np.linalg.det(turn) > 0 and np.allclose(turn.T @ turn, np.eye(3), atol=0.02):
            return np.column_stack([turn, matrix[:3, 3]])
        fault = "has a transform_matrix that mirrors or shears"
    raise ValueError(f"frame {number}, counting from 0, {fault}. Export it again.")
