import pytest
import torch

from torsor_pyg.nn import Dropout, TorsorConv
from torsor_pyg.reps import Rep
from torsor_pyg.testing import assert_gauge_equivariant

from ..helpers import random_graph

IRREPS = "2x0e+2x1o+1x2e"


class Flawed(TorsorConv):
    def __init__(self, flaw):
        super().__init__(IRREPS, IRREPS, check="never")
        self.flaw = flaw

    def forward(self, x, edge_index, edge_psi):
        return self.flaw(super().forward, x, edge_index, edge_psi)


FLAWS = {
    "no inverse": lambda conv, x, index, psi: conv(x, index, psi.mT),
    "one edge not transported": lambda conv, x, index, psi: conv(x, index, torch.cat([torch.eye(3)[None], psi[1:]])),
    "a tiny bias": lambda conv, *args: conv(*args) + 1e-6,
    "a trace of ReLU": lambda conv, *args: conv(*args) + 1e-6 * conv(*args).relu(),
    "hidden by large scalars": lambda conv, *args: conv(*args) * torch.tensor([1e3] * 2 + [1] * 10 + [1 + 1e-7]),
    "another layout": lambda conv, *args: conv(*args)[:, [0, 1, 2, 5, 3, 6, 4, 7, *range(8, 13)]],
}


@pytest.mark.parametrize("flaw", FLAWS)
def test_small_flaws_are_caught(flaw):
    with pytest.raises(AssertionError, match="not gauge equivariant in its term"):
        assert_gauge_equivariant(Flawed(FLAWS[flaw]), random_graph(), IRREPS)


def test_a_right_layer_passes_and_nothing_is_changed():
    layer, data = Flawed(lambda conv, *args: Dropout(IRREPS)(conv(*args))), random_graph()
    state, x = torch.get_rng_state(), data.x.clone()
    assert_gauge_equivariant(layer, data, IRREPS)
    assert torch.equal(state, torch.get_rng_state()) and torch.equal(data.x, x) and "gauge" not in data
    assert layer.lin.weight.dtype == torch.float32


def test_a_wrong_parity_shows_only_under_reflections():
    def cross(x):
        return torch.linalg.cross(x[:, 2:5], x[:, 5:8])

    assert_gauge_equivariant(cross, random_graph("SO3"), "1x1o")
    assert_gauge_equivariant(cross, random_graph("O3"), "1x1e")
    with pytest.raises(AssertionError):
        assert_gauge_equivariant(cross, random_graph("O3"), "1x1o")


@pytest.mark.parametrize(("factor", "message"), [(0, "is zero"), (torch.nan, "not finite")])
def test_outputs_that_prove_nothing_fail(factor, message):
    with pytest.raises(AssertionError, match=message):
        assert_gauge_equivariant(lambda x: factor * x, random_graph(), IRREPS)


def test_edge_outputs_and_tuples():
    def function(data):
        return Rep(IRREPS).act(data.edge_psi.mT, data.x[data.edge_index[0]]), data.x[:, :2].sum()

    assert_gauge_equivariant(function, random_graph(), [IRREPS, None], per="edge")
    with pytest.raises(ValueError, match="Set per"):
        assert_gauge_equivariant(function, random_graph(), [IRREPS, None])
    with pytest.raises(AssertionError, match="Output 0"):
        assert_gauge_equivariant(function, random_graph())


def test_a_large_invariant_does_not_hide_a_small_component():
    with pytest.raises(AssertionError):
        assert_gauge_equivariant(lambda x: torch.cat([1e4 * x.norm(dim=1, keepdim=True), x[:, 2:3]], 1), random_graph())


def test_a_layer_needs_edges_to_be_tested():
    with pytest.raises(ValueError, match="prove nothing"):
        assert_gauge_equivariant(TorsorConv(IRREPS, IRREPS), random_graph().edge_subgraph(torch.arange(0)), IRREPS)
