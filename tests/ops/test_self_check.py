"""The check of a GPU's kernels, with back ends that have faults. `test_triton.py` checks Triton's own."""

import contextlib
import threading
import traceback
import types

import pytest
import torch
from torch._subclasses import FakeTensorMode

from torsor_pyg import nn
from torsor_pyg.ops import Action, Constant, Edges, Kind, _backend, _plain, _self_check, transport
from torsor_pyg.ops._runtime import FEW_EDGES, HUB
from torsor_pyg.ops._self_check import SelfChecked

from ..devices import Count, SimulatedGpu
from ..helpers import random_graph
from ..nn.test_devices import both_passes, on
from . import test_ops

FUNCTIONS = ("transport", "edge_sum", "outer", "couple", "wigner_table")
IRREPS = "1x0e+2x1o+1x2e"


@pytest.fixture
def install(monkeypatch):
    """Makes a checked back end serve all tensors. It is the twins, with some functions replaced."""

    def build(required=False, **replaced):
        functions = {name: getattr(_plain, name) for name in ("sort", *FUNCTIONS)}
        checked = SelfChecked(types.SimpleNamespace(**functions | replaced), required=required)
        monkeypatch.setattr(_backend, "_load", lambda _: checked)
        monkeypatch.setattr(_backend, "_INTERPRETED", True)
        monkeypatch.setattr(_backend, "_TRITON", "1")

    return build


def spoiled(name, change=lambda out: 1.01 * out, when=lambda *_: True):
    def function(*arguments):
        out = getattr(_plain, name)(*arguments)
        if not when(*arguments):
            return out
        return [change(out[0])] if isinstance(out, list) else change(out)

    return {name: function}


def cannot_start(_):
    raise OSError("no ptxas")


def weigh(conv, data, graph):
    return conv(data.x, *graph, data.edge_weight)


def double_each(count=3):
    """A transport of ones along that many edges into node 0, each of which doubles them."""
    edges = Edges.for_one_call(torch.arange(count) % 2, torch.zeros(count).long(), 2, 2)
    action = Action(torch.full((count, 1), 2.0), None, None, [1, 1, Kind.MATRIX, 0], False)
    return transport(torch.ones(2, 1), action, None, edges)


@pytest.mark.parametrize("make_edges", [Edges.sort, Edges.for_one_call])
def test_the_twins_match_gather_and_scatter(make_edges, install):
    install()
    for count, transposed in [(0, False), (9, False), (9, True)]:
        test_ops.assert_matches_gather_and_scatter(test_ops.MIXED, count, torch.float32, transposed, make_edges)
        test_ops.test_the_wigner_kernels_match_their_plain_twin(count, "cpu")


def test_they_do_to_the_second_derivative(float64, monkeypatch):
    monkeypatch.setattr(_backend, "_load", lambda _: _plain)
    action, _ = test_ops.random_action(test_ops.MIXED, 5, torch.float64, True)
    edges = Edges.sort(*torch.randint(3, (2, 5)), 3, 3)
    inputs = torch.randn(3, 11, requires_grad=True), action.matrices
    assert torch.autograd.gradgradcheck(
        lambda x, matrices: transport(x, action._replace(matrices=matrices), None, edges), inputs, fast_mode=True
    )


FAULTS = {name: spoiled(name) for name in FUNCTIONS} | {
    "only backwards": spoiled("transport", when=lambda x, weight, alone, action, edges: not action.transposed),
    "not a number": spoiled("transport", lambda out: out * torch.nan),
    "raises": spoiled("transport", cannot_start),
}


@pytest.mark.parametrize("fault", FAULTS)
def test_a_layer_is_right_in_both_passes_whatever_kernel_is_wrong_and_says_so_once(fault, install, monkeypatch):
    data = random_graph(irreps=IRREPS)
    conv = nn.TorsorConv(IRREPS, IRREPS, check="never")
    with monkeypatch.context() as patch:
        patch.setattr(_backend, "backend_for", lambda _: None)
        expected = both_passes(conv, weigh, *on("cpu", data, IRREPS, False))

    install(**FAULTS[fault])
    with SimulatedGpu() as gpu, pytest.warns(UserWarning, match="failed their check") as said:
        for _ in range(2):
            results = both_passes(conv.to(gpu.device), weigh, *on(gpu.device, data, IRREPS, False))
            torch.testing.assert_close([result.cpu() for result in results], expected, atol=1e-4, rtol=1e-4)
    assert len(said) == 1 and ("no ptxas" if fault == "raises" else "off by") in str(said[0].message)


