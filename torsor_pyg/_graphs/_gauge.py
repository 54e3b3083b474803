"""What a change of gauge does to each of a graph's attributes."""

import warnings
from collections.abc import Mapping
from typing import NamedTuple

from torch import Tensor
from torch_geometric.data.storage import BaseStorage

from .._precision import cast_like, matmul, working_precision
from ..groups import Group, get_group
from ..groups._internal import contains, embed
from ..reps import Rep, RepLike
from ..reps._internal import check_features, turns
from ._check import check_shapes
from ._edge_set import EdgeSet
from ._hierarchy import change_level_gauges, has_levels
from ._node_set import NodeSet
from ._store import AnyData, Store
from ._tensors import conjugate

Types = RepLike | Mapping[str, RepLike] | None


def given_types(irreps: Types) -> dict[str, Rep]:
    if irreps is None:
        return {}
    return {key: Rep(value) for key, value in irreps.items()} if isinstance(irreps, Mapping) else {"x": Rep(irreps)}


def checked_types(owner: Store, given: dict[str, Rep]) -> dict[str, Rep]:
    """The declared types and the given ones, which must agree, and turn in no more dimensions than ψ can carry."""
    types = owner.types()
    for key, rep in given.items():
        if key in owner.store and types.setdefault(key, rep) != rep:
            raise ValueError(f"The type '{rep}' was given for {key}, but the graph declares '{types[key]}'. Drop one.")
    dim = max(edges.psi.size(-1) for edges in EdgeSet.with_potential(owner.data))
    for key, rep in types.items():
        if rep.group.dim > dim and turns(rep):
            raise ValueError(
                f"{key} has the type '{rep}' of {rep.group}, but edge_psi holds {dim}×{dim} matrices. Use a type of "
                "the potential's group, such as 'SO2:8x0+4x1' for 2×2."
            )
    return types


def gauge_groups(data: AnyData, given: dict[str, Rep], chosen: Group | None = None) -> dict[str | None, Group]:
    """The group that each node type's gauges come from. The one node type of a `Data` is None."""
    groups: dict[str | None, Group] = {}
    for edges in EdgeSet.with_potential(data):
        structure = edges.structure_group(given.values())
        check_shapes(edges.store.edge_index, edges.psi, structure)
        edges.check_ends()
        for nodes in (edges.sources, edges.targets):
            group = _gauge_group(nodes, structure, chosen)
            # A node that meets edges of several groups keeps to the smallest.
            earlier = groups.get(nodes.key)
            if earlier is None or contains(earlier, group):
                groups[nodes.key] = group
            elif not contains(group, earlier):
                raise ValueError(f"Nodes {nodes.key!r} meet both {earlier} and {group}. Set their gauge_group.")
    return groups


def _gauge_group(nodes: NodeSet, structure: Group, chosen: Group | None) -> Group:
    allowed = get_group(nodes.setting("gauge_group") or structure)
    group = chosen or allowed
    for outer, inner in ((structure, allowed), (allowed, group)):
        if not contains(outer, inner):
            raise ValueError(
                f"Gauges from {inner} would take this graph out of {outer}. Use a subgroup, which lies in the "
                "top left of the larger matrices, or set data.group to a group that holds both."
            )
    return group


class _Change(NamedTuple):
    """The new frames of one node type."""

    group: Group
    gauge: Tensor
    inverse: Tensor


def apply_gauge(
    data: AnyData, gauges: Mapping[str | None, Tensor], groups: Mapping[str | None, Group], given: dict[str, Rep]
) -> AnyData:
    """Rewrite a shallow copy's attributes, replacing tensors and never editing them."""
    if missing := [key for key in given if not any(key in store for store in data.stores)]:
        raise ValueError(f"A type was given for {missing[0]}, but the graph has no such attribute.")
    changes = {key: _Change(group, gauges[key], group.inverse(gauges[key])) for key, group in groups.items()}
    for edges in EdgeSet.all(data):
        if edges.targets.key in changes and "edge_index" in edges.store:
            _change_edges(edges, changes, given)
    for nodes in NodeSet.all(data):
        if nodes.key in changes:
            _change_features(nodes, changes[nodes.key], given)
            _change_frames(nodes, changes[nodes.key])
    return data


def _change_edges(edges: EdgeSet, changes: Mapping[str | None, _Change], given: dict[str, Rep]) -> None:
    store = edges.store
    source, target = edges.index
    at_target = changes[edges.targets.key]
    if edges.has_potential:
        dim = edges.psi.size(-1)
        left = embed(changes[edges.sources.key].inverse, dim)
        store.edge_psi = conjugate(left, edges.psi, embed(at_target.gauge, dim), source, target)
        if "edge_information" in store:
            store.edge_information = _turn_information(store.edge_information, embed(at_target.gauge, dim), target)
        if has_levels(edges.data):
            change_level_gauges(edges.data, left, embed(at_target.gauge, dim))
    for key, rep in checked_types(edges, given).items():
        if _per_edge(edges, key):
            store[key] = _turn(store, key, rep, at_target.group, at_target.inverse.to(target.device)[target], "edge")


