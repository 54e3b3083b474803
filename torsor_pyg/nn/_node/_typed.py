"""The base of the modules that work on one node's features at a time."""

from abc import ABC, abstractmethod

import torch
from torch import Tensor

from ..._precision import working_precision
from ...reps import Rep, RepLike
from ...reps._internal import check_features


class NodeModule(torch.nn.Module, ABC):
    """Checks that ``x`` has its type's width, and passes `_forward` each term as ``[..., channels, dim]``."""

    def __init__(self, irreps: RepLike) -> None:
        super().__init__()
        self.irreps_in = Rep(irreps)

    def forward(self, x: Tensor) -> Tensor:
        if isinstance(x, torch.fx.Proxy):  # `to_hetero` is tracing. Stay whole, since a trace knows no shapes.
            return x.tracer.create_proxy("call_module", x.tracer.path_of_module(self), (x,), {})
        check_features(self.irreps_in, x)
        # In half precision, the square of a length of 300 or of 1e-4 is lost.
        return self._forward(self.irreps_in.split(working_precision(x))).to(x.dtype)

    @abstractmethod
    def _forward(self, parts: list[Tensor]) -> Tensor: ...

    def reset_parameters(self) -> None:
        """Draw the weights afresh."""
        for module in self.children():
            if hasattr(module, "reset_parameters"):
                module.reset_parameters()  # type: ignore[operator]

    def extra_repr(self) -> str:
        return repr(str(self.irreps_in))


def norm(part: Tensor) -> Tensor:
    """The length of each channel. Every derivative at zero is zero, where those of a square root are infinite."""
    square = part.square().sum(-1)
    zero = square == 0
    return square.masked_fill(zero, 1).sqrt().masked_fill(zero, 0)
