"""Adding the reverse of each edge."""

import warnings
from typing import Any, NamedTuple

import torch
from torch import Tensor

from .._graphs import AnyData, EdgeSet, check_membership, describe_edge, pair_edges
from ..groups import Group
from ..reps._internal import turns
from ._base import Transform


class ToUndirected(Transform):
    """Adds (v, u) with ψ_uv⁻¹ for every edge (u, v) that lacks it, after the existing edges.

    Nothing is merged, so repeated measurements stay. If both directions exist and disagree, each gets its own reverse,
    with a warning. A new edge copies its other attributes; one that turns with the frames is refused. A bipartite edge
    type ``(a, name, b)`` is paired with ``(b, "rev_" + name, a)``, which is made if it does not exist.

    Example:
        >>> from torch_geometric.data import Data
        >>> quarter_turn = torch.tensor([[[0.0, -1], [1, 0]]])
        >>> data = ToUndirected()(Data(edge_index=torch.tensor([[0], [1]]), edge_psi=quarter_turn, num_nodes=2))
        >>> data.edge_index.tolist()
        [[0, 1], [1, 0]]
        >>> data.edge_psi[1].tolist()
        [[0.0, 1.0], [-1.0, 0.0]]
    """

    def forward(self, data: AnyData) -> AnyData:
        sets = {edges.key: edges for edges in EdgeSet.checked(data)}
        for key, edges in sets.items():
            if not edges.bipartite:
                _reverses(edges, _unpaired(edges.index, edges.psi, edges.group)).append_to(edges)
                continue
            source, name, target = key
            if name.startswith("rev_") and (target, name[4:], source) in sets:
                continue
            reverse = (target, f"rev_{name}", source)
            if reverse in sets:
                _complete_each_other(edges, sets[reverse])
            else:
                _make_reverse_type(edges, reverse)
        return data


class _Reverses(NamedTuple):
    """New edges, and the set whose edges they reverse."""

    origin: EdgeSet
    edge_index: Tensor
    values: dict[str, Any]

    def append_to(self, edges: EdgeSet) -> None:
        if not self.edge_index.size(1):
            return
        if set(self.values) != set(edges.names()):
            raise ValueError(f"The edge types {self.origin.key} and {edges.key} need the same attributes to be paired.")
        edges.append(self.edge_index, self.values)


def _complete_each_other(edges: EdgeSet, back: EdgeSet) -> None:
    joint = torch.cat([edges.joint_index(), back.joint_index()], 1)
    lacking = _unpaired(joint, torch.cat([edges.psi, back.psi]), edges.group)
    # Both are read before either is written, since appending to a batch moves its edges.
    for_back = _reverses(edges, lacking[lacking < edges.count])
    for_edges = _reverses(back, lacking[lacking >= edges.count] - edges.count)
    for_back.append_to(back)
    for_edges.append_to(edges)


def _make_reverse_type(edges: EdgeSet, key: tuple[str, str, str]) -> None:
    edges.check_membership()
    _, edge_index, values = _reverses(edges, torch.arange(edges.count, device=edges.index.device))
    if edges.has_potential:
        values["edge_psi"] = values["edge_psi"].contiguous()
    back = EdgeSet(edges.data, edges.data[key])
    back.copy_settings(edges)
    back.put(edge_index, values)


def _unpaired(edge_index: Tensor, psi: Tensor, group: Group) -> Tensor:
    check_membership(edge_index, psi, group)
    partner, _, error = pair_edges(edge_index, psi, group)
    if (error := error * (edge_index[0] != edge_index[1])).any():
        warnings.warn(
            f"{int((error > 0).sum())} edges disagree with their reverses, and "
            f"{describe_edge(edge_index, int(error.argmax()))} most. Each is kept as an edge of its own, which is "
            "right for distinct links and for separate measurements. If PyG's ToUndirected or coalesce made them, they "
            "are wrong: start again from the original edges.",
            stacklevel=2,
        )
    return (partner < 0).nonzero()[:, 0]


def _reverses(edges: EdgeSet, index: Tensor) -> _Reverses:
    for key, rep in edges.types().items():
        if len(index) and key in edges.names() and turns(rep):
            raise ValueError(
                f"{key} has the type '{rep}' and lives in each edge's target frame, so a reversed edge cannot copy "
                f"it. Apply ToUndirected first, and compute {key} afterwards."
            )
    source, target = edges.index
    values = edges.gather(index)
    if edges.has_potential:
        values["edge_psi"] = edges.group.inverse(values["edge_psi"])
    return _Reverses(edges, torch.stack([target[index], source[index]]), values)
