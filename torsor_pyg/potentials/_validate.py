"""The check of a whole graph."""

from typing import Any

from torch import Tensor

from .._graphs import (
    AnyData,
    EdgeSet,
    NodeSet,
    Store,
    check_frames,
    check_values,
    check_weights,
    checked_types,
    describe_edge,
)
from .._precision import refuse_complex, working_precision
from ..reps import Rep, RepLike
from ..reps._internal import check_features, turns


def validate(
    data: AnyData, *, synchronized: str | Tensor | None = None, irreps: RepLike | None = None, rtol: float = 0.1
) -> None:
    """Check a graph's potential: its shape and length, that it lies in the group, and that ψ_vu = ψ_uv⁻¹.

    Rounding to 4 decimals or to half precision passes. So do edges that are stored in one direction only. Reverse
    edges are compared within one set of nodes, and never across a bipartite edge type.

    Args:
        data: A `Data`, `HeteroData` or `Batch`.
        synchronized: A field that is known to satisfy f_u = ρ(ψ_uv) f_v, or the name of the node attribute that holds
            one. Only this can show the opposite convention, or one-way edges that were reordered.
        irreps: That field's type, where the data does not declare it.
        rtol: The RMS of the field's residuals that is accepted, relative to the field.

    Raises:
        ValueError: The message names the worst edge and the likely cause.

    Example:
        >>> from torch_geometric.data import Data
        >>> quarter_turn = torch.tensor([[0.0, -1], [1, 0]])
        >>> data = Data(edge_index=torch.tensor([[0, 1], [1, 0]]), edge_psi=quarter_turn.repeat(2, 1, 1), num_nodes=2)
        >>> validate(data)
        Traceback (most recent call last):
        ValueError: edge_psi of edge 0 (0 → 1) is not the inverse of its reverse edge's: ...
        >>> data.edge_psi[1] = quarter_turn.T
        >>> validate(data)
    """
    for edges in EdgeSet.with_potential(data):
        try:
            _check_edges(edges)
            if synchronized is not None and edges.count:
                _check_field(edges, synchronized, irreps, rtol)
        except ValueError as error:
            if edges.key is None:
                raise
            raise ValueError(f"In the edge type {edges.key}: {error}") from None
    for store in data.stores:
        for key, rep in checked_types(Store(data, store), {}).items():
            if turns(rep) or store[key].dim() > 1:
                refuse_complex(key, store[key])
                check_features(rep, store[key][:0].float(), key)


def _check_edges(edges: EdgeSet) -> None:
    edges.check()
    size = edges.sources.count, edges.targets.count
    check_values(edges.index, edges.psi, edges.group, size, bipartite=edges.bipartite)
    check_weights(edges.store.get("edge_weight"))
    for nodes in (edges.sources, edges.targets):
        if "sensor_frame" in nodes.store:
            check_frames(nodes.store.sensor_frame, edges.group, "sensor_frame", nodes.count)


def _field(nodes: NodeSet, field: Any, irreps: RepLike | None) -> tuple[Tensor, Rep]:
    if isinstance(field, str):
        if field not in nodes.store:
            raise ValueError(f"synchronized names {field!r}, but the nodes have no such attribute.")
        irreps = irreps or nodes.types().get(field)
        field = nodes.store[field]
    if irreps is None:
        raise ValueError("The synchronized field has no type. Pass irreps, such as irreps='1x1o'.")
    rep = Rep(irreps)
    check_features(rep, field, "the synchronized field")
    if len(field) != nodes.count:
        raise ValueError(f"The synchronized field has {len(field)} rows for {nodes.count} nodes.")
    # Scalars agree under any potential, and would only dilute the evidence.
    parts = rep.split(working_precision(field.detach()))
    turning = rep.join([part * (not block.trivial) for part, (_, block) in zip(parts, rep.terms, strict=True)])
    if not turning.any():
        raise ValueError("The synchronized field is scalar or zero, so it says nothing of edge_psi. Use vectors.")
    return turning, rep


def _check_field(edges: EdgeSet, field: str | Tensor, irreps: RepLike | None, rtol: float) -> None:
    edge_index = edges.index
    at_sources, rep = _field(edges.sources, field, irreps)
    at_targets, _ = _field(edges.targets, field, irreps)
    f_u = at_sources[edge_index[0]]
    f_v = at_targets[edge_index[1]]
    ours = (f_u - rep.act(edges.psi, f_v)).square().sum(1)
    opposite = (f_u - rep.act(edges.group.inverse(edges.psi), f_v)).square().sum(1)
    energy = f_u.square().sum()
    reversed_fits = 4 * opposite.sum() < ours.sum() > 1e-4 * energy
    if not reversed_fits and ours.sum() <= rtol**2 * energy:
        return
    cause = (
        "It fits the inverses, so edge_psi follows the opposite convention, or Data.coalesce() reordered the edges. "
        "ψ_uv takes coordinates in the target's frame to the source's: for rotations, use edge_psi.mT."
        if reversed_fits
        else "It does not fit the inverses either. The edges may have been reordered without edge_psi, as "
        "Data.coalesce() and EdgeIndex.sort_by do. If the potential is only noisy, raise rtol."
    )
    raise ValueError(
        f"The field is not synchronized: its residuals are {float(ours.sum() / energy) ** 0.5:.2g} of its size, and "
        f"largest on {describe_edge(edge_index, int(ours.argmax()))}. {cause}"
    )
