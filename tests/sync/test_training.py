"""What a training loop needs: a solver that proves nothing, and the errors of its frames."""

import math

import pytest
import torch
from torch.autograd import gradcheck

from torsor_pyg.groups import get_group
from torsor_pyg.groups._internal import jitter
from torsor_pyg.potentials import from_angles, from_axis_angle
from torsor_pyg.sync import _staircase, frame_errors, synchronize

from .graphs import complete, errors, measured

pytestmark = pytest.mark.usefixtures("float64")


@pytest.mark.parametrize(("group", "options"), [("SO3", {}), ("SO3", {"robust": True}), ("SE3", {"joint": True})])
def test_skipping_the_certificate_keeps_the_frames_and_their_gradients(group, options, monkeypatch):
    data = measured(*complete(6), group)
    weight = data.edge_weight = torch.ones(30, requires_grad=True)
    proven = synchronize(data, **options)
    monkeypatch.delattr(_staircase, "_certify")
    quick = synchronize(data, certify=False, **options)

    assert proven.certified and quick.certified is False and quick.lower_bound == 0
    assert torch.equal(quick.poses, proven.poses)
    torch.testing.assert_close(*(torch.autograd.grad(result.poses.sum(), weight) for result in (quick, proven)))


@pytest.mark.parametrize("align", ["mean", "median"])
@pytest.mark.parametrize("group", ["SO2", "SO3", "O3", "SO4"])
def test_a_turn_of_the_world_is_no_error_and_has_a_finite_gradient(group, align):
    truth = get_group(group).sample(9)
    frames = (truth @ truth[1]).requires_grad_()
    found = frame_errors(frames, truth, align=align)
    found.sum().backward()
    assert found.max() < 1e-12 and frames.grad.isfinite().all()


def test_the_mean_alignment_is_that_of_procrustes():
    truth = get_group("SO3").sample(20)
    frames = truth @ jitter(get_group("SO3"), 20, 0.5) @ truth[0]
    torch.testing.assert_close(frame_errors(frames, truth).rad2deg(), errors(frames, truth))


@pytest.mark.parametrize("dim", [2, 3])
def test_about_one_axis_the_median_alignment_is_the_median_angle(dim):
    angles = torch.tensor([-0.9, -0.6, -0.3, 0, 0.4, 2.9, 3.0])  # Frames that face backwards are a common failure.
    turns = from_angles(angles) if dim == 2 else from_axis_angle(angles[:, None] * torch.tensor([0.6, 0, 0.8]))
    truth = get_group(f"SO{dim}").sample(7)
    found = frame_errors(truth @ turns @ truth[0], truth, align="median")
    apart = ((angles[:, None] - angles + math.pi) % (2 * math.pi) - math.pi).abs()
    torch.testing.assert_close(found, apart[apart.sum(1).argmin()], atol=1e-6, rtol=0)


@pytest.mark.parametrize("align", ["mean", "median"])
def test_each_graph_is_aligned_on_its_own_and_unknown_truths_are_left_out(align):
    truth = get_group("SO3").sample(14)
    batch = torch.tensor([0] * 6 + [1] * 2 + [3] * 6)
    frames = truth @ jitter(get_group("SO3"), 14, 0.3) @ truth[batch]
    truth[[0, 6, 7], 1, 1] = math.nan

    found = frame_errors(frames, truth, align=align, batch=batch)
    assert found.isnan().nonzero()[:, 0].tolist() == [0, 6, 7]
    for nodes in (slice(1, 6), slice(8, 14)):
        torch.testing.assert_close(found[nodes], frame_errors(frames[nodes], truth[nodes], align=align))


@pytest.mark.parametrize("align", ["mean", "median"])
def test_errors_have_gradients(align):
    truth = get_group("SO3").sample(8)

    def measure(turns):
        return frame_errors(truth @ from_axis_angle(turns), truth, align=align)

    assert gradcheck(measure, (0.3 * torch.randn(8, 3)).requires_grad_(), fast_mode=True)


@pytest.mark.parametrize(
    ("change", "advice"),
    [
        ({"truth": torch.eye(3).repeat(3, 1, 1)}, "one matrix per node"),
        ({"truth": torch.eye(3).repeat(2, 1, 1).numpy()}, "must be a tensor"),
        ({"truth": torch.ones(2, 3, 3)}, "truth of node 0"),
        ({"frames": torch.full((2, 3, 3), math.nan)}, "frames of node 0"),
        ({"batch": torch.zeros(3, dtype=torch.long)}, "each of the 2 nodes"),
        ({"align": "mode"}, "align must be"),
    ],
)
def test_bad_input_is_refused(change, advice):
    identities = torch.eye(3).repeat(2, 1, 1)
    with pytest.raises(ValueError, match=advice):
        frame_errors(**{"frames": identities, "truth": identities, **change})
