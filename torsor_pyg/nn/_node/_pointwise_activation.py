"""Ordinary nonlinearities, for the types that allow them."""

from collections.abc import Callable

import torch
from torch import Tensor

from ...reps import RepLike
from ...reps._internal import require_permutations
from ._typed import NodeModule


class PointwiseActivation(NodeModule):
    """Applies a function to every component. The type must only permute them, as scalar and regular features do.

    Args:
        irreps: The type of the input and the output.
        activation: An elementwise function.
    """

    def __init__(self, irreps: RepLike, *, activation: Callable[[Tensor], Tensor] = torch.relu) -> None:
        super().__init__(irreps)
        require_permutations(self.irreps_in, "A pointwise function")
        self.activation = activation

    def _forward(self, parts: list[Tensor]) -> Tensor:
        return self.activation(self.irreps_in.join(parts))
