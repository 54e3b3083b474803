"""A graph as a solver sees it: each edge and its reverse, merged into one measurement."""

from typing import NamedTuple

import torch
from torch import Tensor

from ..groups import Group
from ..groups._internal import refine
from ..ops import check_indices
from ._check import describe_edge, explain_reverse
from ._pairing import pair_edges
from ._potential import Potential
from ._tensors import in_chunks


class Measurements(NamedTuple):
    """On the CPU, in float64, and differentiable.

    Attributes:
        first: The stored edge that gives each measurement its direction.
        second: The other stored edge that it stands for or, if there is none, the same again.
        partner: The first's partner in the `Pairing`, also where the two differ too much to merge, or else the first.
        owner: Each stored edge's measurement.
    """

    u: Tensor
    v: Tensor
    first: Tensor
    second: Tensor
    partner: Tensor
    owner: Tensor
    num_nodes: int

    @classmethod
    def of(cls, potential: Potential, *, one_way: bool = False) -> "Measurements":
        """Unless ``one_way``, refuse an edge that lacks its reverse."""
        edge_index = potential.edge_index.cpu()
        psi = potential.psi.detach().cpu()
        check_indices(edge_index, potential.num_nodes)
        edges = torch.arange(len(psi))
        half = len(psi) // 2
        inverses = potential.group.inverse(psi)
        if torch.equal(edge_index[:, :half], edge_index[:, half:].flip(0)) and torch.equal(inverses[:half], psi[half:]):
            partner = merged = edges.roll(half)  # As the readers and ToUndirected leave them.
        else:
            partner = _partners(edge_index, psi, potential.group, one_way)
            # Repeated measurements can be near enough to pass for each other's reverses, and still differ.
            merged = torch.where(torch.linalg.matrix_norm((inverses - psi[partner]).float()) < 1e-5, partner, edges)
            merged = torch.where(merged[merged] == edges, merged, edges)
        is_first = edges <= merged
        first = is_first.nonzero()[:, 0]
        return cls(
            u=edge_index[0, first],
            v=edge_index[1, first],
            first=first,
            second=merged[first],
            partner=partner[first],
            owner=(is_first.cumsum(0) - 1)[edges.minimum(merged)],
            num_nodes=potential.num_nodes,
        )

    def rotations(self, psi: Tensor, group: Group) -> Tensor:
        """The mean of the two directions, without the rounding of its storage."""
        psi = psi.cpu()

        def merge(first: Tensor, second: Tensor) -> Tensor:
            forward, backward = psi.index_select(0, first).double(), psi.index_select(0, second).double()
            return refine(group, torch.where((first == second)[:, None, None], forward, (forward + backward.mT) / 2))

        return in_chunks(merge, self.first, self.second)

    def weights(self, weight: Tensor | None) -> Tensor:
        """Half of the sum over each measurement's stored edges."""
        stored = torch.ones(len(self.owner), dtype=torch.float64) if weight is None else weight.cpu().double()
        return stored.new_zeros(len(self.first)).index_add(0, self.owner, stored / 2)


def _partners(edge_index: Tensor, psi: Tensor, group: Group, one_way: bool) -> Tensor:
    """Each edge's partner, or itself."""
    partner, inverse, error = pair_edges(edge_index, psi, group)
    if error.any() and not one_way:
        raise ValueError(explain_reverse(edge_index, psi.double(), error))
    if (inverse < 0).any() and not one_way:
        raise ValueError(
            f"Synchronization needs both directions, but {describe_edge(edge_index, int(inverse.argmin()))} has no "
            "reverse. Apply torsor_pyg.transforms.ToUndirected first."
        )
    return torch.where(partner < 0, torch.arange(len(partner)), partner)
