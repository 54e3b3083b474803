import itertools

import numpy as np
import pytest

from torsor_pyg._graphs import short_cycles


def as_nodes(cycles, u, v):
    return {tuple(row) for row in np.concatenate([u, v])[cycles].tolist()}


@pytest.mark.slow
@pytest.mark.parametrize("length", [2, 3, 4])
def test_below_the_cap_every_cycle_is_found_once_for_each_of_its_edges(length):
    u, v = np.random.default_rng(0).integers(5, size=(2, 11))  # With loops and repeats.
    source = np.concatenate([u, v])
    target = np.concatenate([v, u])
    expected = {
        (walk[0] % 11, frozenset(step % 11 for step in walk))
        for walk in itertools.permutations(range(22), length)
        if all(target[walk[place - 1]] == source[walk[place]] for place in range(length))
        and len({source[step] for step in walk}) == len({step % 11 for step in walk}) == length
    }
    cycles = short_cycles(u, v, 5, length, 1000, np.arange(11))
    assert (target[cycles] == source[np.roll(cycles, -1, 1)]).all()
    assert len(cycles) == len(expected) > 0
    assert {(row[0], frozenset(row)) for row in (cycles % 11).tolist()} == expected


def test_above_the_cap_the_sample_ignores_the_edges_order_and_direction():
    random = np.random.default_rng(0)
    u, v = np.triu_indices(30, 1)
    edges = np.arange(len(u))
    cycles = short_cycles(u, v, 30, 3, 8, edges)
    assert set(np.bincount(cycles[:, 0] % len(u))) == {7, 8}  # One of the paths can lead straight back.
    assert np.bincount(cycles[:, 1:].ravel() % len(u)).max() < 3 * 16

    a, b = random.permuted(np.stack([u, v])[:, random.permutation(edges)], axis=0)
    assert as_nodes(short_cycles(a, b, 30, 3, 8, edges), a, b) == as_nodes(cycles, u, v)


def test_a_tree_and_an_empty_graph_have_none():
    assert short_cycles(np.array([0, 1]), np.array([1, 2]), 3, 3, 8, np.arange(2)).shape == (0, 3)
    assert short_cycles(np.zeros(0, int), np.zeros(0, int), 0, 4, 8, np.arange(0)).shape == (0, 4)
