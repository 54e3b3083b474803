"""`pair_edges` against a twin that compares every edge with every other."""

import itertools

import pytest
import torch
from hypothesis import assume, given, settings, strategies as st

from torsor_pyg._graphs import pair_edges
from torsor_pyg.groups import get_group


def naive_gaps(edges, psi):
    """For each edge, how far each edge that runs against it is from its inverse."""
    inverses = torch.linalg.inv(psi)
    return [
        {j: float(torch.dist(inverses[i], psi[j])) for j, other in enumerate(edges) if other == (v, u)}
        for i, (u, v) in enumerate(edges)
    ]


def naive_partners(edges, gaps):
    """The k-th edge of one direction tries the k-th of the other, and a loop itself. The rest take the first free."""
    in_order = [(i, j) for i, row in enumerate(gaps) for j in row if rank(edges, i) == rank(edges, j)]
    any_order = [(i, j) for i, row in enumerate(gaps) for j in row]
    partner = [-1] * len(edges)
    for i, j in itertools.chain(in_order, any_order):
        if gaps[i][j] < 1e-6 and partner[i] == partner[j] == -1:
            partner[i] = j
            partner[j] = i
    return partner


def rank(edges, i):
    return edges[:i].count(edges[i])


@st.composite
def measured(draw):
    """Loops and repeated measurements among a few nodes. Each is stored up to twice in either direction."""
    torch.manual_seed(draw(st.integers(0, 10_000)))
    group = get_group(draw(st.sampled_from(["SO2", "SO3", "O3", "SE3", "C4"])))
    nodes = draw(st.integers(1, 5))
    count = draw(st.integers(0, 12))
    index = torch.randint(nodes, (2, count))
    psi = group.sample(count, dtype=torch.float64)
    psi[torch.rand(count) < 0.2] = torch.eye(group.dim, dtype=torch.float64)

    copies = torch.tensor([0, 1, 1, 1, 1, 2])[torch.randint(6, (2 * count,))]
    stored = torch.repeat_interleave(copies)
    if draw(st.booleans()):
        stored = stored[torch.randperm(len(stored))]
    return torch.cat([index, index.flip(0)], 1)[:, stored], torch.cat([psi, torch.linalg.inv(psi)])[stored], group


@pytest.mark.slow
@settings(max_examples=200)
@given(measured(), st.sampled_from([torch.float32, torch.float64]))
def test_pairs_are_those_of_a_plain_search(graph, dtype):
    edge_index, psi, group = graph
    edges = [tuple(edge) for edge in edge_index.T.tolist()]
    gaps = naive_gaps(edges, psi)
    assume(not any(1e-6 < gap < 0.01 for row in gaps for gap in row.values()))  # Rounding could explain those.
    pairing = pair_edges(edge_index, psi.to(dtype), group)
    assert pairing.partner.tolist() == naive_partners(edges, gaps)

    for row, partner, inverse, error in zip(gaps, *(field.tolist() for field in pairing), strict=True):
        nearest = min(row.values(), default=0)
        exact = [j for j, gap in row.items() if gap < 1e-6]
        assert inverse in ([partner] if partner >= 0 else exact or [-1])
        if nearest < 1e-6:
            assert error == 0
        elif group.name == "SE3":  # There, the error is relative to the length of the translation.
            assert error > 0
        else:
            assert error == pytest.approx(nearest, rel=1e-3)


def test_a_long_translation_may_miss_its_reverse_by_more():
    group = get_group("SE3")
    psi = group.sample(1)
    psi[:, :3, 3] *= 1e5
    reverse = group.inverse(psi)
    reverse[:, :3, 3] += 0.1
    assert pair_edges(torch.tensor([[0, 1], [1, 0]]), torch.cat([psi, reverse]), group).partner.tolist() == [1, 0]
