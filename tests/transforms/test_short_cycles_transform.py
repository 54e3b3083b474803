"""Cycles as part of the graph."""

import itertools

import pytest
import torch
from torch_geometric.data import Batch, Data, HeteroData

from torsor_pyg import transforms as T

from ..helpers import random_graph


def listed(data):
    return sorted(tuple(edge for edge in row if edge >= 0) for row in T.cycle_edges(data).tolist())


def by_trying_everything(data, length):
    source, target = data.edge_index.tolist()
    walks = [(edge,) for edge in range(len(source))]
    for _ in range(length - 1):
        walks = [(*walk, edge) for walk in walks for edge in range(len(source)) if source[edge] == target[walk[-1]]]
    closed = [walk for walk in walks if target[walk[-1]] == source[walk[0]]]
    simple = [walk for walk in closed if len({source[edge] for edge in walk}) == length]
    identity = torch.eye(3).to(data.edge_psi)
    return [w for w in simple if length > 2 or torch.dist(data.edge_psi[w[0]] @ data.edge_psi[w[1]], identity) > 0.01]


def complete(count):
    return Data(edge_index=torch.tensor(list(itertools.permutations(range(count), 2))).T, num_nodes=count)


def test_every_cycle_is_listed_from_each_edge_and_repeated_edges_are_distinct():
    data = T.AddSelfLoops()(random_graph(nodes=6, pairs=14, isolated=1))
    expected = [by_trying_everything(data, length) for length in (2, 3, 4)]
    assert all(expected)
    assert listed(T.ShortCycles((4, 2, 3), limit=1000)(data)) == sorted(itertools.chain(*expected))


def test_a_copy_that_shares_its_reverse_gets_its_own_cycles():
    data = Data(edge_index=torch.tensor([[0, 1, 2, 1, 2, 0, 0], [1, 2, 0, 0, 1, 2, 1]]), num_nodes=3)
    cycles = listed(T.ShortCycles()(data))
    assert (1, 2, 6) in cycles
    assert [cycle[-1] for cycle in cycles].count(3) == 1


def test_each_edge_gets_no_more_than_the_limit():
    cycles = T.cycle_edges(T.ShortCycles(limit=5)(complete(20)))
    counts = cycles[:, -1].bincount(minlength=380)
    assert counts.max() == 5
    assert counts.min() >= 4
    assert (cycles[:, -1].diff() >= 0).all()


def test_cycles_survive_batching_and_gauges():
    transform = T.ShortCycles((3, 4), limit=4)
    graphs = [random_graph(nodes=6, pairs=14), random_graph(nodes=2, pairs=1), random_graph(nodes=7, pairs=18)]
    alone = [transform(graph) for graph in graphs]
    shifted = [(T.cycle_edges(graph), offset) for graph, offset in zip(alone, (0, 28, 30), strict=True)]
    expected = torch.cat([torch.where(cycles < 0, -1, cycles + offset) for cycles, offset in shifted])

    for batch in (Batch.from_data_list(alone), transform(Batch.from_data_list(graphs))):
        batch = T.RandomGauge()(batch)
        assert torch.equal(T.cycle_edges(batch), expected)
        assert torch.equal(T.cycle_edges(batch[2]), T.cycle_edges(alone[2]))


@pytest.mark.parametrize(
    "edit",
    [T.DropEdges(0.5), T.AddSelfLoops(), T.Coalesce(), Data.sort, lambda data: data.subgraph(torch.arange(5))],
)
def test_cycles_that_were_left_behind_are_refused(edit):
    data = edit(T.ShortCycles()(random_graph(nodes=6, pairs=14)))
    with pytest.raises(ValueError, match="edges have changed since ShortCycles"):
        T.cycle_edges(data)


def test_a_graph_without_edges_has_no_cycles():
    empty = Data(edge_index=torch.empty(2, 0, dtype=torch.long), num_nodes=3)
    assert T.cycle_edges(T.ShortCycles((3, 4))(empty)).shape == (0, 4)


def test_mistakes_are_named():
    with pytest.raises(ValueError, match="ToUndirected"):
        T.ShortCycles()(Data(edge_index=torch.tensor([[0, 1, 2], [1, 2, 0]]), num_nodes=3))
    with pytest.raises(ValueError, match="has no cycles"):
        T.cycle_edges(complete(3))
    with pytest.raises(ValueError, match="to_homogeneous"):
        T.ShortCycles()(HeteroData())
    for lengths in (1, (), "3", (3, 2.5)):
        with pytest.raises(ValueError, match="length must be a whole number"):
            T.ShortCycles(lengths)
