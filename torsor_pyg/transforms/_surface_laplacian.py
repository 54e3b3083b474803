"""Areas, the intrinsic Laplacian and its modes."""

from collections.abc import Mapping, Sequence

import numpy as np
import torch
from torch import Tensor
from torch_geometric.data import Data

from .._graphs import NodeSet, check_basis
from .._options import check_count
from .._upstream import is_batch
from ..groups._internal import contains
from ..reps import Rep, RepLike
from ..reps._internal import Block, from_terms, turns
from ._base import Transform
from ._discrete_surface import DiscreteSurface
from ._joining import Joined, read_surfaces
from ._stale_frames import check_frames_fit
from ._tangent_frames import as_pos, find_planes

# For each kind of feature, its eigenvalues and its modes at the points.
Spectra = list[tuple[np.ndarray, np.ndarray]]


class SurfaceLaplacian(Transform):
    """Gives a mesh or a point cloud ``area``, ``laplacian``, and the ``modes`` that `Diffusion` needs.

    A mesh's Laplacian is Sharp and Crane's, from ``robust_laplacian``: intrinsic and Delaunay, so no weight is
    negative. A cloud's comes from Voronoi cells in the tangent planes. Its edges are its own, and ``edge_index`` is
    left alone. Apply this after the last change to ``pos``.

    ``data.laplacian`` is a dict of ``edge_index``, in both directions, ``edge_weight``, ``diagonal``, ``piece_index``,
    and ``eigenvalues`` with a row for each graph. Vertices that coincide share their area and their modes, and the
    first has the edges. A vertex of no face has no area, and the modes of the nearest that has.

    Args:
        irreps: The type that will be diffused. Only its kinds of feature matter. All but scalars, which are the
            default, need the ``basis`` of `TangentFrames`, and get the modes of the connection Laplacian.
        modes: How many modes are kept for each component of a feature. With 0, none are computed.
    """

    def __init__(self, irreps: RepLike | None = None, *, modes: int = 64) -> None:
        check_count("modes", modes, 0)
        self.irreps = Rep("1x0e" if irreps is None else irreps)
        self.modes = modes

    def forward(self, data: Data) -> Data:
        joined = read_whole_surfaces(data, "SurfaceLaplacian")
        basis = read_basis(data, self.irreps) if turns(self.irreps) else None
        surfaces = [DiscreteSurface(own, None if "face" in data else find_planes(data, own).normal) for own in joined]
        counts = {block: self.modes for _, block in self.irreps.terms if self.modes}
        set_laplacians(data, surfaces, self.irreps, counts, basis)
        return data


def read_whole_surfaces(data: Data, user: str, *, join_bodies: bool = False) -> list[Joined]:
    surfaces = read_surfaces(data, user, join_bodies=join_bodies)
    if data.batch is not None and not is_batch(data):
        raise ValueError(f"{user} takes one surface, or a Batch. Apply it before joining the graphs.")
    return surfaces


def read_basis(data: Data, irreps: Rep) -> np.ndarray:
    """The tangent frames, which must suit that type."""
    group = NodeSet.of(data).named_group()
    if "basis" not in data or data.basis.shape != (len(data.pos), 3, 2) or group is None or group.dim != 2:
        raise ValueError(f"Modes of '{irreps}' need tangent frames. Apply TangentFrames first.")
    if not contains(irreps.group, group) or irreps.group.dim != 2:
        raise ValueError(f"The surface's group is {group}, and '{irreps}' is no type of it. Use its prefix.")
    check_basis(data.basis)
    check_frames_fit(data)
    return data.basis.detach().cpu().double().numpy()


def set_laplacians(
    data: Data, surfaces: Sequence[DiscreteSurface], like: Rep, counts: Mapping[Block, int], basis: np.ndarray | None
) -> list[Spectra]:
    """Store what `SurfaceLaplacian` does, with so many modes for each kind, and give each surface's spectra."""
    stored = [from_terms(like, [(count * block.dim, block)]) for block, count in counts.items()]
    scalar_modes = next((count for block, count in counts.items() if block.trivial), 0)
    found = []
    modes = []
    laplacians = []
    for surface in surfaces:
        axes = None if basis is None else basis[surface.nodes]
        spectra = [surface.modes(from_terms(like, [(1, block)]), count, axes) for block, count in counts.items()]
        parts = [surface.at_nodes(vectors, kind, axes) for (_, vectors), kind in zip(spectra, stored, strict=True)]
        found.append(spectra)
        modes.append([as_pos(part, data) for part in parts])
        laplacians.append(_describe(data, surface, spectra, scalar_modes))

    nodes = NodeSet.of(data)
    nodes.set({"area": as_pos(np.concatenate([own.area[own.owner] * own.share for own in surfaces]), data)})
    nodes.set_by_graph("laplacian", laplacians)
    if counts:
        nodes.set({"modes": torch.cat([torch.cat(parts, 1) for parts in modes])})
        nodes.declare("modes_irreps", str(sum(stored)))
    return found


def _describe(data: Data, surface: DiscreteSurface, spectra: Spectra, scalar_modes: int) -> dict[str, Tensor]:
    """``piece_index`` pairs each node with its piece's first, where the modes leave the pieces' constants out."""
    count = len(surface.owner)
    edges = surface.weights.tocoo()
    edge_index = surface.first[np.stack([edges.row, edges.col])]
    piece_index = np.zeros((2, 0), int)
    if scalar_modes and surface.is_shattered(scalar_modes):
        starts = surface.first[np.unique(surface.piece, return_index=True)[1]]
        piece_index = np.stack([np.arange(count), starts[surface.piece[surface.owner]]])
    return {
        "edge_index": torch.from_numpy(edge_index).to(data.pos.device),
        "edge_weight": as_pos(edges.data, data),
        "diagonal": as_pos(np.bincount(edge_index[0], edges.data, count), data),
        "piece_index": torch.from_numpy(piece_index).to(data.pos.device),
        "eigenvalues": as_pos(np.hstack([np.zeros(0), *(values for values, _ in spectra)])[None], data),
    }
