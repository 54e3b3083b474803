"""Seconds for the whole-graph operations on one and ten million stored edges.

The potentials are flat, so that the flatness test cannot stop early. The random graph has eight pairs per node.
`ToUndirected` gets that many one-way edges; the others get both directions.
"""

from functools import partial

import torch
from torch_geometric.data import Data

from benchmarks.common import interleaved, save
from torsor_pyg.groups import get_group
from torsor_pyg.potentials import fix_gauge, from_poses, is_flat, validate
from torsor_pyg.transforms import ToUndirected


def graph(kind: str, pairs: int, *, both_ways: bool) -> Data:
    count = pairs + 1 if kind == "path" else pairs // 8
    source = torch.arange(pairs) if kind == "path" else torch.randint(count, (pairs,))
    edge_index = torch.stack([source, (source + (1 if kind == "path" else torch.randint(1, count, (pairs,)))) % count])
    edge_index = torch.cat([edge_index, edge_index.flip(0)], 1) if both_ways else edge_index
    edge_psi = from_poses(edge_index, get_group("SO3").sample(count), maps="world_to_node")
    return Data(edge_index=edge_index, edge_psi=edge_psi, num_nodes=count)


def measure(kind: str, edges: int) -> dict[str, float]:
    two_way, one_way = graph(kind, edges // 2, both_ways=True), graph(kind, edges, both_ways=False)
    fixed = fix_gauge(two_way).edge_psi
    assert is_flat(two_way) and (fixed - torch.eye(3)).abs().max() < 1e-3
    del fixed
    calls = {function.__name__: partial(function, two_way) for function in (validate, fix_gauge, is_flat)}
    return interleaved({**calls, "ToUndirected": partial(ToUndirected(), one_way)}, rounds=3, warm_up=0)


def main() -> None:
    torch.manual_seed(0)
    torch.set_num_threads(2)
    results = {}
    for kind in ("random", "path"):
        small, large = measure(kind, 10**6), measure(kind, 10**7)
        results[kind] = {
            name: {
                "1e6": round(small[name], 2),
                "1e7": round(large[name], 2),
                "ratio": round(large[name] / small[name], 1),
            }
            for name in small
        }
    save("large_graphs", results)


if __name__ == "__main__":
    main()
