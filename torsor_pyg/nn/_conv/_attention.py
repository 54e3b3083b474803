"""Attention over neighbours."""

from __future__ import annotations

import torch
from torch import Tensor

from ..._graphs import Check, check_edge_attr
from ..._options import check_count
from ...ops import can_fuse, edge_sum, softmax, take
from ...reps import Rep, RepLike
from ...reps._internal import (
    Block,
    check_features,
    equivariant_maps,
    from_terms,
    has_points,
    is_point,
    keeps_lengths,
    parse_block,
    require_distances,
    squared_distance,
)
from .._edges import CheckedGraph, PreparedGraph
from .._node import Linear
from ._convolution import Features
from ._product_conv import ProductConvolution, check_edge_dir


class TorsorAttention(ProductConvolution):
    r"""A torsor convolution whose edge weights come from attention, and are the same in every gauge.

    .. math::
        f'_v = \sum_h K_h \sum_{(u, v)} \alpha^h_{uv} \rho(\psi_{uv})^{-1} f_u, \qquad
        \alpha^h_{uv} = \operatorname{softmax}_u
            \big(\langle Q_h f_v, \rho(\psi_{uv})^{-1} R_h f_u \rangle + b_h(e_{uv})\big)

    An empty neighbourhood gives zero. With ``irreps_edge``, each message is multiplied by the typed edge attribute a,
    as in `SteerableConv`, and the score gains :math:`\langle A_h f_v, a_{uv} \rangle`: a head can look along a
    direction that the node's own features give. Points, the ``standard`` features of SE(d), have no inner product, so
    the squared distance between query and key is subtracted instead.

    Args:
        irreps_in: The type of the input, or a pair of types for a bipartite graph.
        irreps_out: The type of the output.
        heads: The number of heads.
        key_channels: The channels of each kind of feature in a head's queries and keys.
        edge_dim: The width of ``edge_attr``: scalar edge features, which an MLP adds to the scores.
        irreps_edge: The type of ``edge_dir``, of the same group or a larger one.
        root_weight: Add an equivariant map of the node's own features.
        bias: Add a learned constant to the outputs that can take one.
        check: As for `TorsorConv`.

    Example:
        >>> from torsor_pyg.groups import get_group
        >>> edge_index = torch.tensor([[0, 1, 2], [1, 2, 0]])
        >>> edge_psi = get_group("SO3").sample(3)
        >>> attention = TorsorAttention("2x0e+1x1o", "4x0e+2x1o", heads=2, edge_dim=1)
        >>> attention(torch.randn(3, 5), edge_index, edge_psi, edge_attr=torch.rand(3, 1)).shape
        torch.Size([3, 10])
    """

    def __init__(
        self,
        irreps_in: RepLike | tuple[RepLike, RepLike],
        irreps_out: RepLike,
        *,
        heads: int = 1,
        key_channels: int = 4,
        edge_dim: int | None = None,
        irreps_edge: RepLike | None = None,
        root_weight: bool = False,
        bias: bool = False,
        check: Check = "first",
    ) -> None:
        check_count("edge_dim", edge_dim or 0, 0)
        out = Rep(irreps_out)
        scalar = from_terms(out, [(1, parse_block(out.group, "trivial"))])
        rep_edge = None if irreps_edge is None else Rep(irreps_edge)
        super().__init__(irreps_in, out, rep_edge or scalar, heads, "sum", root_weight, bias, check)
        self.irreps_edge = rep_edge
        self.heads, self.edge_dim = heads, edge_dim
        receiving = {block for _, block in self.irreps_root.terms}
        shared = [block for block in dict.fromkeys(block for _, block in self.irreps_in.terms) if block in receiving]
        if not shared or key_channels < 1:
            raise ValueError("Queries and keys need 1 or more key_channels of a kind of feature that both sides have.")
        self._keys = from_terms(out, [(heads * key_channels, block) for block in shared])
        self._head = from_terms(out, [(key_channels, block) for block in shared])
        require_distances(self._keys, "Attention")
        self._has_points = has_points(self._keys)
        self.query, self.key = Linear(self.irreps_root, self._keys), Linear(self.irreps_in, self._keys)
        if edge_dim:
            layers = torch.nn.Linear(edge_dim, 32), torch.nn.SiLU(), torch.nn.Linear(32, heads, bias=False)
            self.edge_score = torch.nn.Sequential(*layers)
        # The terms of edge_dir that the receiver's features can be compared with.
        self._aimed = [place for place, (_, block) in enumerate(self._steer.terms) if self._can_aim(block)]
        if self._aimed:
            self.aim = Linear(self.irreps_root, from_terms(out, [self._steer.terms[place] for place in self._aimed]))

    def _can_aim(self, block: Block) -> bool:
        if block.trivial or not keeps_lengths(block):
            return False
        return any(len(equivariant_maps((own,), block)) for _, own in self.irreps_root.terms)

    def forward(
        self,
        x: Features,
        edge_index: Tensor | PreparedGraph,
        edge_psi: Tensor | None = None,
        edge_attr: Tensor | None = None,
        edge_dir: Tensor | None = None,
    ) -> Tensor:
        """As `SteerableConv`, with ``edge_attr`` of shape ``[E, edge_dim]``. Both sides need features."""
        if isinstance(x, tuple | list):
            check_features(self.irreps_root, x[1], "the receiving side of x")  # type: ignore[arg-type]
        call = self._read(x, edge_index, edge_psi, None, None)
        call = call._replace(graph=call.graph._replace(edge_weight=None))  # A prepared graph's are for other layers.
        target, edge_psi = call.graph.edge_index[1], call.graph.edge_psi
        scores = self._compare(self.query(call.own), self.key(call.sent), call.graph)
        scores = scores * (self.heads / self._keys.dim) ** 0.5
        if (scalars := check_edge_attr(edge_attr, self.edge_dim, edge_psi.size(0))) is not None:
            scores = scores + self.edge_score(scalars.to(next(self.edge_score.parameters())))
        if self.irreps_edge is None:
            if edge_dir is not None:
                raise ValueError("The layer was built without irreps_edge, so it cannot read edge_dir. Give its type.")
            return self._convolve(call, steer=softmax(scores.to(edge_psi), target, call.graph.size[1]))

        edge_dir = check_edge_dir(edge_dir, self.irreps_edge, edge_psi.size(0)).to(edge_psi)
        if self._aimed:
            scores = scores + self._alignment(take(self.aim(call.own), target), edge_dir)
        shares = softmax(scores.to(edge_psi), target, call.graph.size[1])[:, None, :, None]
        steer = [(part[:, :, None] * shares).flatten(1, 2) for part in self.irreps_edge.split(edge_dir)]
        return self._convolve(call, steer=self._steer.join(steer))

    def _compare(self, queries: Tensor, keys: Tensor, graph: CheckedGraph) -> Tensor:
        """Each head's product of the receiver's query and the carried key, ``[E, heads]``."""
        if graph.prepared is not None and can_fuse(keys) and not self._has_points:
            route = graph.route()
            action = route.action(self._head, graph.dtype)
            pairs = zip(self._by_head(queries), self._by_head(keys), strict=True)
            by_head = [edge_sum(query, key, action, route.edges, subtract=False) for query, key in pairs]
            return route.restore(torch.stack(by_head, 1))
        source, target = graph.edge_index.unbind()
        ends = self._keys.split(take(queries, target)), self._keys.split(graph.carry(self._keys, take(keys, source)))
        products = [
            -squared_distance(block, query, key)[:, :, None] if is_point(block) else key * query
            for (_, block), query, key in zip(self._keys.terms, *ends, strict=True)
        ]
        return torch.stack([part.unflatten(1, (self.heads, -1)).sum((2, 3)) for part in products]).sum(0)

    def _by_head(self, x: Tensor) -> tuple[Tensor, ...]:
        parts = [part.flatten(1).unflatten(1, (self.heads, -1)).transpose(0, 1) for part in self._keys.split(x)]
        return torch.cat(parts, 2).unbind()

    def _alignment(self, aims: Tensor, edge_dir: Tensor) -> Tensor:
        """Each head's inner product of the receiver's aim and the edge's attribute, ``[E, heads]``."""
        assert self.irreps_edge is not None
        parts = self.irreps_edge.split(edge_dir)
        products = [
            (aim.unflatten(1, (-1, self.heads)) * parts[place][:, :, None]).sum((1, 3))
            for aim, place in zip(self.aim.irreps_out.split(aims), self._aimed, strict=True)
        ]
        return torch.stack(products).sum(0)
