"""Random chains of transforms on awkward graphs."""

import inspect

import pytest
import torch
from hypothesis import given, settings, strategies as st
from torch_geometric.data import Batch, Data, HeteroData

from torsor_pyg import transforms as T
from torsor_pyg.groups import get_group
from torsor_pyg.potentials import change_gauge, validate

from ..helpers import assert_same_graph

pytestmark = pytest.mark.filterwarnings("error::UserWarning")
DETERMINISTIC = [T.ToUndirected(), T.AddSelfLoops(), T.RemoveSelfLoops(), T.Coalesce(), T.ProjectPotential()]
RANDOM = [
    T.DropEdges(0.3),
    T.DropEdges(0.8, keep_connected=True),
    T.PerturbPotential(0.3, 0.2),
    T.DropViews(0.3),
    T.SampleViews(3),
    T.RandomGauge(),
]


def test_a_transforms_text_has_every_setting_since_pyg_tells_stale_data_by_it():
    for name in (name for name in T.__all__ if inspect.isclass(getattr(T, name))):
        required = {"RadiusGraph": [0.5], "SampleViews": [3]}.get(name, [])
        text = repr(getattr(T, name)(*required))
        assert all(f"{key}=" in text for key in inspect.signature(getattr(T, name)).parameters), text
    assert repr(T.KNNGraph(3, loop=True)) == "KNNGraph(k=3, loop=True, force_undirected=False)"


def draw_edges(draw, group, sources, targets, one_set):
    """Loops, repeats and copies. Each pair of nodes is stored one way or both, throughout."""
    count = draw(st.sampled_from([sources, 0, 1, 2 * sources, 3 * sources]))
    index, psi = (
        torch.stack([torch.randint(sources, (count,)), torch.randint(targets, (count,))]),
        group.sample(count, dtype=torch.float64),
    )
    if one_set:
        index = index.sort(0).values
        both = (index[0] == index[1]) | (torch.rand(sources, sources) < draw(st.sampled_from([0, 0.5, 1])))[
            index[0], index[1]
        ]
        index, psi = torch.cat([index, index[:, both].flip(0)], 1), torch.cat([psi, psi[both].mT])
    order = torch.cat([torch.randperm(len(psi)), torch.arange(min(len(psi), draw(st.integers(0, 2))))])
    return {
        "edge_index": index[:, order],
        "edge_psi": psi[order],
        "edge_weight": torch.rand(len(order), dtype=torch.float64) + 0.1,
    }


@st.composite
def graphs(draw):
    torch.manual_seed(draw(st.integers(0, 10_000)))
    group, hetero = get_group(draw(st.sampled_from(["SO2", "SO3", "O3"]))), draw(st.booleans())
    settings = {"group": group.name, "x_irreps": f"{group}:1xtrivial+1xstandard"}

    def features():
        return torch.randn(draw(st.integers(1, 6)), 1 + group.dim, dtype=torch.float64)

    def one():
        if not hetero:
            return Data(x=(x := features()), **draw_edges(draw, group, len(x), len(x), True), **settings)
        data = HeteroData(**settings)
        data["a"].x, data["b"].x = features(), features()
        for source, name, target in (("a", "near", "a"), ("a", "far", "a"), ("a", "sees", "b")):
            data[source, name, target].update(
                draw_edges(draw, group, len(data[source].x), len(data[target].x), source == target)
            )
        return data

    return Batch.from_data_list([one(), one(), one()]) if draw(st.booleans()) else one()


@pytest.mark.slow
@settings(max_examples=150)
@given(graphs(), st.lists(st.sampled_from(DETERMINISTIC + RANDOM), min_size=1, max_size=6))
def test_any_chain_leaves_a_valid_graph_and_its_input_unchanged(data, chain):
    for transform in chain:
        before, out = data.clone(), transform(data)
        assert_same_graph(data, before, atol=0)
        validate(out)
        assert out.validate()
        if isinstance(out, Batch):
            assert_same_graph(Batch.from_data_list(out.to_data_list()), out, atol=0)
            assert_same_graph(Batch.from_data_list(data.to_data_list()), before, atol=0)
        data = out


@pytest.mark.slow
@settings(max_examples=100)
@given(graphs(), st.lists(st.sampled_from(DETERMINISTIC), min_size=1, max_size=4))
def test_deterministic_transforms_commute_with_a_change_of_gauge(data, chain):
    gauged = T.RandomGauge()(data)
    gauge = gauged.gauge_dict if isinstance(data, HeteroData) else gauged.gauge
    for transform in chain:
        data, gauged = transform(data), transform(gauged)
        assert_same_graph(change_gauge(data, gauge), gauged, atol=1e-8)


@pytest.mark.parametrize("transform", [T.KNNGraph(3), T.RadiusGraph(1.5)])
@pytest.mark.parametrize("dim", [2, 3])
def test_proximity_graphs_commute_with_a_change_of_gauge(transform, dim, float64):
    data = transform(Data(pos=torch.randn(12, 3), basis=get_group("SO3").sample(12)[:, :, :dim]))
    gauged = T.RandomGauge()(data)
    assert_same_graph(transform(gauged), gauged)
