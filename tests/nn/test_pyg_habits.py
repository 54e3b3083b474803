"""Habits from PyG that would give a wrong result in silence, and the advice that errors give."""

from pathlib import Path

import pytest
import torch
from torch_geometric.data import Data
from torch_geometric.explain import Explainer, GNNExplainer
from torch_geometric.nn import to_hetero

from torsor_pyg import models, nn, potentials as P
from torsor_pyg.groups import Group, get_group
from torsor_pyg.train import TrainConfig
from torsor_pyg.transforms import RandomGauge, ToUndirected

from ..helpers import random_graph, relative_error
from .test_with_pyg_and_torch import hetero_graph


class OneLayer(torch.nn.Module):
    def __init__(self, irreps_out):
        super().__init__()
        self.conv = nn.TorsorConv("2x0e+2x1o+1x2e", irreps_out)

    def forward(self, x, edge_index, edge_psi):
        return self.conv(x, edge_index, edge_psi)


@pytest.mark.parametrize("aggr", ["max", "min", "mul"])
def test_to_hetero_may_merge_only_scalars_component_by_component(aggr, float64):
    data = hetero_graph()
    with pytest.raises(ValueError, match=f"to_hetero.aggr='{aggr}'.*single components"):
        to_hetero(OneLayer("2x1o"), data.metadata(), aggr=aggr)
    model = to_hetero(OneLayer("2x0e"), data.metadata(), aggr=aggr)
    before, after = (model(d.x_dict, d.edge_index_dict, d.edge_psi_dict) for d in (data, RandomGauge()(data)))
    assert relative_error(after["a"], before["a"]) < 1e-10


def test_to_hetero_takes_any_aggr_where_nothing_is_merged():
    metadata = ["a", "b"], [("a", "to", "b"), ("b", "to", "a")]
    assert len(to_hetero(OneLayer("2x1o"), metadata, aggr="max").conv) == 2


def test_the_manual_names_the_explainers_mask_that_no_gauge_changes(float64):
    class Lengths(OneLayer):
        def forward(self, x, edge_index, edge_psi):
            return self.conv(x, edge_index, edge_psi).norm(dim=1, keepdim=True)

    data, model = random_graph(), Lengths("2x1o")
    gauged = RandomGauge()(data)

    def change(kind):
        masks = []
        for graph in (data, gauged):
            torch.manual_seed(0)
            config = {"mode": "regression", "task_level": "node", "return_type": "raw"}
            explainer = Explainer(model, GNNExplainer(epochs=5), "model", config, node_mask_type=kind)
            masks.append(explainer(graph.x, graph.edge_index, edge_psi=graph.edge_psi).node_mask)
        return relative_error(*masks)

    assert change("object") < 1e-9 and change("attributes") > 1e-4
    manual = (Path(__file__).parents[2] / "docs/transforms.md").read_text()
    (row,) = [line for line in manual.splitlines() if line.startswith("| `Explainer`")]
    assert '"attributes"' in row and row.endswith('`node_mask_type="object"` |')


def test_the_distinct_links_of_a_small_lattice_are_not_sent_to_coalesce():
    edge_index = torch.tensor([[0, 1, 2, 3, 0, 1, 2, 3], [1, 0, 3, 2, 2, 3, 0, 1]])
    links = Data(edge_index=edge_index, edge_psi=get_group("SO3").sample(8), num_nodes=4)
    with pytest.raises(ValueError, match="ToUndirected") as error:
        P.validate(links)
    with pytest.warns(UserWarning, match="right for distinct links") as caught:
        lattice = ToUndirected()(links)
    assert "Coalesce" not in f"{error.value} {caught[0].message}"
    with pytest.raises(ValueError, match=r"distinct links.*nn\.Holonomy.*Only repeated measurements"):
        P.holonomy(lattice, [0, 1, 3, 2])

    expected = (links.edge_psi[0] @ links.edge_psi[5] @ links.edge_psi[2].T @ links.edge_psi[4].T).T
    found = nn.Holonomy("SO3:matrix")(lattice.edge_index, lattice.edge_psi, torch.tensor([[0, 5, 10, 12]]))
    torch.testing.assert_close(found.view(3, 3), expected)


class OwnSU3(Group):
    def draw(self, n, generator):
        return get_group("SU3").draw(n, generator)

    def project(self, matrix):
        return get_group("SU3").project(matrix)


@pytest.mark.parametrize(
    ("group", "drawn_from", "advice"),
    [("SU3", "U3", "determinant"), ("SU3", "SO6", "from_complex"), (OwnSU3("Colour", 6), "U3", "`draw`")],
)
def test_a_matrix_outside_su3_is_not_sent_to_so6(group, drawn_from, advice):
    data = Data(edge_index=torch.tensor([[0], [1]]), edge_psi=get_group(drawn_from).sample(1), num_nodes=2, group=group)
    with pytest.raises(ValueError, match=advice) as error:
        P.validate(data)
    assert "O6" not in str(error.value)
    if isinstance(group, str):
        with pytest.raises(ValueError, match=advice):
            P.from_rotations(data.edge_psi, maps="target_to_source", group=group)


@pytest.mark.parametrize(
    "build",
    [
        lambda: nn.TorsorConv(-1, "4x0e"),
        lambda: nn.TorsorConv((-1, -1), "4x0e"),
        lambda: nn.Linear(-1, "4x0e"),
        lambda: nn.TorsorAttention("1x0e", "1x0e", edge_dim=-1),
        lambda: nn.SteerableConv("1x0e", "1x0e", "1x0e", edge_dim=-1),
        lambda: nn.LearnedPotential(-1, "SO2"),
        lambda: nn.FrustrationRegularizer(-1),
        lambda: nn.ViewEncoder("1x0e", in_channels=-1),
    ],
)
def test_a_lazy_size_is_refused_with_advice_that_works(build):
    with pytest.raises(ValueError, match=r"lazy sizes.*x_irreps|whole number") as error:
        build()
    assert "-1x" not in str(error.value)


@pytest.mark.parametrize("model", [models.TorsorCNN, models.MVCNN, models.EMVN])
@pytest.mark.parametrize("size", ["hidden_channels", "num_layers"])
def test_a_huge_size_is_refused_before_anything_is_built(model, size):
    with pytest.raises(ValueError, match=f"{size} must be a whole number from 1 to"):
        model(2, **{size: 10_000_000})
    with pytest.raises(ValueError, match=f"{size} may be .* at most"):
        TrainConfig(**{size: 10_000_000})
