"""The edges of one type, with everything that is stored per edge."""

import warnings
from collections.abc import Iterable, Mapping
from functools import cached_property
from typing import Any

import torch
from torch import Tensor
from torch_geometric.data import Batch, Data
from torch_geometric.utils import cumsum

from .._precision import refuse_complex
from .._upstream import drop_batch_slices, forget_attribute_kinds, is_batch, set_batch_slices
from ..groups import Group, get_group
from ..ops import check_indices
from ..reps import Rep
from ._check import check_edge_index, check_membership, check_shapes, explain_outsider, shape_advice
from ._node_set import NodeSet
from ._store import AnyData, Store
from ._tensors import plain_index

_NEVER_PER_EDGE = {"x", "pos", "image", "basis", "sensor_frame", "gauge", "face", "normal", "modes"}
_NEVER_PER_EDGE |= {"batch", "ptr", "n_id", "input_id"}  # PyG's loaders add these.


class EdgeSet(Store):
    """Edges without a potential have that of the trivial group, so that they need no code of their own."""

    @classmethod
    def all(cls, data: AnyData) -> list["EdgeSet"]:
        return [cls(data, store) for store in data.edge_stores]

    @classmethod
    def of(cls, data: Data) -> "EdgeSet":
        """The edges of a homogeneous graph, which need not exist yet."""
        return cls(data, data.stores[0])

    @classmethod
    def checked(cls, data: AnyData) -> list["EdgeSet"]:
        """All of them, after `check`."""
        sets = cls.all(data)
        for edges in sets:
            edges.check()
        return sets

    @classmethod
    def with_potential(cls, data: AnyData) -> list["EdgeSet"]:
        """Those that carry a potential, of which there must be one."""
        sets = [edges for edges in cls.all(data) if edges.has_potential]
        if not sets:
            raise ValueError(
                "The graph has no edge_psi, which holds one matrix per edge, [E, d, d]. First apply TangentFrames to a "
                "surface, or KNNGraph to points with a basis; or build it with torsor_pyg.potentials. If PyG's pooling "
                "dropped it, use Coarsen."
            )
        if any("edge_index" not in edges.store for edges in sets):
            raise ValueError(
                "The graph has edge_psi but no edge_index. Keep edge_index: sparse adjacency is not supported."
            )
        return sets

    # Reading

    @property
    def sources(self) -> NodeSet:
        return NodeSet(self.data, self.store if self.key is None else self.data[self.key[0]])

    @property
    def targets(self) -> NodeSet:
        return NodeSet(self.data, self.store if self.key is None else self.data[self.key[-1]])

    @property
    def bipartite(self) -> bool:
        return self.key is not None and self.key[0] != self.key[-1]

    @property
    def count(self) -> int:
        return self.store.edge_index.size(1)

    @property
    def index(self) -> Tensor:
        """``edge_index`` as a plain int64 tensor."""
        return plain_index(self.store.edge_index)

    def joint_index(self) -> Tensor:
        """The edges in one numbering of the nodes of all types."""
        index = self.index
        return index + index.new_tensor([[self.sources.offset], [self.targets.offset]])

    @property
    def has_potential(self) -> bool:
        return "edge_psi" in self.store

    @property
    def psi(self) -> Tensor:
        if self.has_potential:
            return self.store.edge_psi
        return self.group.identity(self.count, device=self.store.edge_index.device)

    @cached_property
    def group(self) -> Group:
        """The `structure_group`, as it was when this was first read."""
        return self.structure_group() if self.has_potential else get_group("SO1")

    def structure_group(self, extra: Iterable[Rep] = ()) -> Group:
        """Where ``edge_psi`` lies: the `named_group`, else SO(d)."""
        psi = self.store.edge_psi
        refuse_complex("edge_psi", psi)
        if not isinstance(psi, Tensor) or psi.dim() != 3:
            raise ValueError(shape_advice(psi))
        return self.named_group(extra) or get_group(f"SO{psi.size(-1)}")

    def names(self) -> list[str]:
        """The attributes with one entry per edge, ``edge_index`` aside."""
        names = []
        for name in self.store:
            if name == "edge_index" or name.startswith("edge_label") or self._length(name) != self.count:
                continue
            if "edge" in name or self.key is not None or self._only_fits_edges(name):
                names.append(name)
        return names

    def _only_fits_edges(self, name: str) -> bool:
        """Whether an attribute of the edges' length could not as well have one entry per node, or per graph."""
        if name in _NEVER_PER_EDGE or not self._could_follow(name, self._slices("edge_index")):
            return False
        per_node = self.count == self.sources.count and self._could_follow(name, self.store.get("ptr"))
        per_graph = self.count == (self.data.num_graphs if isinstance(self.data, Batch) else 1)
        if not per_node and not per_graph:
            return True
        if name != "y" and "node" not in name and f"{name}_irreps" not in self.store:
            warnings.warn(
                f"The length of {name}, {self.count}, fits the edges as well as the "
                f"{'nodes' if per_node else 'graphs'}, so it is left as it is. If it belongs to the edges, name it "
                f"edge_{name}.",
                stacklevel=3,
            )
        return False

    def gather(self, index: Tensor) -> dict[str, Any]:
        """Those entries of every edge attribute but ``edge_index``."""
        return {name: self.take(name, index) for name in self.names()}

    # Checking

    def check(self) -> None:
        """Check the shapes and, where there is a potential, the node numbers."""
        if "edge_index" not in self.store:
            raise ValueError("The graph has no edge_index. Keep edge_index: sparse adjacency is not supported.")
        if not self.has_potential:
            check_edge_index(self.store.edge_index)
            return
        check_shapes(self.store.edge_index, self.psi, self.group, self.store.get("edge_weight"))
        self.check_ends()

    def check_ends(self) -> None:
        source, target = self.index
        check_indices(source, self.sources.count)
        check_indices(target, self.targets.count)

    def check_membership(self) -> None:
        check_membership(self.index, self.psi, self.group)

    def explain_outsider(self, edge: int, distance: float) -> str:
        """Why an edge's matrix is that far from the group."""
        return explain_outsider(self.index, self.psi, self.group, edge, distance)

    # Editing

    def set(self, values: Mapping[str, Any]) -> None:
        """Store attributes with one entry per edge. A batch's edges must be in the order of their graphs."""
        self.store.update(values)
        if not is_batch(self.data):
            return
        offsets = self._no_offsets(values)
        if "edge_index" in values:
            starts = torch.stack([self.sources.store.ptr[:-1], self.targets.store.ptr[:-1]], 1)
            offsets["edge_index"] = starts[:, :, None].cpu()
        sizes = self.sources.store.batch[self.index[0]].bincount(minlength=self.data.num_graphs)
        set_batch_slices(self.data, self.store, cumsum(sizes).cpu(), offsets)

    def put(self, edge_index: Tensor, values: Mapping[str, Any]) -> None:
        """Store other edges, with all their attributes. In a batch, each graph's edges are brought together again."""
        values = {"edge_index": edge_index, **values}
        forget_attribute_kinds(self.store)
        if is_batch(self.data):
            graph = self.sources.store.batch[edge_index[0]]
            if (graph.diff() < 0).any():
                order = graph.argsort(stable=True)
                self.store.update(values)
                values = {name: self.take(name, order) for name in values}
        self.set(values)

    def keep(self, mask: Tensor) -> None:
        index = mask.nonzero()[:, 0]
        self.put(self.index[:, index], self.gather(index))

    def append(self, edge_index: Tensor, values: Mapping[str, Any]) -> None:
        """Add edges after the others, with a value for each of `names`."""
        joined = {name: self._join(name, self.store[name], value) for name, value in values.items()}
        self.put(self._join("edge_index", self.index, edge_index), joined)

    def replace(self, edge_index: Tensor, edge_psi: Tensor) -> None:
        """Store new edges, and drop everything that was stored about the old ones."""
        old = self.names() if "edge_index" in self.store else []
        stale = [entry for name in old for entry in (name, f"{name}_irreps") if entry in self.store]
        for name in stale:
            del self.store[name]
        if is_batch(self.data):
            drop_batch_slices(self.data, self.store, stale)
        self.put(edge_index, {"edge_psi": edge_psi})
