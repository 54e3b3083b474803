"""Reading the attributes of `Data` and `HeteroData` that have a meaning: groups, types, nodes and edges."""

from collections.abc import Iterator
from typing import Any, TypeAlias

import torch
from torch import Tensor
from torch_geometric.data import Batch, Data, HeteroData
from torch_geometric.data.storage import BaseStorage

from ..groups import Group, get_group
from ..reps import Rep

Graph: TypeAlias = Data | HeteroData

_NEVER_PER_EDGE = ("x", "pos", "image", "basis", "sensor_frame", "gauge", "batch", "ptr", "face", "n_id", "input_id")


def setting(data: Graph, store: BaseStorage, key: str) -> Any:
    """A string attribute of the store, or else of the whole graph. Batching makes it a list, which must agree."""
    value = store.get(key, data.stores[0].get(key))
    if type(value) is not list:
        return value
    if not all(isinstance(entry, str | Rep | Group) for entry in value):
        raise ValueError(f"{key} must be a string, got {value!r:.80}. Store str(irreps): PyG takes Irreps apart.")
    parse = Rep if key.endswith("_irreps") else get_group
    if len({parse(entry) for entry in set(value)}) > 1:
        raise ValueError(
            f"The graphs of this batch disagree on {key}: {sorted(set(map(str, value)))}. Batch them apart."
        )
    return value[0]


def declared_types(data: Graph, store: BaseStorage) -> dict[str, Rep]:
    """The type of each attribute ``key`` of the store that has a ``<key>_irreps``."""
    types = {key: setting(data, store, f"{key}_irreps") for key in store}
    return {key: Rep(value) for key, value in types.items() if value is not None}


def structure_group(data: Graph, store: BaseStorage, extra: tuple[Rep, ...] = ()) -> Group:
    """Where the store's ``edge_psi`` lies: ``group``, else the group that a type's prefix names, else SO(d)."""
    if (name := setting(data, store, "group")) is not None:
        return get_group(name)
    types = [rep for other in data.stores for rep in declared_types(data, other).values()]
    named = {rep.group for rep in (*types, *extra) if rep._prefixed}
    if len(named) > 1:
        raise ValueError(f"The feature types name several groups, {sorted(map(str, named))}. Set data.group.")
    if named:
        return named.pop()
    psi = store.edge_psi
    if not isinstance(psi, Tensor) or psi.dim() != 3:
        raise ValueError(shape_advice(psi))
    return get_group(f"SO{psi.size(-1)}")


def shape_advice(psi: Any) -> str:
    got = f"shape {list(psi.shape)}" if isinstance(psi, Tensor) else "None" if psi is None else type(psi).__name__
    return (
        f"edge_psi must be a tensor with one matrix per edge, [E, d, d], got {got}. torsor_pyg.potentials builds it "
        "from poses, quaternions, axis-angle vectors or angles."
    )


def potential_stores(data: Graph) -> list[BaseStorage]:
    """The edge stores that carry a potential, of which there must be one."""
    stores = [store for store in data.edge_stores if "edge_psi" in store]
    if not stores:
        raise ValueError(
            "The graph has no edge_psi. Set it to one matrix per edge, [E, d, d]; torsor_pyg.potentials builds it "
            "from poses or bases."
        )
    if any("edge_index" not in store for store in stores):
        raise ValueError(
            "The graph has edge_psi but no edge_index. Keep edge_index: sparse adjacency is not supported."
        )
    return stores


def endpoints(data: Graph, store: BaseStorage) -> tuple[BaseStorage, BaseStorage]:
    """The node stores of an edge store's sources and targets."""
    return (data[store._key[0]], data[store._key[-1]]) if isinstance(data, HeteroData) else (store, store)


def count_nodes(data: Graph, store: BaseStorage) -> int:
    """``num_nodes``, also where only our own attributes or the edges tell it."""
    if "num_nodes" not in store:
        for key in ("x", "pos", "basis", "sensor_frame", "gauge"):
            if isinstance(store.get(key), Tensor):
                return store[key].size(0)
    if (count := store.num_nodes) is None:
        raise ValueError(f"Cannot tell how many nodes of type {store._key!r} there are. Set its num_nodes.")
    return int(count)


def edge_keys(data: Graph, store: BaseStorage) -> Iterator[str]:
    """The attributes with one entry per edge, ``edge_index`` aside.

    A length that could as well mean one entry per node or per graph counts only under a name that contains "edge".
    """
    count = store.edge_index.size(1)
    ambiguous = isinstance(data, Data) and count in (count_nodes(data, store), num_graphs(data))
    for key in store:
        if key in ("edge_index", "group", "gauge_group") or key.endswith("_irreps") or key.startswith("edge_label"):
            continue
        if length(data, store, key) == count and ("edge" in key or not (ambiguous or key in _NEVER_PER_EDGE)):
            yield key


def length(data: Graph, store: BaseStorage, key: str) -> int | None:
    """How many entries an attribute has, along the axis on which PyG concatenates it."""
    value = store[key]
    if getattr(value, "ndim", 0):
        axis = data.__cat_dim__(key, value, store)
        return value.shape[axis] if isinstance(axis, int) else None
    return len(value) if isinstance(value, list) and not isinstance(data, Batch) else None


def num_graphs(data: Graph) -> int:
    return data.num_graphs if isinstance(data, Batch) else 1


def plain_index(edge_index: Tensor) -> Tensor:
    """An ordinary int64 tensor. An `EdgeIndex` would carry its claims about order into every result."""
    return (edge_index.as_tensor() if hasattr(edge_index, "as_tensor") else edge_index).long()


def working_precision(psi: Tensor) -> Tensor:
    """Matrices in a dtype that linear algebra supports."""
    return psi.to(torch.promote_types(psi.dtype, torch.float32))
