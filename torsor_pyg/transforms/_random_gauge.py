"""A random change of every node's frame."""

from .._graphs import AnyData, EdgeSet, NodeSet, Types, apply_gauge, gauge_groups, given_types
from ..groups import Group, get_group
from ..groups._internal import contains, is_built_in
from ._base import Transform


class RandomGauge(Transform):
    """Draws an independent frame for each node, and rewrites the graph in those frames.

    It tests an equivariant model, whose answers must not change, and augments only one that is not equivariant. The
    gauge is kept as ``data.gauge``. Draws come from torch's global generator, which differs in every loader worker.

    Args:
        irreps: The type of ``x``, or a dict of types by attribute, where the data declares none.
        group: Draw from this group instead of the graph's own. A graph without ``edge_psi`` then starts from
            identities.

    Example:
        >>> from torch_geometric.data import Data
        >>> data = Data(x=torch.randn(2, 3), x_irreps="1x1o", edge_index=torch.tensor([[0], [1]]))
        >>> gauged = RandomGauge(group="SO3")(data)
        >>> torch.allclose(gauged.gauge @ gauged.x[:, :, None], data.x[:, :, None], atol=1e-5)
        True
    """

    def __init__(self, irreps: Types = None, group: str | Group | None = None) -> None:
        self.irreps = given_types(irreps)
        self.group = None if group is None else get_group(group)

    def forward(self, data: AnyData) -> AnyData:
        if self.group is not None:
            self._declare(data, self.group)
        groups = gauge_groups(data, self.irreps, self.group)
        like = EdgeSet.with_potential(data)[0].psi
        floats = [value for store in data.stores for value in store.values() if hasattr(value, "is_floating_point")]
        # As precise as the most precise attribute, or float64 features would be turned by a float32 rotation.
        dtype = max((value.dtype for value in floats if value.is_floating_point()), key=lambda dtype: dtype.itemsize)
        gauges = {
            nodes.key: groups[nodes.key].sample(nodes.count, dtype=dtype, device=like.device)
            for nodes in NodeSet.all(data)
            if nodes.key in groups
        }
        return apply_gauge(data, gauges, groups, self.irreps)

    def _declare(self, data: AnyData, group: Group) -> None:
        """Give the graph the identities that it lacks, and name its group where these gauges decide it."""
        for edges in EdgeSet.all(data):
            if "edge_index" not in edges.store:
                raise ValueError("The graph has no edge_index, so there is nothing to hold a potential.")
            started = not edges.has_potential
            if started:
                x = next((nodes.x for nodes in data.node_stores if "x" in nodes), None)
                dtype = x.dtype if x is not None and x.is_floating_point() else None
                edges.set({"edge_psi": group.identity(edges.count, dtype=dtype, device=edges.index.device)})
            if edges.setting("group") is not None:
                continue
            if started or (group.dim == edges.psi.size(-1) and contains(group, edges.structure_group())):
                edges.declare("group", group.name if is_built_in(group) else group)
