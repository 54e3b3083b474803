"""Standard arrangements of cameras."""

from itertools import product

import numpy as np
import torch
from torch import Tensor

from .._graphs import check_frames
from .._options import check_count
from ..groups import FiniteGroup, get_group

RIGS = ("random", "ring", "icosahedron", "dodecahedron", "icosahedral", "rotationnet")
_PHI = (1 + 5**0.5) / 2


def camera_rig(
    name: str = "random",
    num_views: int | None = None,
    *,
    generator: torch.Generator | None = None,
    dtype: torch.dtype | None = None,
    elevation: float | None = None,
) -> Tensor:
    """World-to-camera rotations, shape ``[V, 3, 3]``.

    Args:
        name: ``"random"``, uniform in direction and roll; ``"ring"``, MVCNN's upright cameras at 30° of elevation,
            anticlockwise from the x axis as seen from above; upright cameras on the 12 vertices of an
            ``"icosahedron"`` or the 20 of a ``"dodecahedron"``; the 60 rotations of the ``"icosahedral"`` group;
            or ``"rotationnet"``, RotationNet's 20 upright cameras in its order, which is not ``"dodecahedron"``'s.
        num_views: Any number for the first two, where the default is 12. The others have a number of their own.
        generator: The source of random cameras.
        dtype: The default is torch's.
        elevation: The ring's, in degrees over the horizon, in place of 30.

    Example:
        >>> camera_rig("dodecahedron").shape
        torch.Size([20, 3, 3])
    """
    if name not in RIGS:
        raise ValueError(f"Unknown rig {name!r}. Choose from {', '.join(RIGS)}.")
    if num_views is not None:
        check_count("num_views", num_views)
    if elevation is not None and (name != "ring" or not -90 <= elevation <= 90):
        raise ValueError(f"Only the ring has an elevation, from -90 to 90 degrees. Got {elevation} for {name!r}.")
    if name == "random":
        return get_group("SO3").sample(num_views or 12, generator=generator, dtype=dtype)
    if name == "ring" and elevation is not None:
        rotations = upright_cameras(np.linspace(0, 360, num_views or 12, endpoint=False), np.array(elevation))
    elif name == "ring":
        azimuth = np.linspace(0, 2 * np.pi, num_views or 12, endpoint=False)
        rotations = _upright(np.column_stack([np.cos(azimuth), np.sin(azimuth), np.full_like(azimuth, 3**-0.5)]))
    elif name == "icosahedron":
        rotations = _upright(_cyclic(1, _PHI))
    elif name == "dodecahedron":
        rotations = _upright(np.vstack([list(product((1, -1), repeat=3)), _cyclic(_PHI, 1 / _PHI)]))
    elif name == "rotationnet":
        rotations = _upright(_rotationnet_vertices())
    else:
        rotations = _icosahedral()
    if num_views not in (None, len(rotations)):
        raise ValueError(
            f"The {name} rig has {len(rotations)} views, not {num_views}. Ask for that many, or use the random rig."
        )
    return torch.tensor(rotations, dtype=dtype or torch.get_default_dtype())


def upright_cameras(azimuth: np.ndarray, elevation: np.ndarray) -> np.ndarray:
    """World-to-camera rotations from degrees. At a pole, the azimuth still says which way the picture lies."""
    azimuth, elevation = np.radians(np.broadcast_arrays(azimuth, elevation))
    level = np.cos(elevation)
    forward = -np.stack([level * np.cos(azimuth), level * np.sin(azimuth), np.sin(elevation)], -1)
    right = np.stack([-np.sin(azimuth), np.cos(azimuth), np.zeros_like(azimuth)], -1)
    return np.stack([right, np.cross(forward, right), forward], -2)


def check_cameras(rotations: Tensor) -> None:
    if not isinstance(rotations, Tensor) or rotations.dim() != 3 or not len(rotations):
        raise ValueError("Cameras are a tensor of one or more world-to-camera rotations, [V, 3, 3]. See camera_rig.")
    check_frames(rotations, get_group("SO3"), "The camera rotation", len(rotations))


def _icosahedral() -> np.ndarray:
    """``Ico``'s own matrices, with no conjugation, but sorted by their entries. Checkpoints depend on the order."""
    group = get_group("Ico")
    assert isinstance(group, FiniteGroup)
    return np.array(sorted(group.elements.cpu().numpy(), key=lambda rotation: (-rotation).round(6).ravel().tolist()))


def _rotationnet_vertices() -> np.ndarray:
    """In the last four it is the first sign that alternates, and in all the others the last."""
    # The order is that of mvcnn_utils/render_views.m in kanezaki/SHREC2017_track3, whose cameras keep z up. MATLAB
    # counts the azimuth from -y, so they differ from these by a quarter turn about z, which changes no relative pose.
    signs = list(product((1, -1), repeat=2))
    return np.array(
        [
            *product((1, -1), repeat=3),
            *((0, y / _PHI, z * _PHI) for y, z in signs),
            *((x * _PHI, 0, z / _PHI) for x, z in signs),
            *((x / _PHI, y * _PHI, 0) for y, x in signs),
        ]
    )


def _cyclic(a: float, b: float) -> np.ndarray:
    """The 12 points (0, ±a, ±b) and their cyclic shifts."""
    return np.array([np.roll([0, s * a, t * b], shift) for shift, s, t in product(range(3), (1, -1), (1, -1))])


def _upright(positions: np.ndarray) -> np.ndarray:
    forward = -positions / np.linalg.norm(positions, axis=1, keepdims=True)
    right = np.cross(forward, [0, 0, 1])
    right /= np.linalg.norm(right, axis=1, keepdims=True)
    return np.stack([right, np.cross(forward, right), forward], 1)
