"""A folder of pose graphs, and the small pieces of them that training steps see."""

import warnings
from collections.abc import Sequence
from functools import cached_property
from pathlib import Path

import numpy as np
import torch
from scipy.sparse import csgraph, csr_array
from torch import Tensor
from torch_geometric.data import Data

from .._graphs import short_cycles
from ..datasets._internal import walk
from ..groups import get_group
from ..io import read_g2o

_PIECE_EDGES = (300, 1800)
_PROBED_EDGES = 1000
_PROBED_PATHS = 32


def find_graphs(root: Path) -> tuple[list[Path], list[Path]]:
    """The g2o files outside the folders named test, and those inside."""
    if not root.is_dir():
        raise ValueError(f"{root} is no folder. Give one with g2o files, laid out as train/*.g2o and test/*.g2o.")
    training: list[Path] = []
    test: list[Path] = []
    for folder in walk(root):
        is_test = "test" in [part.lower() for part in folder.path.relative_to(root).parts]
        (test if is_test else training).extend(path for path in folder.files if path.suffix.lower() == ".g2o")
    return training, test


def read_graph(path: Path, *, scores: bool, truth: bool) -> Data:
    """Whole poses. With ``truth``, the vertex lines must be there, as ``basis``."""
    data = read_g2o(path, poses=True, weights=scores)
    if truth and "basis" not in data:
        raise ValueError(
            f"{path} lacks a vertex line for some pose, and those lines are the truth to learn from. Add them, or "
            "train with --no-labels."
        )
    if scores:
        data.edge_score = scores_of(data)
    return data


def scores_of(data: Data) -> Tensor:
    """A file's confidence in each edge: the logarithm of its rotation's precision, less the graph's median of that."""
    logarithms = data.edge_weight.log()
    return (logarithms - logarithms[logarithms.isfinite()].median()).nan_to_num(0).clamp(-20, 20)


def has_translations(data: Data) -> bool:
    return bool(data.edge_psi[:, :-1, -1].any())


def is_rich_in_triangles(data: Data) -> bool:
    """Whether most edges lie on a triangle. On a trajectory or a grid, few do."""
    u, v = data.edge_index[:, data.edge_index[0] < data.edge_index[1]].cpu().numpy()
    probed = np.arange(0, len(u), 1 + len(u) // _PROBED_EDGES)
    found = short_cycles(u, v, data.num_nodes, 3, _PROBED_PATHS, probed)
    return 2 * len(np.unique(found[:, 0])) > len(probed)


def with_triangles(paths: Sequence[Path], graphs: Sequence[Data]) -> list[int]:
    """The numbers of the graphs that a model can learn from."""
    usable = [number for number, data in enumerate(graphs) if is_rich_in_triangles(data)]
    if not usable:
        raise ValueError(
            f"In {paths[0]}, as in every other training graph, most edges lie on no triangle, which is all that the "
            "model reads. For trajectories, `torsor sync` needs no model."
        )
    if skipped := [path for number, path in enumerate(paths) if number not in usable]:
        warnings.warn(
            f"Skipped {len(skipped)} graphs in which most edges lie on no triangle, such as {skipped[0]}.", stacklevel=2
        )
    return usable


class Pieces:
    """Draws subgraphs of a graph as `read_graph` gives it. Each holds the nodes that are nearest to a random one."""

    def __init__(self, data: Data) -> None:
        self.data = data
        self.ends = data.edge_index[:, : data.num_edges // 2]

    @cached_property
    def _adjacency(self) -> csr_array:
        u, v = self.data.edge_index.numpy().astype(np.int32)
        return csr_array((np.ones(len(u)), (u, v)), shape=(self.data.num_nodes, self.data.num_nodes))

    def draw(self, poses: Tensor) -> Data:
        """A subgraph, with its nodes' rows of ``poses`` as ``basis``."""
        count = self.ends.size(1)
        centre = int(self.ends.flatten()[torch.randint(2 * count, ())])
        hops = torch.from_numpy(csgraph.dijkstra(self._adjacency, indices=centre, unweighted=True))
        nodes = (hops + torch.rand(len(hops))).argsort(stable=True)
        rank = nodes.argsort()

        # A small graph also loses some nodes, or the model would see the same few graphs in every step.
        low, high = _PIECE_EDGES
        wanted = min(low * (high / low) ** float(torch.rand(())), count * (1 - float(torch.rand(())) / 2))
        entry = rank[self.ends].amax(0)
        last = int(entry.kthvalue(max(1, round(wanted))).values)
        kept = (entry <= last).nonzero()[:, 0]

        ends = rank[self.ends[:, kept]]
        psi = self.data.edge_psi[kept]
        piece = Data(
            edge_index=torch.cat([ends, ends.flip(0)], 1),
            edge_psi=torch.cat([psi, get_group(self.data.group).inverse(psi)]),
            basis=poses[nodes[: last + 1]],
            group=self.data.group,
            num_nodes=last + 1,
        )
        if "edge_score" in self.data:
            piece.edge_score = self.data.edge_score[kept].repeat(2)
        return piece
