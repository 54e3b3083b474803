"""The U-Net on a graph with frames."""

import re
from collections.abc import Iterable
from typing import Literal, NamedTuple

import torch
from torch import Tensor
from torch_geometric.data import Batch, Data

from .._graphs import Checker, EdgeSet, NodeSet, check_edge_attr, node_areas
from .._options import check_count, choose
from ..groups._internal import contains
from ..nn import AlignedPool, CoarsePool, CoarseUnpool, LayerNorm, Linear, PreparedGraph, TorsorBlock
from ..ops import add_up, take
from ..reps import Rep, RepLike
from ..reps._internal import Block, check_features, equivariant_maps, from_terms, parse_block, turns, vector_type
from ..transforms import check_frames_fit, coarse_levels
from ._edge_geometry import EdgeGeometry

Output = Literal["node", "graph"]


class _Edges(NamedTuple):
    """One level's edges, as its layers take them."""

    graph: PreparedGraph
    edge_dir: Tensor | None
    edge_attr: Tensor | None


class _Surroundings(torch.nn.Module):
    """Describes the edges around each node. Attention could not: its weights add up to 1, whatever the edges are."""

    def __init__(self, hidden: Rep, steer: Rep, width: int) -> None:
        super().__init__()
        inner = max(32, 2 * width)  # Rich edges, such as a protein's relative poses, get more room.
        self.mlp = torch.nn.Sequential(
            torch.nn.Linear(width, inner), torch.nn.SiLU(), torch.nn.Linear(inner, inner // 2)
        )
        self.steer = steer
        moments = from_terms(hidden, [(inner // 2 * channels, block) for channels, block in steer.terms])
        self.lin = Linear(moments, hidden, _partial=True)

    def forward(self, graph: Data, edges: _Edges) -> Tensor:
        assert edges.edge_attr is not None
        values = self.mlp(edges.edge_attr.to(self.lin.weight.dtype))
        target = graph.edge_index[1].long()
        if edges.edge_dir is None:
            moments = add_up(values, target, graph.num_nodes)
        else:
            sums = add_up((edges.edge_dir[:, :, None] * values[:, None]).flatten(1), target, graph.num_nodes)
            parts = self.steer.split(sums.unflatten(1, (self.steer.dim, -1)).mT)
            moments = torch.cat([part.flatten(1) for part in parts], 1)
        degree = add_up(moments.new_ones(target.size(0)), target, graph.num_nodes)
        return self.lin(moments / degree.clamp_min(1)[:, None])


class TorsorUNet(torch.nn.Module):
    """A U-Net of `TorsorBlock` on the levels of `Coarsen`, for any graph with a potential.

    It sees a fixed number of edges away, so on a surface it learns the mesh as well. `HeatNet` does not.

    It takes a `Data` or a `Batch` whose ``x`` has the type ``irreps_in``. Its output turns with the gauge as
    ``irreps_out`` says, and no rigid motion or scaling of ``pos`` changes it otherwise. Pooling weighs the nodes by
    ``area``, if the data has it. ``edge_weight`` is not read.

    Args:
        irreps_in: The type of ``x``.
        irreps_out: The type of the output, of the same group.
        hidden: The type on every level. The default has 48 scalars, and 16 channels each of vectors and of every other
            kind in the input or the output, and of those that lead to the output's.
        levels: How many of the coarser levels it uses.
        blocks: The number of blocks on each level, on the way down and again on the way up.
        heads: The number of heads in each block.
        per: A row of output for each ``"node"``, or the mean over each ``"graph"``. Unless it is all scalars, that mean
            is `AlignedPool`'s: in the frame of the graph's first node, and for connected graphs only.
        geometry: Read each edge's direction, length and bending from ``pos`` and ``basis``.
        edge_dim: The width of ``data.edge_attr``: scalar features of the finest level's edges. Without it,
            ``edge_attr`` is not read.
        dropout: As for `TorsorBlock`.

    Example:
        >>> from torsor_pyg.transforms import Coarsen, TangentFrames
        >>> cloud = Data(pos=torch.randn(50, 3), x=torch.ones(50, 1), x_irreps="O2:1x0")
        >>> TorsorUNet("O2:1x0", "O2:3x0+1x1", levels=1)(Coarsen(1)(TangentFrames()(cloud))).shape
        torch.Size([50, 5])
    """

    def __init__(
        self,
        irreps_in: RepLike,
        irreps_out: RepLike,
        *,
        hidden: RepLike | None = None,
        levels: int = 3,
        blocks: int = 1,
        heads: int = 2,
        per: Output = "node",
        geometry: bool = True,
        edge_dim: int | None = None,
        dropout: float = 0.0,
    ) -> None:
        super().__init__()
        check_count("levels", levels, 0)
        check_count("blocks", blocks)
        choose("per", per, Output)
        self.irreps_in = Rep(irreps_in)
        self.irreps_out = Rep(irreps_out)
        self.hidden = rep = _default_hidden(self.irreps_in, self.irreps_out) if hidden is None else Rep(hidden)
        if rep.group != self.irreps_in.group:
            raise ValueError(f"hidden, '{rep}', and irreps_in, '{self.irreps_in}', need the same prefix.")
        self.per = per
        self.edge_dim = edge_dim
        self._geometry = EdgeGeometry(rep.group) if geometry else None
        self._checker = Checker("first")
        steer = self._geometry.irreps if self._geometry else None
        one = from_terms(rep, [(1, parse_block(rep.group, "trivial"))])
        start = self.irreps_in + one
        _check_hidden(start, rep, self.irreps_out, steer or one, (2 * levels + 1) * blocks)

        widths = [self._geometry.width if self._geometry else 0] * (levels + 1)
        widths[0] += edge_dim or 0
        self.embed = Linear(start, rep, _partial=True)
        self.surroundings = torch.nn.ModuleList(_Surroundings(rep, steer or one, width) for width in widths if width)

        def stage(width: int) -> torch.nn.ModuleList:
            return torch.nn.ModuleList(
                TorsorBlock(rep, steer, edge_dim=width or None, heads=heads, dropout=dropout) for _ in range(blocks)
            )

        self.down = torch.nn.ModuleList(map(stage, widths))
        self.up = torch.nn.ModuleList(map(stage, widths[:-1]))
        self.lifts = torch.nn.ModuleList(Linear(rep, rep) for _ in range(levels))
        self.pool = CoarsePool(rep, check="never")
        self.unpool = CoarseUnpool(rep, check="never")
        self.norm = LayerNorm(rep)
        self.head = Linear(rep, self.irreps_out)
        self.readout = AlignedPool(self.irreps_out) if per == "graph" and turns(self.irreps_out) else None

    def forward(self, data: Data) -> Tensor:
        """Features of the type ``irreps_out``, with a row for each node or each graph."""
        graphs = self._read(data)
        batch_size = 1 if data.batch is None else data.num_graphs
        x = self.embed(torch.nn.functional.pad(data.x, (0, 1), value=1.0))

        skips = []
        for depth, graph in enumerate(graphs):
            edges = self._edges(graph, depth, batch_size)
            x = self.pool(x, graph) if depth else x
            if depth < len(self.surroundings):
                x = x + self.surroundings[depth](graph, edges).to(x.dtype)
            x = _run(self.down[depth], x, edges)
            skips.append((x, edges))

        for depth in reversed(range(len(self.up))):
            skip, edges = skips[depth]
            x = _run(self.up[depth], skip + self.unpool(self.lifts[depth](x), graphs[depth + 1]), edges)
        out = self.head(self.norm(x))
        return out if self.per == "node" else self._mean(out, data, skips[0][1].graph, batch_size)

    def _read(self, data: Data) -> list[Data]:
        """The graph, checked, and its levels."""
        if not isinstance(data, Data):
            raise ValueError(f"TorsorUNet takes a Data or a Batch, got {type(data).__name__}. Call model(data).")
        if data.batch is not None and not isinstance(data, Batch):
            raise ValueError("The graph has a batch vector but is no Batch. Join the graphs with Batch.from_data_list.")
        (edges,) = EdgeSet.with_potential(data)
        check_features(self.irreps_in, data.x)
        if data.x.dim() != 2:
            raise ValueError(f"x must have shape [N, dim], got {list(data.x.shape)}. Join graphs with PyG's Batch.")
        count = data.x.size(0)
        group = self.hidden.group
        self._checker(group, data.edge_index, data.edge_psi, None, (count, count))
        declared = NodeSet.of(data).types().get("x", self.irreps_in)
        if declared != self.irreps_in and (turns(declared) or turns(self.irreps_in)):
            raise ValueError(f"The data declares x as '{declared}', but the model takes '{self.irreps_in}'.")
        named = edges.setting("group") and edges.group
        if named and not contains(group, named):
            raise ValueError(f"The data's group is {named}, but the model's types are of {group}. Use {named}'s types.")
        if self._geometry:
            self._geometry.check(data, count)
            check_frames_fit(data)

        wanted = len(self.up)
        levels = coarse_levels(data) if wanted else []
        if len(levels) < wanted:
            raise ValueError(
                f"The model uses {wanted} coarser levels, and the graph has {len(levels)}. Apply Coarsen({wanted}), or "
                f"pass levels={len(levels)}."
            )
        return [data, *levels[:wanted]]

    def _edges(self, graph: Data, depth: int, batch_size: int) -> _Edges:
        count = graph.num_nodes
        prepared = PreparedGraph(graph.edge_index, graph.edge_psi, self.hidden, count, check=False)
        edge_dir, scalars = self._geometry(graph, _batch(graph), batch_size) if self._geometry else (None, None)
        if self.edge_dim and not depth:
            given = check_edge_attr(graph.edge_attr, self.edge_dim, graph.edge_index.size(1))
            assert given is not None
            scalars = given if scalars is None else torch.cat([scalars, given], 1)
        return _Edges(prepared, edge_dir, scalars)

    def _mean(self, x: Tensor, data: Data, graph: PreparedGraph, batch_size: int) -> Tensor:
        batch = _batch(data)
        area = node_areas(data).to(x.dtype)
        share = area / take(add_up(area, batch, batch_size), batch)
        if self.readout is None:
            return add_up(x * share[:, None], batch, batch_size)
        sizes = add_up(torch.ones_like(area), batch, batch_size)
        return self.readout(x * share[:, None], graph, batch=batch, batch_size=batch_size) * sizes[:, None]

    def extra_repr(self) -> str:
        return f"'{self.irreps_in}', '{self.irreps_out}', hidden='{self.hidden}', per={self.per!r}"


def _batch(graph: Data) -> Tensor:
    return graph.edge_index.new_zeros(graph.num_nodes, dtype=torch.long) if graph.batch is None else graph.batch


def _run(blocks: torch.nn.Module, x: Tensor, edges: _Edges) -> Tensor:
    for block in blocks.children():
        x = block(x, edges.graph, edge_dir=edges.edge_dir, edge_attr=edges.edge_attr)
    return x


def _default_hidden(given: Rep, out: Rep) -> Rep:
    ends = given + out
    group = ends.group
    scalar = parse_block(group, "trivial")
    vector = vector_type(group)

    def with_kinds(blocks: Iterable[Block]) -> Rep:
        return from_terms(ends, [(48, scalar), *((16, block) for block in dict.fromkeys(blocks) if not block.trivial)])

    kinds = [block for _, block in (*vector.terms, *ends.terms)]
    missed = _unreached(given + from_terms(ends, [(1, scalar)]), [scalar, *kinds], out, vector, len(kinds))
    return with_kinds([*kinds, *(parse_block(group, name) for block in missed for name in _leading_to(block.name))])


def _leading_to(name: str) -> list[str]:
    """The kinds between vectors and that one, since a direction changes a frequency or a degree by 1."""
    if name == "0o":
        return ["1e"]
    if not (match := re.fullmatch(r"(\d+)([eo]?)(?:sign)?", name)):
        return []
    is_spatial = bool(match[2])
    return [f"{n}{'eo'[n % 2]}" if is_spatial else str(n) for n in range(2, int(match[1]) + is_spatial)]


def _unreached(start: Rep, kinds: list[Block], out: Rep, steer: Rep, steps: int) -> list[Block]:
    """The output's kinds to which so many steps among the hidden ones do not lead."""
    reached = {block for _, block in start.terms}
    for _ in range(min(steps, len(kinds))):
        pairs = [(block, factor) for block in reached for _, factor in steer.terms]
        reached |= {kind for kind in kinds if any(len(equivariant_maps(pair, kind)) for pair in pairs)}
    held = [kind for kind in kinds if kind in reached]
    return [wanted for _, wanted in out.terms if not any(len(equivariant_maps((kind,), wanted)) for kind in held)]


def _check_hidden(start: Rep, hidden: Rep, out: Rep, steer: Rep, steps: int) -> None:
    """Refuse inputs that nothing would read, and outputs that would always be zero."""
    kinds = [block for _, block in (hidden + start + out).terms[: len(hidden.terms)]]  # The sum checks the groups.
    for _, given in start.terms:
        if not any(len(equivariant_maps((given,), kind)) for kind in kinds):
            raise ValueError(f"hidden, '{hidden}', cannot hold '{given.name}' features. Add some channels of them.")
    if missed := _unreached(start, kinds, out, steer, steps):
        raise ValueError(
            f"Nothing leads from the input to the '{missed[0].name}' in '{out}' by way of hidden, '{hidden}', so that "
            "output would always be zero. With geometry=True, each block can change a frequency or a degree by 1: "
            "give hidden those in between, and the model enough blocks. Or give the input such features."
        )
