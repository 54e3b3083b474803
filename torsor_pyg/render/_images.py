"""Pictures of meshes and point clouds."""

import numpy as np
import torch
from scipy.spatial import KDTree
from torch import Tensor
from torch_geometric.data import Data

from .._cameras import CHANNELS, Mode, check_cameras, check_format


def render_views(mesh: Data, rotations: Tensor, image_size: int = 32, *, mode: Mode = "depth") -> Tensor:
    """Render a mesh or a point cloud, after centring it and scaling it into the unit ball.

    The image spans x and y from -1 to 1, and the background is 0. Faces are drawn from both sides. Points are drawn
    as discs, of a size that fits their spacing.

    Args:
        mesh: ``pos`` of shape ``[N, 3]`` and, for a mesh, ``face`` of shape ``[3, F]``.
        rotations: World-to-camera rotations, shape ``[V, 3, 3]``.
        image_size: The height and width in pixels.
        mode: ``"depth"`` stores 0.6 - 0.4 z, so that near is bright. ``"shaded"`` stores ``0.2 + 0.8 |cos|`` of the
            angle between the normal and the line of sight. ``"both"`` gives those two channels.

    Returns:
        Shape ``[V, C, image_size, image_size]``, in torch's default dtype.
    """
    check_cameras(rotations)
    check_format(image_size, mode)
    pos, face = mesh.pos, mesh.get("face")
    face = torch.zeros(3, 0, dtype=torch.long) if face is None else face
    if pos is None or pos.dim() != 2 or pos.size(1) != 3 or not len(pos) or not pos.isfinite().all():
        raise ValueError("mesh.pos must hold finite 3D points, shape [N, 3].")
    if face.dim() != 2 or len(face) != 3 or face.is_floating_point() or ((face < 0) | (face >= len(pos))).any():
        raise ValueError(f"mesh.face must hold triangles, shape [3, F], of vertex numbers below {len(pos)}.")
    arrays = (tensor.detach().cpu().numpy() for tensor in (pos.double(), face.long().T, rotations.double()))
    return torch.tensor(
        draw(*arrays, image_size=image_size, mode=mode), dtype=torch.get_default_dtype(), device=pos.device
    )


def draw(pos: np.ndarray, face: np.ndarray, rotations: np.ndarray, *, image_size: int, mode: str) -> np.ndarray:
    """`render_views` on arrays that are known to be valid. It releases the GIL while it draws."""
    from ._rasterize import draw_discs, draw_triangles

    pos, rotations = _normalize(pos, face), np.ascontiguousarray(rotations)
    image = np.zeros((len(rotations), 2, image_size, image_size), np.float32)
    if len(face):
        draw_triangles(image, pos, np.ascontiguousarray(face), rotations)
    else:
        pos = np.unique(pos, axis=0)
        distance, near = KDTree(pos).query(pos, min(10, len(pos)))
        spread = pos[near] - pos[near].mean(1, keepdims=True)
        normals = np.linalg.eigh(spread.transpose(0, 2, 1) @ spread)[1][:, :, 0]
        # Wide enough to close the gaps between neighbours, and never to fall between pixel centres.
        radius = max(min(np.median(distance[:, min(5, len(pos) - 1)]), 0.15), 1.5 / image_size)
        draw_discs(image, pos, np.ascontiguousarray(normals), radius, rotations)
    return image[:, CHANNELS[mode]]


def _normalize(pos: np.ndarray, face: np.ndarray) -> np.ndarray:
    """Centre on the surface's centroid and scale into the unit ball. Neither depends on the object's orientation."""
    if len(face):
        a, b, c = (pos[corner] for corner in face.T)
        area = np.linalg.norm(np.cross(b - a, c - a), axis=1)
        if not area.sum() > 0:
            raise ValueError("No face of the mesh has any area, so there is nothing to draw.")
        pos = pos - np.einsum("f,fi->i", area, a + b + c) / (3 * area.sum())
        return pos / np.linalg.norm(pos, axis=1)[face[area > 0]].max()
    if (pos == pos[0]).all():
        raise ValueError("All the points are in one place, so there is nothing to draw.")
    pos = pos - pos.mean(0)
    return pos / np.linalg.norm(pos, axis=1).max()