def test_a_large_graph_has_a_check_of_its_own_with_a_hub(install):
    install(**spoiled("transport", when=lambda *arguments: arguments[-1].pointer.diff().max() >= HUB))
    assert double_each()[0] == 6
    with pytest.warns(UserWarning, match="failed their check"):
        assert double_each(FEW_EDGES + 1)[0] == 2 * FEW_EDGES + 2


def test_a_right_kernel_is_tried_once_and_then_serves(install):
    sizes = []
    install(**spoiled("transport", when=lambda *arguments: sizes.append(len(arguments[-1].sender))))
    for count in (3, 4, 5):
        double_each(count)
    assert sizes[1:] == [3, 4, 5]


def test_a_kernel_that_was_demanded_fails_with_an_error_each_time(install):
    install(required=True, **spoiled("transport"))
    for _ in range(2):
        with pytest.raises(RuntimeError, match=r"off by .* TORSOR_TRITON=1"):
            double_each()


def test_a_lack_of_memory_is_no_verdict(install):
    errors = [torch.OutOfMemoryError()]

    def fail_once(out):
        if errors:
            raise errors.pop()
        return -out

    install(**spoiled("transport", fail_once))
    with pytest.raises(torch.OutOfMemoryError):
        double_each()
    with pytest.warns(UserWarning, match="off by"):
        assert double_each()[0] == 6


def test_within_a_capture_nothing_is_checked_and_no_unchecked_kernel_runs(install, monkeypatch):
    calls = []
    install(**spoiled("transport", when=lambda *_: calls.append(1)))
    for is_capturing, so_far in [(True, 0), (False, 2), (True, 3)]:
        monkeypatch.setattr(_self_check, "_is_capturing", lambda _, answer=is_capturing: answer)
        with pytest.warns(UserWarning, match="before you capture") if not so_far else contextlib.nullcontext():
            assert double_each()[0] == 6
        assert len(calls) == so_far


def test_the_check_sees_none_of_the_callers_modes_and_leaves_the_random_state():
    states = []

    def note(*_):
        states.append((torch.is_autocast_enabled("cpu"), torch.is_inference_mode_enabled(), torch.empty(0).is_meta))

    checked = SelfChecked(types.SimpleNamespace(sort=None, **spoiled("wigner_table", when=note)), required=True)
    g = torch.eye(3)[None]
    before = torch.get_rng_state()
    with torch.autocast("cpu"), torch.inference_mode(), torch.device("meta"), Count() as count:
        checked.wigner_table(g, ())
    assert states == [(False, False, False), (True, True, True)]
    assert count.operators.count("aten::cat") == 1  # The real call's.
    assert torch.equal(torch.get_rng_state(), before)


def test_tracing_runs_no_kernel_and_the_traced_program_is_checked(install):
    install(**spoiled("transport"))
    with FakeTensorMode():
        double_each()
    program = torch.fx.experimental.proxy_tensor.make_fx(lambda: double_each(), tracing_mode="fake")()
    with pytest.warns(UserWarning, match="failed their check"):
        assert program()[0] == 6


@contextlib.contextmanager
def copies_of_tables():
    """For each `Constant` that a kernel asks for where it is not yet, whether the caller's own thread copies it."""
    kept = Constant._kept
    caller = threading.current_thread()
    copies = []

    def spy(self, device, dtype):
        is_for_a_kernel = any(frame.filename == _self_check.__file__ for frame in traceback.extract_stack())
        if is_for_a_kernel and (device, dtype) not in self._copies:
            copies.append(threading.current_thread() is caller)
        return kept(self, device, dtype)

    with pytest.MonkeyPatch.context() as patch:
        patch.setattr(Constant, "_kept", spy)
        yield copies


def test_after_a_failure_the_twins_tables_are_still_copied_outside_the_callers_pool(install):
    install(**spoiled("transport"))
    with pytest.warns(UserWarning, match="failed their check"):
        double_each()
    with copies_of_tables() as copies:
        g = torch.eye(3)[None].requires_grad_()
        _plain._table.cache_clear()
        test_ops.wigner_table(g, [1, 2], [2, 3]).sum().backward()
    assert copies and not any(copies)
