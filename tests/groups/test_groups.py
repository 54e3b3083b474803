import pytest
import torch

from torsor_pyg.groups import get_group
from torsor_pyg.groups._internal import jitter

pytestmark = pytest.mark.usefixtures("float64")
NAMES = ["SO2", "SO3", "O2", "O3", "SO5", "U1", "U2", "SU2", "SU3"]


@pytest.mark.parametrize("name", NAMES)
def test_samples_obey_the_axioms(name):
    group = get_group(name)
    a, b = group.sample(50), torch.cat([group.sample(25), jitter(group, 25, 1e-9)])
    torch.testing.assert_close(a @ group.inverse(a), group.identity(50), atol=1e-12, rtol=0)
    assert group.distance(a @ b).max() < 1e-12
    torch.testing.assert_close(group.project(1.1 * b), b, atol=1e-12, rtol=0)
    torch.testing.assert_close(group._refine(b + 1e-3), group.project(b + 1e-3), atol=1e-12, rtol=0)


@pytest.mark.parametrize("name", NAMES)
def test_samples_have_the_moments_of_the_haar_measure(name):
    group = get_group(name)
    g = group.sample(20_000)
    assert g.mean(0).abs().max() < 0.02
    assert (g.square().mean(0) - 1 / group.dim).abs().max() < 0.02
    assert (g.det() < 0).double().mean() == pytest.approx(0.5 if name.startswith("O") else 0, abs=0.02)


def test_a_generator_repeats_its_draws_and_leaves_the_global_one_alone():
    state, group = torch.get_rng_state(), get_group("O3")
    a, b = (group.sample(4, generator=torch.Generator().manual_seed(1), dtype=torch.float32) for _ in range(2))
    assert torch.equal(a, b) and a.dtype == torch.float32
    assert torch.equal(state, torch.get_rng_state())


def test_reflections_and_shears_are_far_from_the_rotations():
    shear, mirror = torch.eye(3), torch.diag(torch.tensor([1.0, 1, -1]))
    shear[0, 1] = 0.3
    assert get_group("SO3").distance(torch.stack([shear, mirror])).min() > 0.2
    assert get_group("O3").distance(mirror) == 0


@pytest.mark.parametrize("name", ["so3", "SO(3)", "SO0", 3, None])
def test_an_unknown_name_lists_the_known_ones(name):
    with pytest.raises(ValueError, match="SO<d>"):
        get_group(name)
