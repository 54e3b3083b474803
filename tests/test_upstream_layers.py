"""Each private part of torch, PyG and e3nn that the layers rest on still does what they take it to do."""

import ctypes
import sys
import threading

import pytest
import torch
from e3nn import o3
from torch._subclasses import FakeTensorMode
from torch.autograd import forward_ad
from torch.fx.experimental.proxy_tensor import make_fx
from torch.utils.flop_counter import FlopCounterMode
from torch_geometric.nn import MessagePassing, to_hetero

from torsor_pyg import _upstream


class Layer(_upstream.OpenMessagePassing):
    def forward(self, x, edge_index):
        # propagate_type: (x: torch.Tensor)
        return self.propagate(edge_index, x=x)

    def message(self, x_j):
        return x_j


def test_function_transforms_and_forward_mode_are_noticed():
    seen = []
    torch.func.grad(lambda x: seen.append(_upstream.in_func_transform()) or x.sum())(torch.ones(1))
    with forward_ad.dual_level():
        seen.append(_upstream.in_forward_ad())
    assert seen == [True, True]
    assert not _upstream.in_func_transform()
    assert not _upstream.in_forward_ad()


def test_a_fake_mode_is_noticed_and_can_be_left():
    with FakeTensorMode() as mode:
        assert _upstream.active_fake_mode() is mode
        with _upstream.outside_modes():
            assert torch.ones(2).sum().item() == 2
    assert _upstream.active_fake_mode() is None


@pytest.mark.filterwarnings("ignore::DeprecationWarning")
def test_whatever_watches_operators_is_noticed():
    seen = []

    def look(x):
        seen.append(_upstream.is_watched())
        return x + 1

    x = torch.ones(2)
    torch.jit.trace(look, x, check_trace=False)
    make_fx(look)(x)
    torch.vmap(look)(x)
    with FlopCounterMode(display=False):
        look(x)
    with forward_ad.dual_level():
        look(x)
    look(x)
    assert seen == [True] * 5 + [False]


def test_nothing_is_recorded_below_autograd():
    x = torch.ones(2, requires_grad=True)
    with _upstream.below_autograd():
        assert (2 * x).grad_fn is None


def test_an_assertion_on_the_device_stops_with_its_message():
    _upstream.assert_on_device(torch.tensor(True), "unseen")
    with pytest.raises(RuntimeError, match="the cause"):
        _upstream.assert_on_device(torch.tensor(False), "the cause")


@pytest.mark.parametrize("kind", ["forward", "forward_pre", "full_backward", "full_backward_pre"])
def test_each_kind_of_hook_on_a_module_is_noticed(kind):
    module = torch.nn.Identity()
    with getattr(module, f"register_{kind}_hook")(print):
        assert _upstream.has_hooks(module)
    assert not _upstream.has_hooks(module)


@pytest.mark.parametrize("step", ["propagate", "message", "aggregate"])
@pytest.mark.parametrize("kind", ["forward", "forward_pre"])
def test_each_kind_of_hook_on_message_passing_is_noticed(step, kind):
    layer = Layer()
    with getattr(layer, f"register_{step}_{kind}_hook")(print):
        assert _upstream.has_message_hooks(layer)
    assert not _upstream.has_message_hooks(layer)


def test_pyg_generates_no_propagate_and_lets_us_gather_the_rows():
    layer = Layer()
    assert type(layer).propagate is MessagePassing.propagate
    assert _upstream.message_arguments(layer) == {"x_j"}
    layer._rows_for_edges = lambda x, index: 3 * x[index]
    assert layer(torch.ones(2, 1), torch.tensor([[0], [1]])).tolist() == [[0], [3]]


def test_e3nns_layer_is_the_same_without_its_search():
    irreps = o3.Irreps("2x0e+3x1o")
    ours = _upstream.e3nn_linear(irreps, irreps)
    theirs = o3.Linear(irreps, irreps)
    theirs.load_state_dict(ours.state_dict())
    x = irreps.randn(4, -1)
    torch.testing.assert_close(ours(x), theirs(x))


@pytest.mark.skipif(sys.platform != "linux", reason="elsewhere torch has another OpenMP, and plain threads serve")
def test_torchs_own_threads_can_run_a_task(two_threads):
    threads = set()
    task = ctypes.CFUNCTYPE(None, ctypes.c_void_p)(lambda _: threads.add(threading.get_ident()))
    _upstream.openmp_parallel()(task, None, 2, 0)
    assert len(threads) == 2


def test_a_layer_that_to_hetero_resets_can_learn_how_its_outputs_will_be_merged():
    seen = []

    class Watching(Layer):
        def reset_parameters(self):
            seen.append(_upstream.hetero_aggregation())

    class Model(torch.nn.Module):
        def __init__(self):
            super().__init__()
            self.layer = Watching()

        def forward(self, x, edge_index):
            return self.layer(x, edge_index)

    to_hetero(Model(), (["a"], [("a", "near", "a"), ("a", "far", "a")]), aggr="min")
    assert seen == ["min", "min"] and _upstream.hetero_aggregation() is None
