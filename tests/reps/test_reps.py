import math
import pickle

import pytest
import torch
from e3nn import o3

from torsor_pyg.groups import get_group
from torsor_pyg.ops import clebsch_gordan
from torsor_pyg.potentials import from_angles, from_axis_angle
from torsor_pyg.reps import Rep, wigner_d

from ..helpers import CASES, relative_error, rho

SO3 = get_group("SO3")


def hard_rotations():
    """The identity, its neighbourhood, turns about y and half turns: where Euler angles and quaternions go wrong."""
    axes = torch.nn.functional.normalize(torch.randn(6, 3, dtype=torch.float64))
    about_y = torch.tensor([[0, 0.7, 0], [0, math.pi, 0]], dtype=torch.float64)
    return from_axis_angle(torch.cat([0 * axes[:1], 1e-4 * axes, math.pi * axes, about_y]))


@pytest.mark.slow
@pytest.mark.parametrize("degree", [0, 1, 2, 3, 4, 9])
def test_wigner_matrices_are_e3nns(degree, float64):
    g = SO3.sample(21).view(3, 7, 3, 3)
    assert relative_error(wigner_d(degree, g), o3.Irrep(degree, 1).D_from_matrix(g)) < 1e-11


@pytest.mark.slow
@pytest.mark.parametrize("degree", [2, 4, 8])
def test_wigner_matrices_are_exact_at_hard_rotations_whatever_the_default_dtype(degree):
    g = torch.cat([hard_rotations(), SO3.sample(2000, dtype=torch.float64)])
    h = SO3.sample(len(g), dtype=torch.float64)
    assert (wigner_d(degree, g @ h) - wigner_d(degree, g) @ wigner_d(degree, h)).abs().max() < 1e-12
    assert (wigner_d(degree, g.float()) - wigner_d(degree, g)).abs().max() < 2e-5


def test_wigner_gradients_are_right_at_hard_rotations():
    g, step = hard_rotations(), torch.zeros(15, 3, dtype=torch.float64, requires_grad=True)
    assert torch.autograd.gradcheck(lambda step: wigner_d(3, g @ from_axis_angle(step)), step, fast_mode=True)


def test_rounded_rotations_are_accepted():
    g = SO3.sample(100)
    assert (wigner_d(2, g.round(decimals=4)) - wigner_d(2, g)).abs().max() < 1e-3


def test_constants_follow_the_device():
    assert wigner_d(3, torch.empty(5, 3, 3, device="meta")).shape == (5, 7, 7)


def test_a_first_call_in_inference_mode_does_not_spoil_training():
    clebsch_gordan.cache_clear()
    g = SO3.sample(2)
    with torch.inference_mode():
        wigner_d(3, g)
    assert torch.autograd.grad(wigner_d(3, g.requires_grad_()).sum(), g)[0].isfinite().all()


@pytest.mark.parametrize(("group", "irreps"), CASES)
def test_the_action_is_the_dense_matrix_and_a_homomorphism(group, irreps, float64):
    rep, (g, h) = Rep(irreps), get_group(group).sample(16).chunk(2)
    x = torch.randn(8, rep.dim)
    assert relative_error(rep.act(g, x), torch.stack([rho(irreps, m) @ f for m, f in zip(g, x, strict=True)])) < 1e-11
    assert relative_error(rep.act(g @ h, x), rep.act(g, rep.act(h, x))) < 1e-12


def test_frequency_k_turns_by_k_times_the_angle():
    out = Rep("SO2:1x0+1x3").act(from_angles(torch.tensor([0.2])), torch.tensor([[5.0, 1.0, 0.0]]))
    torch.testing.assert_close(out, torch.tensor([[5.0, math.cos(0.6), math.sin(0.6)]]))


@pytest.mark.parametrize("text", ["16x0e+8x1o", "SO2:8x0+4x1", "O5:4xtrivial+3xstandard", "SO3:2x0+1x2", "O3:1x1e"])
def test_types_round_trip(text):
    assert str(Rep(text)) == text
    assert pickle.loads(pickle.dumps(Rep(text))) == Rep(Rep(text))


def test_spellings_of_one_type_are_equal():
    assert Rep(o3.Irreps("2x0e + 1o")) == Rep(" 2x0e + 0x2e + 1y") == Rep("O3:2xtrivial+standard")
    assert Rep("1x1o") != Rep("1x1e")


@pytest.mark.parametrize(
    ("irreps", "advice"),
    [
        (16, "16x0e"),
        ("8x1", "parity"),
        ("SO2:4x1o", "frequency"),
        ("2x0e++", "terms like"),
        ("0x0e", "no channels"),
        ("1x99e", "0 to 32"),
    ],
)
def test_a_bad_type_says_what_to_write(irreps, advice):
    with pytest.raises(ValueError, match=advice):
        Rep(irreps)


def test_one_matrix_does_not_broadcast():
    with pytest.raises(ValueError, match="for each row"):
        Rep("1x1o").act(SO3.sample(1), torch.randn(4, 3))


@pytest.mark.parametrize("irreps", ["2x0e+3x1o+0x1e+1x2e+1x1o", "SO2:2x0+1x3", "C4:2xregular"])
def test_features_split_by_their_terms_and_join_again(irreps):
    rep = Rep(irreps)
    x = torch.randn(4, 2, rep.dim)
    parts = rep.split(x)
    assert [part.shape for part in parts] == [(4, 2, channels, block.dim) for channels, block in rep.terms]
    assert torch.equal(rep.join(iter(parts)), x) and torch.equal(
        parts[-1].flatten(2), x[..., -parts[-1][0, 0].numel() :]
    )
    assert "+".join(f"{term.channels}x{term.block.name}" for term in rep.terms) in irreps.replace("0x1e+", "")
    for wrong in (parts[1:], [*parts[:-1], parts[-1].mT], [part[..., :1, :] for part in parts]):
        with pytest.raises(ValueError, match="a part for each term"):
            rep.join(wrong)
    with pytest.raises(ValueError, match=f"{rep.dim} wide"):
        rep.split(x[..., 1:])


@pytest.mark.parametrize(("first", "second"), [("1x1o+2x0e", "1x0e+1x1o"), ("SO2:1x1", "SO2:1x0+1x2")])
def test_the_sum_of_two_types_is_that_of_their_features_side_by_side(first, second):
    both = Rep(first) + second
    assert both == first + Rep(second) == Rep(str(both)) and len(both.terms) == (first + second).count("x")
    assert both == sum([Rep(first), Rep(second)])
    g = both.group.sample(3)
    x, y = torch.randn(3, Rep(first).dim), torch.randn(3, Rep(second).dim)
    expected = torch.cat([Rep(first).act(g, x), Rep(second).act(g, y)], 1)
    torch.testing.assert_close(both.act(g, torch.cat([x, y], 1)), expected)
    with pytest.raises(ValueError, match="same prefix"):
        both + "C4:1xregular"
