"""Tangent frames on a surface, and the discrete Levi-Civita potential between them."""

import warnings
from collections.abc import Sequence
from typing import Literal, NamedTuple

import numpy as np
import torch
from scipy.spatial import KDTree
from torch import Tensor
from torch_geometric.data import Data

from .._graphs import EdgeSet, NodeSet
from .._options import check_count, choose
from .._precision import cast_like
from ..reps._internal import turns
from ._base import Transform
from ._joining import Joined, read_surfaces
from ._normals import cloud_normals, mesh_normals, sum_by, tangent_axes, unit
from ._proximity import both_ways
from ._stale_frames import check_normals_fit, remember_pose

PlaneGroup = Literal["SO2", "O2", None]
NEIGHBOURS = 10


class TangentFrames(Transform):
    """Gives a mesh or a point cloud ``basis``, ``normal``, edges in both directions, ``edge_psi`` and ``group``.

    ψ is the transport by the least rotation between the two normals. A mesh's edges are its faces', and its faces are
    first wound consistently. Boundaries, degenerate or repeated faces and non-manifold edges are accepted. A cloud's
    edges join nearest neighbours, and its normals are ``data.normal`` or else estimated, without an orientation.

    Vertices that coincide, as at a seam, are one point of the surface. The first has its edges. Each of the others has
    the same frame, and one edge to the first. Closed bodies that touch stay apart.

    A closed body's normals point outwards. An open mesh's point to the side that most of its faces' area shows.
    ``framed_pose`` remembers where the surface lay, so that frames which a later rotation leaves behind are refused.

    Args:
        group: The default is ``"SO2"`` where the surface has an orientation, and ``"O2"`` where it has none. Set
            ``"O2"`` for a dataset that holds both kinds, since a batch has one group.
        k: The number of neighbours in a point cloud. Ties are all kept.

    Example:
        >>> corners = torch.tensor([[0.0, 0, 0], [1, 0, 0], [0, 1, 0]])
        >>> triangle = TangentFrames()(Data(pos=corners, face=torch.tensor([[0], [1], [2]])))
        >>> triangle.group, triangle.edge_psi.shape, triangle.normal[0].tolist()
        ('SO2', torch.Size([6, 2, 2]), [0.0, 0.0, 1.0])
    """

    def __init__(self, group: PlaneGroup = None, *, k: int = NEIGHBOURS) -> None:
        choose("group", group, PlaneGroup)
        check_count("k", k, 2)
        self.group = group
        self.k = k

    def forward(self, data: Data) -> Data:
        surfaces = read_surfaces(data, "TangentFrames")
        check_unframed(data)
        planes = [find_planes(data, surface, self.k) for surface in surfaces]
        is_oriented = all(own.oriented.all() for own in planes)
        if self.group == "SO2" and not is_oriented:
            raise ValueError(
                "This surface has no orientation, so its potential needs reflections. Use 'O2', or give a cloud its "
                "normals."
            )
        set_frames(data, surfaces, planes, self.group or ("SO2" if is_oriented else "O2"))
        return data


class Planes(NamedTuple):
    """The normals of a surface's distinct points, whether their signs mean anything, and the edges between them."""

    normal: np.ndarray
    oriented: np.ndarray
    edges: np.ndarray


def find_planes(data: Data, surface: Joined, k: int = NEIGHBOURS) -> Planes:
    points = surface.points
    if surface.face is not None:
        sides = np.stack([surface.face.ravel(), np.roll(surface.face, -1, 1).ravel()])
        edges = both_ways(sides[:, sides[0] != sides[1]], len(points))
        return Planes(*mesh_normals(points, surface.triangles(), edges), edges)

    edges = _nearest(points, k)
    if "normal" not in data:
        return Planes(cloud_normals(points, edges), np.zeros(len(points), bool), edges)
    normal = _given_normals(data, surface)
    check_normals_fit(points, normal, edges)
    return Planes(normal, np.ones(len(points), bool), edges)


