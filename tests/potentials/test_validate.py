import pytest
import torch
from e3nn import o3
from torch_geometric.data import Batch, Data, HeteroData

from torsor_pyg.groups import get_group
from torsor_pyg.potentials import from_angles, validate
from torsor_pyg.transforms import RandomGauge

from ..helpers import random_graph

SO3 = get_group("SO3")


def graph(edges, psi):
    return Data(edge_index=torch.tensor(edges).T, edge_psi=torch.stack(psi), num_nodes=3)


@pytest.mark.parametrize(
    "store",
    [lambda m: m.round(decimals=4), torch.Tensor.half, torch.Tensor.bfloat16, lambda m: m.bfloat16().float()],
    ids=["4 decimals", "half", "bfloat16", "bfloat16 and back"],
)
@pytest.mark.parametrize("group", ["SO2", "SO3", "O3"])
def test_rounding_passes_and_does_not_hide_a_wrong_edge(store, group):
    data = random_graph(group, f"{group}:1xstandard", nodes=300, pairs=5000)
    data.edge_psi = store(data.edge_psi + 1e-5 * torch.randn_like(data.edge_psi))
    validate(data)
    validate(RandomGauge()(data.clone().update({"edge_psi": data.edge_psi.float()})))
    data.edge_psi[77] = data.edge_psi[78]
    with pytest.raises(ValueError, match="not the inverse"):
        validate(data)


@pytest.mark.parametrize(
    ("spoil", "cause"),
    [
        (lambda m: m * torch.nan, "not finite"),
        (lambda m: m * torch.inf, "not finite"),
        (lambda m: -m, "reflection"),
        (lambda m: 2 * m, "sum of several"),
        (lambda m: 0 * m, "VirtualNode"),
        (lambda m: 1.01 * m, "ProjectPotential"),
        (lambda m: m @ torch.tensor([[1, 0.3, 0], [0, 1, 0], [0, 0, 1]]), "not in SO3"),
    ],
)
def test_the_worst_edge_and_the_cause_are_named(spoil, cause):
    data = random_graph()
    data.edge_psi[2] *= 1.003
    data.edge_psi[5] = spoil(data.edge_psi[5])
    source, target = data.edge_index[:, 5].tolist()
    with pytest.raises(ValueError, match=rf"edge 5 \({source} → {target}\).*{cause}"):
        validate(data)


def test_repeated_pairs_in_any_order():
    a, b, c = SO3.sample(3)
    validate(graph([(0, 1), (0, 1), (1, 0), (1, 0), (0, 1)], [a, b, b.T, a.T, a]))
    validate(graph([(0, 1), (0, 1), (1, 2)], [a, b, c]))
    with pytest.raises(ValueError, match=r"edge 2 \(0 → 1\)"):
        validate(graph([(0, 1), (1, 0), (0, 1)], [a, a.T, c]))


def test_a_loop_needs_its_inverse():
    turn, half_turn = from_angles(torch.tensor([1.0, torch.pi]))
    validate(graph([(0, 0), (1, 1), (2, 2), (2, 2), (2, 2)], [torch.eye(2), half_turn, turn, half_turn, turn.T]))
    with pytest.raises(ValueError, match="own inverse"):
        validate(graph([(0, 0), (0, 0)], [turn, turn]))


def test_reverse_edges_are_not_compared_across_node_types():
    data, edges = HeteroData(), {"edge_index": torch.tensor([[0, 1], [1, 0]]), "edge_psi": SO3.sample(2)}
    data["a"].num_nodes = data["b"].num_nodes = 2
    data["a", "to", "b"].update(edges)
    validate(data)
    data["a", "to", "a"].update(edges)
    with pytest.raises(ValueError, match=r"\('a', 'to', 'a'\).*not the inverse"):
        validate(data)


def test_the_group_comes_from_the_attribute_then_a_prefix_then_the_size():
    data = random_graph("O3")
    validate(data)
    del data.group
    with pytest.raises(ValueError, match="reflection"):
        validate(data)
    validate(data.update({"x_irreps": f"O3:{data.x_irreps}"}))


def test_the_strings_of_a_batch_must_agree():
    validate(Batch.from_data_list([random_graph(), random_graph().update({"x_irreps": "2x0e + 2x1o + 2e"})]))
    with pytest.raises(ValueError, match="disagree on group"):
        validate(Batch.from_data_list([random_graph("O3"), random_graph("SO3")]))


def test_an_irreps_object_that_pyg_took_apart_is_explained():
    data = random_graph()
    data.x_irreps = o3.Irreps(data.x_irreps)
    validate(data)
    with pytest.raises(ValueError, match=r"str\(irreps\)"):
        validate(data.clone())


def test_a_synchronized_field_shows_the_opposite_convention():
    data = random_graph(flat=True)
    validate(data, synchronized="x")
    validate(data, synchronized=data.x + 0.01 * torch.randn_like(data.x), irreps=data.x_irreps)
    data.edge_psi = data.edge_psi.mT
    validate(data)
    with pytest.raises(ValueError, match="opposite convention"):
        validate(data, synchronized="x")
    with pytest.raises(ValueError, match="does not fit the inverses either"):
        validate(random_graph(), synchronized="x")
    with pytest.raises(ValueError, match="says nothing"):
        validate(data, synchronized=torch.ones(9, 1), irreps="1x0e")


@pytest.mark.parametrize(
    ("key", "value", "advice"),
    [
        ("edge_psi", None, "no edge_psi"),
        ("edge_psi", torch.zeros(28, 4), "quaternions"),
        ("edge_psi", torch.zeros(28, 3, 3, dtype=torch.long), "float"),
        ("edge_weight", torch.full((28,), torch.nan), "not finite"),
        ("x", torch.zeros(5, 13), "there are 5 nodes"),
        ("x_irreps", "1x1o", "3 wide"),
        ("sensor_frame", torch.zeros(9, 3, 3), "sensor_frame"),
    ],
)
def test_other_faults(key, value, advice):
    data = random_graph()
    setattr(data, key, value)
    with pytest.raises(ValueError, match=advice):
        validate(data)
