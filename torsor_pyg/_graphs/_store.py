"""What nodes and edges have in common: settings, typed attributes, and a batch's records of them."""

from collections.abc import Iterable
from typing import Any, TypeAlias

import numpy as np
import torch
from torch import Tensor
from torch_geometric.data import Batch, Data, HeteroData
from torch_geometric.data.storage import BaseStorage

from .._upstream import batch_slices, is_batch, set_batch_slices, store_key
from ..groups import Group, get_group
from ..ops import empty
from ..reps import Rep
from ..reps._internal import names_group
from ._tensors import in_chunks

AnyData: TypeAlias = Data | HeteroData


class Store:
    """One of PyG's stores, together with the graph that gives its attributes their meaning. It holds no copies.

    PyG records where each graph's share of a batch's attributes lies, and never updates that. So whoever changes an
    attribute's length, or adds one, has to record it, or the batch could not be taken apart again.

    Attributes:
        key: The node type or the edge type, or None in a `Data`.
    """

    def __init__(self, data: AnyData, store: BaseStorage) -> None:
        self.data = data
        self.store = store
        self.key = store_key(store)

    def setting(self, name: str) -> Any:
        """A string attribute of the store, or else of the whole graph. Batching makes it a list, which must agree."""
        value = self.store.get(name, self.data.stores[0].get(name))
        if type(value) is not list:
            return value
        if not all(isinstance(entry, str | Rep | Group) for entry in value):
            raise ValueError(f"{name} must be a string, got {value!r:.80}. Store str(irreps): PyG takes Irreps apart.")
        parse = Rep if name.endswith("_irreps") else get_group
        if len({parse(entry) for entry in set(value)}) > 1:
            raise ValueError(
                f"The graphs of this batch disagree on {name}: {sorted(set(map(str, value)))}. Batch them apart."
            )
        return value[0]

    def declare(self, name: str, value: object) -> None:
        """Set what `setting` reads. A batch holds it once for each graph."""
        self.store[name] = [value] * self.data.num_graphs if is_batch(self.data) else value
        self._record_settings([name])

    def copy_settings(self, other: "Store") -> None:
        """Take over another store's own group and types."""
        settings = {name: value for name, value in other.store.items() if name == "group" or name.endswith("_irreps")}
        self.store.update(settings)
        self._record_settings(settings)

    def types(self) -> dict[str, Rep]:
        """The type of each attribute that has a ``<name>_irreps``."""
        types = {name: self.setting(f"{name}_irreps") for name in self.store}
        return {name: Rep(value) for name, value in types.items() if value is not None}

    def named_group(self, extra: Iterable[Rep] = ()) -> Group | None:
        """``group``, else the group that the prefix of any of the graph's types, or of an ``extra`` one, names."""
        if (name := self.setting("group")) is not None:
            return get_group(name)
        types = [rep for other in self.data.stores for rep in Store(self.data, other).types().values()]
        named = {rep.group for rep in (*types, *extra) if names_group(rep)}
        if (gauges := self.setting("gauge_group")) is not None:  # The types are then of the gauge group.
            named -= {get_group(gauges)}
        if len(named) > 1:
            raise ValueError(f"The feature types name several groups, {sorted(map(str, named))}. Set data.group.")
        return named.pop() if named else None

    def axis(self, name: str) -> Any:
        """The axis along which PyG concatenates an attribute."""
        return self.data.__cat_dim__(name, self.store[name], self.store)

    def take(self, name: str, index: Tensor) -> Any:
        """Those entries of an attribute."""
        value = self.store[name]
        if isinstance(value, list):
            return [value[i] for i in index.tolist()]
        axis = self.axis(name)
        if isinstance(value, np.ndarray):
            return value.take(index.cpu().numpy(), axis)
        if axis == 0 and type(value) is Tensor:
            return in_chunks(lambda rows: value.index_select(0, rows), index.to(value.device))
        return value.index_select(axis, index.to(value.device))

    def _join(self, name: str, first: Any, second: Any) -> Any:
        """Two runs of an attribute's entries as one."""
        if isinstance(first, list):
            return first + second
        axis = self.axis(name)
        if isinstance(first, np.ndarray):
            return np.concatenate([first, second], axis)
        if type(first) is not Tensor or first.dtype != second.dtype or first.requires_grad or second.requires_grad:
            return torch.cat([first, second], axis)
        shape = list(first.shape)
        shape[axis] += second.size(axis)
        return torch.cat([first, second], axis, out=empty(first, *shape))

    def _length(self, name: str) -> int | None:
        """How many entries an attribute has, along its `axis`."""
        value = self.store[name]
        if getattr(value, "ndim", 0):
            axis = self.axis(name)
            return value.shape[axis] if isinstance(axis, int) else None
        return len(value) if isinstance(value, list) and not isinstance(self.data, Batch) else None

    def _slices(self, name: str) -> object:
        """Where each graph's share of an attribute starts, if a batch has a record of it."""
        return batch_slices(self.data, self.store).get(name)

    def _could_follow(self, name: str, slices: object) -> bool:
        """False where a batch's records show that its graphs hold other shares of the attribute than these."""
        recorded = self._slices(name)
        if isinstance(recorded, Tensor) and isinstance(slices, Tensor):
            return torch.equal(recorded, slices.to(recorded))
        return True

    def _record_settings(self, names: Iterable[str]) -> None:
        if is_batch(self.data):
            set_batch_slices(self.data, self.store, torch.arange(self.data.num_graphs + 1), dict.fromkeys(names))

    def _no_offsets(self, names: Iterable[str]) -> dict[str, Tensor | None]:
        """The record of attributes to whose values batching added nothing."""
        return {name: torch.zeros(self.data.num_graphs, dtype=torch.long) for name in names}