def set_frames(data: Data, surfaces: Sequence[Joined], planes: Sequence[Planes], group: str) -> None:
    pos = data.pos
    normal = np.zeros(pos.shape)
    basis = np.zeros((*pos.shape, 2))
    edges = []
    potentials = []
    for surface, own in zip(surfaces, planes, strict=True):
        axes = tangent_axes(own.normal)
        normal[surface.nodes] = own.normal[surface.place]
        basis[surface.nodes] = axes[surface.place]

        copies = np.flatnonzero(surface.first[surface.place] != np.arange(len(surface.place)))
        links = np.stack([copies, surface.first[surface.place[copies]]])
        local = np.hstack([surface.first[own.edges], links, links[::-1]])
        edges.append(surface.nodes[local])
        potentials.append(least_rotation(surface.points, axes, surface.place[local], ~own.oriented))

    edge_index = torch.from_numpy(np.hstack(edges)).to(pos.device)
    EdgeSet.of(data).replace(edge_index, as_pos(np.concatenate(potentials), data))
    nodes = NodeSet.of(data)
    nodes.set({"basis": as_pos(basis, data), "normal": as_pos(normal, data)})
    nodes.declare("group", group)
    remember_pose(data)


def as_pos(values: np.ndarray, data: Data) -> Tensor:
    """A tensor with the dtype and the device of ``data.pos``."""
    return cast_like(torch.from_numpy(values), data.pos)


def check_unframed(data: Data) -> None:
    stale = [name for name in ("basis", "hierarchy") if name in data]
    if "modes" in (types := NodeSet.of(data).types()) and turns(types["modes"]):
        stale.append("modes")
    if stale:
        raise ValueError(
            "The graph already has a basis, or what was built in one, and its typed features would not follow a new "
            f"one. Delete {' and '.join(stale)} first."
        )
    if "face" not in data and "edge_index" in data:
        warnings.warn(
            "The graph has edges but no face, so it is read as a point cloud and its edges are replaced. If it is a "
            "mesh, leave out FaceToEdge. If it is a cloud, delete edge_index.",
            stacklevel=4,
        )


def _nearest(points: np.ndarray, k: int) -> np.ndarray:
    # Neighbours that tie for the last place are all kept. Else rounding, and so the pose, would choose among them.
    tree = KDTree(points)
    near = tree.query_ball_point(points, 1.0001 * tree.query(points, [min(k + 1, len(points))])[0][:, 0])
    edges = np.stack([np.concatenate(near), np.arange(len(points)).repeat([len(row) for row in near])])
    return both_ways(edges[:, edges[0] != edges[1]], len(points))


def _given_normals(data: Data, surface: Joined) -> np.ndarray:
    """A repeated point has the mean of its normals or, where they cancel, the first."""
    if data.normal.shape != data.pos.shape or not (data.normal.isfinite().all() and data.normal.any(1).all()):
        raise ValueError(
            "normal must hold a finite vector, not zero, for each point. Delete it to have normals estimated."
        )
    given = unit(data.normal.detach().cpu().double().numpy()[surface.nodes])
    total = sum_by(surface.place, given, len(surface.points))
    return np.where(np.linalg.norm(total, axis=1, keepdims=True) > 0.03, unit(total), given[surface.first])


def least_rotation(points: np.ndarray, axes: np.ndarray, edges: np.ndarray, may_mirror: np.ndarray) -> np.ndarray:
    """Each edge's rotation nearest to B_uᵀ B_v or, between opposite sides where u ``may_mirror``, its reflection."""
    source, target = edges
    overlap = axes[source].mT @ axes[target]
    facing = overlap[:, 0, 0] * overlap[:, 1, 1] - overlap[:, 0, 1] * overlap[:, 1, 0]
    sign = np.where(may_mirror[source] & (facing < -1e-3), -1.0, 1.0)

    def nearest(m: np.ndarray, sign: np.ndarray) -> np.ndarray:
        return (m[:, 0, 0] + sign * m[:, 1, 1]) + 1j * (m[:, 1, 0] - sign * m[:, 0, 1])

    # Between opposite normals every half turn is as short. Take the one about the edge or, if that runs along them,
    # about the line to the centroid, or to some vertex.
    turn = nearest(overlap, sign)
    for towards in (None, points.mean(0), *points[:: len(points) // 4 + 1]):
        tied = np.flatnonzero(abs(turn) < 1e-3)
        start = points[source[tied]]
        end = points[target[tied]]
        line = unit(start - end if towards is None else (start + end) / 2 - towards)[:, None]
        turn[tied] = nearest((line @ axes[source[tied]]).mT @ (line @ axes[target[tied]]), sign[tied])
    turn[abs(turn) < 1e-9] = 1
    turn /= abs(turn)
    return np.stack([turn.real, -sign * turn.imag, turn.imag, sign * turn.real], 1).reshape(-1, 2, 2)
