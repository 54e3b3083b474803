"""Everything that `HeatNet` reads of a surface."""

import numpy as np
from torch_geometric.data import Data

from .._graphs import CUES, NodeSet
from .._options import check_count
from ..groups import get_group
from ..reps import Rep, RepLike
from ..reps._internal import parse_block
from ._base import Transform
from ._discrete_surface import DiscreteSurface
from ._joining import Joined
from ._normals import outward_normals, sum_by
from ._surface_laplacian import read_basis, read_whole_surfaces, set_laplacians
from ._tangent_frames import Planes, as_pos, check_unframed, find_planes, set_frames

# Times, in units of the whole area.
_SIGNATURE_TIMES = np.logspace(-3, -0.5, 8)
_CURVATURE_TIMES = (3e-4, 3e-3, 3e-2)


class PrepareSurface(Transform):
    """Gives a mesh or a point cloud all that `HeatNet`, `Diffusion` and `Gradient` read.

    That is what `TangentFrames` and `SurfaceLaplacian` set, ``slopes``, which are the gradients of the scalar modes,
    and a description of the shape. None of those three reads ``pos``, so no later change to it changes their answers.
    A ``basis`` that the graph already has is kept. Finding the modes is slow, so make this a ``pre_transform``.

    It joins all the vertices that coincide, even where closed bodies touch, so a mesh and its soup are one surface.

    Args:
        irreps: The kinds of feature in the model's input and output. The prefix is ``SO2``, or ``O2`` for a model that
            cannot tell a shape from its mirror image. Under ``SO2``, a surface without an orientation gets the one
            that fits best. The default is scalars.
        modes: How many are kept for scalars. Other kinds get half as many for each component. Use a model with the
            number that it was trained with.

    Example:
        >>> import torch
        >>> ball = torch.nn.functional.normalize(torch.randn(200, 3))
        >>> cloud = PrepareSurface("SO2:1x1", modes=8)(Data(pos=ball))
        >>> cloud.group, cloud.slopes_irreps
        ('SO2', 'SO2:8x1')
    """

    def __init__(self, irreps: RepLike | None = None, *, modes: int = 96) -> None:
        check_count("modes", modes, 2)
        self.irreps = None if irreps is None else Rep(irreps)
        self.modes = modes
        if self.irreps is not None and self.irreps.group not in (get_group("SO2"), get_group("O2")):
            raise ValueError(f"A surface's types start with SO2 or O2, as in 'SO2:1x0+1x1'. Got '{self.irreps}'.")

    def forward(self, data: Data) -> Data:
        joined = read_whole_surfaces(data, "PrepareSurface", join_bodies=True)
        nodes = NodeSet.of(data)
        is_framed = "basis" in data
        irreps = self.irreps or Rep(f"{(is_framed and nodes.setting('group')) or 'SO2'}:1x0")
        mirrors = irreps.group == get_group("O2")
        if is_framed:
            basis = read_basis(data, irreps)
            planes = [_planes_of(basis[own.nodes[own.first]]) for own in joined]
        else:
            check_unframed(data)
            planes = [find_planes(data, own) for own in joined]
        surfaces = [DiscreteSurface(*pair) for pair in zip(joined, (own.normal for own in planes), strict=True)]
        normals = [_outside(*pair, mirrors) for pair in zip(surfaces, planes, strict=True)]
        if not is_framed:
            if not mirrors:
                planes = [_oriented(*parts) for parts in zip(joined, surfaces, planes, normals, strict=True)]
            set_frames(data, joined, planes, irreps.group.name)
            basis = data.basis.detach().cpu().double().numpy()

        scalar = parse_block(irreps.group, "trivial")
        counts = {scalar: self.modes} | {block: self.modes // 2 for _, block in irreps.terms if not block.trivial}
        spectra = set_laplacians(data, surfaces, irreps, counts, basis)
        prefix = irreps.group.name
        types = {"slopes": f"{prefix}:{self.modes}x1", "cues": f"{prefix}:{CUES}", "world_axes": f"{prefix}:3x1"}
        described = [
            _describe(surface, normal, basis[surface.nodes], *spectrum[0], types)
            for surface, normal, spectrum in zip(surfaces, normals, spectra, strict=True)
        ]
        nodes.set({name: as_pos(np.concatenate([own[name] for own in described]), data) for name in described[0]})
        for name, kind in types.items():
            nodes.declare(f"{name}_irreps", kind)
        return data


def _planes_of(basis: np.ndarray) -> Planes:
    return Planes(np.cross(basis[:, :, 0], basis[:, :, 1]), np.ones(len(basis), bool), np.zeros((2, 0), int))


def _outside(surface: DiscreteSurface, planes: Planes, mirrors: bool) -> np.ndarray:
    """The points' normals. Where their signs mean nothing, the shape chooses them."""
    normal = planes.normal[surface.kept]
    is_trusted = planes.oriented[surface.kept] & (not mirrors)
    if is_trusted.all():
        return normal
    return np.where(is_trusted[:, None], normal, outward_normals(surface.points, normal, surface.weights, surface.area))


def _oriented(joined: Joined, surface: DiscreteSurface, planes: Planes, outside: np.ndarray) -> Planes:
    normal = planes.normal.copy()
    normal[surface.kept] = outside
    return Planes(normal, np.ones(len(joined.points), bool), planes.edges)


def _describe(
    surface: DiscreteSurface,
    normal: np.ndarray,
    basis: np.ndarray,
    values: np.ndarray,
    modes: np.ndarray,
    types: dict[str, str],
) -> dict[str, np.ndarray]:
    """The nodes' attributes. All but the slopes are those of the same shape with an area of 1, about its centroid."""
    whole = surface.area.sum()
    share = surface.area / whole
    pos = (surface.points - share @ surface.points) / np.sqrt(whole)
    outline = np.hstack([pos, normal])
    rates = values * whole
    modes_of_unit = modes * np.sqrt(whole)

    # The constant modes are left out and count as one, so that a crumb's is not huge.
    heat = np.log1p(modes_of_unit**2 @ (np.exp(-rates[:, None] * _SIGNATURE_TIMES) * (rates > 0)[:, None]))
    cues = [(3 * (heat - share @ heat)).clip(-6, 6)]
    pieces = surface.piece.max() + 1
    means = sum_by(surface.piece, share[:, None] * outline, pieces) / np.bincount(surface.piece, share)[:, None]
    amounts = modes_of_unit.T @ (share[:, None] * outline) * (rates > 0)[:, None]
    for time in _CURVATURE_TIMES:
        smooth = means[surface.piece] + modes_of_unit @ (amounts * np.exp(-rates * time)[:, None])
        cues.append(_curvatures((pos - smooth[:, :3]) / np.sqrt(time), normal, smooth[:, 3:]))

    # The shape operator without its trace, which points along the direction that bends most.
    bending = basis[surface.first].mT @ surface.gradient(normal, basis) * np.sqrt(whole)
    bending = np.stack([bending[:, 0, 0] - bending[:, 1, 1], bending[:, 0, 1] + bending[:, 1, 0]], 1)
    cues.append(bending / np.sqrt(100 + (bending**2).sum(1, keepdims=True)))

    slopes = surface.gradient(modes, basis).reshape(len(pos), -1)
    return {
        "slopes": surface.at_nodes(slopes, Rep(types["slopes"]), basis),
        "cues": surface.at_nodes(np.hstack(cues), Rep(types["cues"]), basis),
        "world_axes": basis.reshape(-1, 6),
        "outline": outline[surface.owner],
    }


def _curvatures(shrinkage: np.ndarray, normal: np.ndarray, smooth_normal: np.ndarray) -> np.ndarray:
    """How far heat flow moves each point, inwards and in all; and what it leaves of the normal, in all and along it."""
    columns = [
        (shrinkage * normal).sum(1) / 2,
        np.linalg.norm(shrinkage, axis=1) / 2,
        2 * np.linalg.norm(smooth_normal, axis=1) - 1,
        2 * (smooth_normal * normal).sum(1) - 1,
    ]
    return np.arcsinh(np.stack(columns, 1))
