"""The direction to each neighbour."""

import torch
from e3nn import o3
from torch import Tensor
from torch_geometric.data import Data

from .._graphs import EdgeSet, are_homogeneous, check_basis
from .._options import check_count
from ..groups import get_group
from ..groups._internal import Euclidean, contains
from ..potentials import to_local
from ..reps import Rep
from ..reps._internal import from_terms, power, vector_type
from ._base import Transform
from ._stale_frames import check_frames_fit


class EdgeDirection(Transform):
    """Sets ``edge_dir``, the direction from each edge's target to its source in the target's frame.

    It reads ``pos`` and ``basis``, and also sets ``edge_dir_irreps`` and the distance ``edge_length``, ``[E, 1]``. With
    tangent bases the direction is projected on the plane. Where there is none, as on a loop, it is zero. Of rigid
    poses it reads the axes. Apply this after the last change to the edges.

    Args:
        max_degree: Give the direction's harmonics from degree 0 to this, each of length 1, for `SteerableConv`. Degree
            1 is the direction itself, and by default it stands alone.
    """

    def __init__(self, max_degree: int | None = None) -> None:
        if max_degree is not None:
            check_count("max_degree", max_degree, 0, 11)
        self.max_degree = max_degree

    def forward(self, data: Data) -> Data:
        if not isinstance(data, Data) or any(key not in data for key in ("pos", "basis", "edge_index")):
            raise ValueError(
                "EdgeDirection needs a Data or Batch with pos, basis and edge_index. TangentFrames makes the last two."
            )
        edges = EdgeSet.of(data)
        check_basis(data.basis)
        check_frames_fit(data)
        axes, group = data.basis, edges.named_group()
        has_origins = axes.size(1) == data.pos.size(1) + 1 and bool(are_homogeneous(axes))
        if has_origins:
            axes = axes[:, :-1, :-1]
            if group is None and not (edges.has_potential and edges.psi.size(-1) == axes.size(1)):
                group = get_group(f"SE{axes.size(1)}")
        source, target = edges.index
        offset = data.pos[source] - data.pos[target]
        local, length = to_local(offset, axes[target]), offset.norm(dim=1, keepdim=True)
        reach = local.norm(dim=1, keepdim=True)
        defined = reach > 100 * torch.finfo(local.dtype).eps * length  # Below that, rounding would pick the direction.
        direction = local / reach.masked_fill(~defined, 1) * defined

        dim = local.size(1)
        prefix = f"SO{dim}" if group is None or contains(get_group(f"SO{dim}"), group) or group.dim > dim else f"O{dim}"
        degrees = [1] if self.max_degree is None else list(range(self.max_degree + 1))
        if has_origins and isinstance(group, Euclidean):
            if degrees[-1] > 1:
                raise ValueError(
                    f"{group} has no type for harmonics above degree 1. Lower max_degree, or use the rotations alone "
                    f"by setting data.group = 'SO{dim}' before the edges are built."
                )
            kinds = Rep("1xtrivial", group=group), vector_type(group)
            irreps = str(from_terms(kinds[0], [term for n in degrees for term in kinds[n].terms]))
            values = torch.cat([_harmonic(direction, n) for n in degrees], 1)
        elif dim == 3:
            irreps = str(o3.Irreps([(1, (n, (-1) ** n)) for n in degrees]))
            values = o3.spherical_harmonics(degrees, direction, False, "norm")
        elif dim == 2 or degrees[-1] < 2:
            names = [str(n) if dim == 2 else ("trivial", "standard")[n] for n in degrees]
            irreps = f"{prefix}:{'+'.join(f'1x{name}' for name in names)}"
            values = torch.cat([_harmonic(direction, n) for n in degrees], 1)
        else:
            raise ValueError(f"Harmonics above degree 1 need 2 or 3 axes, and basis has {dim}. Lower max_degree.")
        edges.set({"edge_dir": values, "edge_length": length})
        edges.declare("edge_dir_irreps", irreps)
        return data


def _harmonic(direction: Tensor, degree: int) -> Tensor:
    if degree < 2:
        return direction if degree else torch.ones_like(direction[:, :1])
    return torch.stack(power(direction[:, 0], direction[:, 1], degree), 1)
