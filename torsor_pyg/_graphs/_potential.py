"""One homogeneous graph, checked and ready for the paper's constructions."""

from typing import NamedTuple

import torch
from torch import Tensor
from torch_geometric.data import Data

from .._precision import working_dtype
from ..groups import Group
from ..groups._internal import contains, refine
from ..reps import Rep, RepLike
from ..reps._internal import require_lengths
from ._check import check_weights
from ._edge_set import EdgeSet
from ._forest import compose, spanning_forest, steps_to_parent
from ._node_set import NodeSet
from ._tensors import conjugate, in_chunks


class Potential(NamedTuple):
    edge_index: Tensor
    psi: Tensor
    group: Group
    num_nodes: int

    @classmethod
    def of(cls, data: Data) -> "Potential":
        if not isinstance(data, Data):
            raise ValueError(
                f"Expected Data or a Batch, got {type(data).__name__}. Read a file with torsor_pyg.io.read_g2o, and "
                "join a list with Batch.from_data_list. For HeteroData, call to_homogeneous(), then set group and "
                "x_irreps on the result, since it drops them."
            )
        (edges,) = EdgeSet.with_potential(data)
        edges.check()
        edges.check_membership()
        return cls(edges.index, edges.psi, edges.group, edges.sources.count)

    def weighted_edges(self, data: Data) -> tuple["Potential", Tensor]:
        """The edges that frustration counts, which are no loops and have some weight, and their weights."""
        weight = data.get("edge_weight")
        check_weights(weight, signed=False)
        weight = self.psi.new_ones(len(self.psi)) if weight is None else weight
        kept = (self.edge_index[0] != self.edge_index[1]) & (weight > 0)
        return self._replace(edge_index=self.edge_index[:, kept], psi=self.psi[kept]), weight[kept]

    def with_float64(self) -> "Potential":
        """Itself, on a device that has float64. The tree's frames need one."""
        if not self.psi.is_mps:
            return self
        return self._replace(edge_index=self.edge_index.cpu(), psi=self.psi.cpu())

    def double(self) -> "Potential":
        moved = self.with_float64()
        return moved._replace(psi=moved.psi.double())

    def tree_frames(self) -> tuple[Tensor, Tensor]:
        """ψ_rv in float64 for each node v, along a spanning tree, and the root r."""
        forest = spanning_forest(self.edge_index, self.num_nodes)
        # Without this, the rounding of a million steps would add up to frames that are not in the group.
        steps = in_chunks(
            lambda edge: refine(self.group, steps_to_parent(edge, self.psi, self.group).double()), forest.edge
        )
        return compose(steps, forest.parent, forest.depth, forest.height), forest.root

    def tree_gauge(self) -> Tensor:
        """The gauge that makes ψ the identity on the spanning tree."""
        dtype = working_dtype(self.psi)
        frames, _ = self.with_float64().tree_frames()
        return in_chunks(lambda rows: self.group.inverse(rows).to(dtype).contiguous(), frames).to(self.psi.device)

    def in_frames(self, frames: Tensor) -> Tensor:
        """ψ_ru ψ_uv ψ_vr: for tree frames, the product round the cycle that each edge closes with the tree."""
        return conjugate(frames, self.psi, self.group.inverse(frames), *self.edge_index)

    def tolerance(self, atol: float | None) -> float:
        return max(1e-3, 16 * torch.finfo(self.psi.dtype).eps) if atol is None else atol


def read_typed(data: Data, irreps: RepLike | None) -> tuple[Potential, Tensor, Rep]:
    potential, weight = Potential.of(data).weighted_edges(data)
    rep = NodeSet.of(data).types().get("x") if irreps is None else Rep(irreps)
    if rep is None:
        raise ValueError("The field has no type. Pass irreps, such as '1x1o' or 'SO2:1x1', or set data.x_irreps.")
    if rep.group.dim != potential.group.dim or not contains(rep.group, potential.group):
        raise ValueError(
            f"'{rep}' is a type of {rep.group}, but the potential lies in {potential.group}. Use one of its types."
        )
    require_lengths(rep, "The connection Laplacian")
    return potential, weight, rep


def require_reverses(potential: Potential) -> None:
    source, target = potential.edge_index
    one_way = ~torch.isin(source * potential.num_nodes + target, target * potential.num_nodes + source)
    if one_way.any():
        u, v = potential.edge_index[:, one_way][:, 0].tolist()
        raise ValueError(f"The edge {u} → {v} has no reverse. Apply torsor_pyg.transforms.ToUndirected first.")
