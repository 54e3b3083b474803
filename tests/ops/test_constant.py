import copy
import pickle

import pytest
import torch
from torch._subclasses.fake_tensor import FakeTensorMode, is_fake

from torsor_pyg.ops import Constant

from ..devices import SimulatedGpu


def test_it_reaches_a_device_once_for_each_dtype():
    third = Constant([1 / 3])
    with SimulatedGpu() as gpu:
        x = torch.ones(1, device=gpu.device)
        with gpu.counting() as count:
            values = [third.like(like) for like in (x, x.double(), x, x.double())]
        assert len(count.waits) == 2
        assert values[3].item() == 1 / 3 != values[2].item()


def test_whole_numbers_keep_their_dtype():
    assert Constant([1, 2]).like(torch.ones(1)).dtype == torch.int64


def test_copies_of_it_have_its_values():
    table = Constant(torch.randn(3, dtype=torch.float64))
    for other in (copy.deepcopy(table), pickle.loads(pickle.dumps(table))):
        assert torch.equal(other.like(torch.ones(1)), table.like(torch.ones(1)))


def test_no_mode_leaves_a_copy_that_is_useless_outside_it():
    table = Constant([5.0, 7.0])
    for _ in range(2):
        with FakeTensorMode():
            assert is_fake(table.like(torch.ones(2)) * torch.ones(2))
    with torch.inference_mode():
        table.like(torch.ones(2))
    x = torch.ones(2, requires_grad=True)
    assert torch.autograd.grad(x @ table.like(x), x)[0].tolist() == [5, 7]
    for _ in range(2):
        assert torch.func.jacfwd(torch.func.grad(lambda x: x**2 @ table.like(x)))(x.double()).trace() == 24


class Scaled(torch.nn.Module):
    def __init__(self, factors):
        super().__init__()
        self.factors = Constant(factors)
        self.order = Constant([1, 0])

    def forward(self, x):
        return (x * self.factors.like(x))[self.order.like(x)]


@pytest.mark.slow
def test_compiled_and_exported_modules_keep_their_own_constants():
    torch.compiler.reset()
    x = torch.ones(2, requires_grad=True)
    for factors in ([2.0, 3.0], [4.0, 5.0]):
        module = Scaled(factors)
        assert torch.compile(module, fullgraph=True, backend="aot_eager")(x).tolist() == factors[::-1]
    assert torch.export.export(module, (x,)).module()(x).tolist() == [5, 4]
    assert module(x).tolist() == [5, 4]


@pytest.mark.parametrize(
    "wait",
    [
        lambda x: bool(x.any()),
        lambda x: int(x.max()),
        lambda x: x.tolist(),
        lambda x: x[x > 0],
        lambda x: x.nonzero(),
        lambda x: x[torch.tensor([0])],
        lambda x: torch.eye(3).to(x),
        lambda x: x.new_tensor([1.0]),
        lambda x: torch.tensor([1.0], device=x.device),
    ],
)
def test_the_simulated_gpu_sees_each_kind_of_wait(wait):
    with SimulatedGpu() as gpu:
        layer = torch.nn.Linear(3, 3).to(gpu.device)
        x = torch.ones(3, device=gpu.device)
        with gpu.counting() as quiet:
            layer(x)[1:].square().sum().backward()
        with gpu.counting() as count:
            wait(x)
    assert quiet.waits == [] and len(count.waits) == 1
