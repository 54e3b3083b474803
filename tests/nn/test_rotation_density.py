import math

import pytest
import torch
from e3nn import o3
from scipy.spatial.transform import Rotation

from torsor_pyg._fourier import beliefs, correlate, fourier_type, rotation_peaks
from torsor_pyg.groups import get_group
from torsor_pyg.nn import RotationDensity, RotationDensityLoss
from torsor_pyg.reps import Rep, wigner_d

SO3 = get_group("SO3")
Z = torch.tensor([0, 0, 1], dtype=torch.float64)
IRREPS = Rep("2x0e+4x1o+6x2e+8x3o+10x4e")


def bump(rotations):
    """The coefficients of a density whose one peak is at each rotation."""
    return torch.cat([wigner_d(degree, rotations).mT.flatten(1) for degree in range(1, 5)], 1)


def log_density(coefficients, rotations):
    """The formula, with e3nn's matrices, up to its constant."""
    blocks = Rep(fourier_type(4)).split(coefficients)
    matrices = [o3.Irrep(degree, 1).D_from_matrix(rotations) for degree in range(1, 5)]
    return sum(torch.einsum("ncm,gmc->ng", *pair) for pair in zip(blocks, matrices, strict=True))


def test_the_mode_turns_with_the_features_and_its_confidence_and_the_loss_do_not():
    layer, loss = RotationDensity(IRREPS), RotationDensityLoss(reduction="none")
    x, gauge, truth = torch.randn(20, IRREPS.dim), SO3.sample(20), SO3.sample(20)
    plain, turned = layer(x), layer(IRREPS.act(gauge.mT, x))
    (rotation, confidence), (turned_rotation, turned_confidence) = layer.mode(plain), layer.mode(turned)
    torch.testing.assert_close(turned_rotation, gauge.mT @ rotation, atol=1e-4, rtol=0)
    torch.testing.assert_close(turned_confidence, confidence, atol=1e-4, rtol=0)
    torch.testing.assert_close(loss(turned, gauge.mT @ truth), loss(plain, truth), atol=1e-4, rtol=0)
    assert confidence.std() > 0.05


def test_the_loss_and_the_mode_agree_with_random_rotations(float64):
    coefficients, rotations = 0.3 * torch.randn(5, 164), SO3.sample(6000)
    values = log_density(coefficients, rotations)
    expected = values.logsumexp(1) - math.log(len(rotations)) - values.diagonal()
    loss = RotationDensityLoss(reduction="none")(coefficients, rotations[:5])
    torch.testing.assert_close(loss, expected, atol=0.15, rtol=0)
    assert (log_density(coefficients, RotationDensity.mode(coefficients)[0]).diagonal() >= values.amax(1)).all()
    assert RotationDensityLoss()(0 * coefficients, rotations[:5]).abs() < 1e-12


def test_two_equal_peaks_share_the_confidence():
    truth = SO3.sample(3)
    rotation, confidence = RotationDensity.mode(20 * bump(truth))
    torch.testing.assert_close(rotation, truth)
    assert (confidence > 0.99).all()

    half_turned = truth * torch.tensor([-1, -1, 1])
    rotation, confidence = RotationDensity.mode(20 * (bump(truth) + bump(half_turned)))
    torch.testing.assert_close(rotation[..., 2], truth[..., 2])
    torch.testing.assert_close(confidence, torch.full((3,), 0.5), atol=0.01, rtol=0)

    rotation, confidence = RotationDensity.mode(torch.zeros(1, 164))
    near = math.radians(15)
    assert rotation.isfinite().all() and float(confidence) == pytest.approx((near - math.sin(near)) / math.pi, rel=0.3)


@pytest.mark.parametrize("count", [3, 4])
@pytest.mark.parametrize("sharpness", [20, 300, 1e4, 1e7])
def test_equal_peaks_share_it_equally_however_sharp_and_agree_on_their_axis(count, sharpness, float64):
    turns = torch.tensor(Rotation.create_group(f"C{count}").as_matrix())
    truth = SO3.sample(1)
    coefficients = sharpness * bump(truth @ turns).sum(0, keepdim=True)
    assert float(RotationDensity.mode(coefficients)[1]) == pytest.approx(1 / count, abs=0.005)
    (belief,) = beliefs(coefficients)
    assert belief.near_axis(truth[0, :, 2], Z) > 0.99 and belief.near_axis(-truth[0, :, 2], Z) < 0.001


def test_the_confidence_agrees_with_random_rotations(float64):
    truth, rotations = SO3.sample(2), SO3.sample(40_000)
    coefficients = 0.25 * bump(truth[:1]) + 0.22 * bump(truth[1:])
    weights = (bump(rotations) @ coefficients[0]).softmax(0)
    (belief,) = beliefs(coefficients)
    angles = torch.tensor(Rotation.from_matrix(belief.peak.T @ rotations).magnitude()).rad2deg()
    tilts = (rotations[:, :, 2] @ belief.peak[:, 2]).arccos().rad2deg()
    assert belief.near(belief.peak) == pytest.approx(float(weights[angles < 15].sum()), abs=0.06)
    assert belief.near_axis(belief.peak[:, 2], Z) == pytest.approx(float(weights[tilts < 15].sum()), abs=0.06)


def test_the_highest_of_a_cubes_24_peaks_is_found_in_any_gauge():
    cube = torch.tensor(Rotation.create_group("O").as_matrix()).float()
    truth = SO3.sample(12)
    peaks = bump((truth[:, None] @ cube).flatten(0, 1)).unflatten(0, (12, 24)).sum(1)
    rotation, _ = RotationDensity.mode(peaks + 0.01 * bump(truth))
    torch.testing.assert_close(rotation, truth, atol=1e-4, rtol=0)


def test_a_correlation_peaks_at_the_rotation_between_two_features():
    irreps = Rep("2x0e+3x1o+2x1o+2x3o")
    x, rotation = torch.randn(4, irreps.dim), SO3.sample(4)
    found = rotation_peaks(correlate(irreps, irreps.act(rotation, x), x))[:, 0]
    torch.testing.assert_close(found.float(), rotation)


@pytest.mark.parametrize(
    ("call", "cause"),
    [
        (lambda: RotationDensity("4x0e+4x1o+4x2e"), "1o, 2e, 3o, 4e.*lower the degree"),
        (lambda: RotationDensity.mode(torch.zeros(2, 10)), "output of a RotationDensity"),
        (lambda: RotationDensity.mode(torch.full((2, 9), torch.nan)), "not finite"),
        (lambda: RotationDensityLoss()(torch.zeros(2, 34), SO3.sample(2)), "degree=2"),
        (lambda: RotationDensityLoss()(torch.zeros(2, 164), SO3.sample(1)), "rotation"),
        (lambda: RotationDensityLoss()(torch.zeros(2, 164), -SO3.sample(2)), "rotation"),
    ],
)
def test_bad_input_is_refused(call, cause):
    with pytest.raises(ValueError, match=cause):
        call()
