"""Merging repeated edges."""

import warnings

import torch
from torch import Tensor
from torch_geometric.utils import scatter

from .._graphs import AnyData, EdgeSet, check_weights, describe_edge, pair_edges
from .._precision import cast_like, in_float64
from ..groups._internal import group_mean
from ._base import Transform


class Coalesce(Transform):
    """Sorts the edges by source and then target, and merges repeated ones.

    All the measurements between two nodes, in either direction, become their chordal mean on the group, weighted by
    ``edge_weight``. Where no single element is nearest, the first measurement breaks the tie. ``edge_weight`` is
    summed, other floating-point attributes are averaged, and the rest keep their first value.
    """

    def forward(self, data: AnyData) -> AnyData:
        for edges in EdgeSet.checked(data):
            edges.check_membership()
            first, merged = _classes(*edges.index)
            values = edges.gather(first)
            for key, value in values.items():
                if key == "edge_psi":
                    values[key] = cast_like(_means(edges, first, merged), value)
                elif isinstance(value, Tensor) and (key == "edge_weight" or value.is_floating_point()):
                    values[key] = _reduce(edges, key, merged, len(first))
            edges.put(edges.index[:, first], values)
        return data


def _classes(source: Tensor, target: Tensor) -> tuple[Tensor, Tensor]:
    """The first edge of each distinct pair, in sorted order, and each edge's place among those."""
    keys, place = (source * (target.max() + 1 if len(target) else 1) + target).unique(return_inverse=True)
    return scatter(torch.arange(len(place), device=place.device), place, 0, len(keys), "min"), place


def _reduce(edges: EdgeSet, key: str, merged: Tensor, count: int) -> Tensor:
    """In float64, since a float32 sum of millions of numbers can be off by percents."""
    value = edges.store[key]
    precise = in_float64(value) if value.is_floating_point() else value
    reduce = "sum" if key == "edge_weight" else "mean"
    return cast_like(scatter(precise, merged.to(precise.device), edges.axis(key), count, reduce), value)


def _means(edges: EdgeSet, first: Tensor, merged: Tensor) -> Tensor:
    psi = in_float64(edges.psi)
    edge_index, first, merged = (index.to(psi.device) for index in (edges.index, first, merged))
    group = edges.group
    source, target = edge_index
    repeated = (merged.bincount() > 1)[merged]
    if edges.bipartite:
        flipped = loop = torch.zeros_like(repeated)
    else:
        flipped = source > target
        loop = source == target
        error = pair_edges(edge_index, edges.psi, group).error
        repeated |= error > 0
        if error.any():
            warnings.warn(
                f"{int((error > 0).sum())} edges disagree with their reverses, and "
                f"{describe_edge(edge_index, int(error.argmax()))} most. They are averaged. If PyG's ToUndirected or "
                "coalesce made them, they are wrong: start again from the original edges.",
                stacklevel=2,
            )
    earliest, pair = _classes(torch.where(flipped, target, source), torch.where(flipped, source, target))
    changing = pair[repeated].unique()
    if not len(changing):
        return psi[first]

    def turn(matrices: Tensor, mask: Tensor) -> Tensor:
        return torch.where(mask[:, None, None], group.inverse(matrices), matrices)

    check_weights(edges.store.get("edge_weight"), signed=False)
    weight = in_float64(edges.store.get("edge_weight", torch.ones_like(source)))
    weight = weight + (scatter(weight, pair)[pair] == 0)  # Measurements that all weigh nothing count alike.
    ascending = turn(psi, flipped)
    both_ways = (ascending + turn(ascending, loop)) / 2  # A merged loop has to be its own inverse.
    share = (weight / scatter(weight, pair)[pair])[:, None, None]
    mean, mean_of_inverses = (
        scatter(m * share, pair)[changing]
        for m in (both_ways, torch.where(loop[:, None, None], both_ways, group.inverse(ascending)))
    )

    identity, merged_loop = torch.eye(group.dim).to(mean), loop[earliest[changing], None, None]
    # A slight pull towards the first measurement settles a tie. Pulling again towards the result removes its bias.
    nearest = torch.where(merged_loop, identity, ascending[earliest[changing]])
    for _ in range(3):
        nearest = group_mean(group, mean.lerp(nearest, 1e-5), mean_of_inverses.lerp(group.inverse(nearest), 1e-5))
    nearest = torch.where(
        merged_loop & (torch.linalg.matrix_norm(nearest @ nearest - identity, keepdim=True) > 1e-4), identity, nearest
    )
    means = ascending[earliest].index_copy(0, changing, nearest)
    changed = torch.isin(pair[first], changing)[:, None, None]
    return torch.where(changed, turn(means[pair[first]], flipped[first]), psi[first])