def _turn_information(information: Tensor, gauge: Tensor, target: Tensor) -> Tensor:
    """g2o's error is a translation and a turn, both in the axes of the edge's target."""
    dim = gauge.size(-1) - 1
    turns = cast_like(gauge[:, :dim, :dim], information)[target]
    axes = embed(turns, information.size(-1)).clone()
    if dim == 3:
        axes[:, 3:, 3:] = turns
    return matmul(axes.mT, matmul(information, axes))


def _change_features(nodes: NodeSet, change: _Change, given: dict[str, Rep]) -> None:
    types = checked_types(nodes, given)
    _check_undeclared(nodes.store, types, len(change.gauge), change.group)
    for key, rep in types.items():
        if not _per_edge(nodes, key):
            nodes.store[key] = _turn(nodes.store, key, rep, change.group, change.inverse, "node")


def _change_frames(nodes: NodeSet, change: _Change) -> None:
    store = nodes.store
    group, gauge, inverse = change
    for key in set(store) & {"sensor_frame", "basis", "gauge"}:
        if store[key].dim() != 3 or len(store[key]) != len(gauge) or store[key].size(2) < group.dim:
            raise ValueError(
                f"{key} must hold a matrix for each of {len(gauge)} nodes, with {group.dim} columns, got "
                f"{list(store[key].shape)}."
            )
    if "sensor_frame" in store:
        frames = store.sensor_frame
        store.sensor_frame = matmul(_beside(frames, inverse, frames.size(1)), frames).to(frames.dtype)
    if "basis" in store:
        store.basis = _followed_by(store.basis, gauge)
    nodes.set({"gauge": _followed_by(store.gauge, gauge) if "gauge" in store else gauge})


def _followed_by(frames: Tensor, gauge: Tensor) -> Tensor:
    return matmul(frames, _beside(frames, gauge, frames.size(2))).to(frames.dtype)


def _beside(frames: Tensor, gauge: Tensor, dim: int) -> Tensor:
    """The gauge in that size, on the frames' device, and in their precision or float32."""
    return cast_like(embed(gauge, dim), working_precision(frames[:0]))


def _per_edge(owner: Store, key: str) -> bool:
    """Whether a typed attribute belongs to the edges. In a `Data`, they share a store with the nodes."""
    store = owner.store
    if owner.key is not None:
        return "edge_index" in store
    if "edge" in key:
        return True
    return key not in ("x", "y") and NodeSet.of(owner.data).count != len(store[key]) == store.num_edges


def _turn(store: BaseStorage, key: str, rep: Rep, group: Group, inverse: Tensor, level: str) -> Tensor:
    value = store[key]
    if not turns(rep):
        if value.dim() > 1 and value.is_floating_point():
            check_features(rep, value, key)
        return value
    if not contains(rep.group, group):
        raise ValueError(f"{key} has the type '{rep}' of {rep.group}, on which gauges from {group} do not act.")
    check_features(rep, value, key)
    if value.dim() < 2 or len(value) != len(inverse):
        raise ValueError(
            f"{key} has a type, so it needs a row for each of the {len(inverse)} {level}s, but its shape is "
            f"{list(value.shape)}. A value of the whole graph has no frame: drop its type."
        )
    return rep.act(embed(inverse, rep.group.dim), value)


def _check_undeclared(store: BaseStorage, types: dict[str, Rep], num_nodes: int, group: Group) -> None:
    def spell(channels: int, turning: bool) -> str:
        if group.name in ("SO3", "O3"):
            return f"{channels}x{'1o' if turning else '0e'}"
        return f"{group}:{channels}x{'standard' if turning else 'trivial'}"

    if "x" in store and "x" not in types:
        raise ValueError(
            "x has no declared type, so there is no telling how it turns with the frames. Set data.x_irreps to its "
            f"type, or pass it as irreps=. If x holds only scalars, that is '{spell(store.x.size(-1), False)}'; two "
            f"vectors would be '{spell(2, True)}'."
        )
    y = store.get("y")
    per_node = isinstance(y, Tensor) and y.dim() > 1 and len(y) == num_nodes and y.numel() > num_nodes
    if "y" not in types and per_node and y.is_floating_point():
        warnings.warn(
            "y has a row per node but no type, so it stays as it is while the frames change. If it holds vectors, set "
            f"data.y_irreps = '{spell(1, True)}'; if scalars, '{spell(y.size(-1), False)}'.",
            stacklevel=2,
        )
