"""Normalisation of each node on its own."""

import numpy as np
import torch
from torch import Tensor

from ...ops import Constant
from ...reps import RepLike
from ...reps._internal import require_lengths
from ._typed import NodeModule


class LayerNorm(NodeModule):
    """Scales each node's features to a root mean square of 1, and then each channel by a learned factor.

    All channels share the one divisor, so vectors that vanish by symmetry stay small. No mean is subtracted.

    Args:
        irreps: The type of the input and the output.
        eps: Added to the mean square.
    """

    def __init__(self, irreps: RepLike, *, eps: float = 1e-5) -> None:
        super().__init__(irreps)
        require_lengths(self.irreps_in, "LayerNorm")
        self.eps = eps
        widths = [block.dim for channels, block in self.irreps_in.terms for _ in range(channels)]
        self._channel_of = Constant(np.arange(len(widths)).repeat(widths))
        self.weight = torch.nn.Parameter(torch.ones(len(widths)))

    def reset_parameters(self) -> None:
        torch.nn.init.ones_(self.weight)

    def _forward(self, parts: list[Tensor]) -> Tensor:
        x = self.irreps_in.join(parts)
        factors = self.weight.to(x.dtype).index_select(0, self._channel_of.like(x))
        return x * (x.square().mean(-1, keepdim=True) + self.eps).rsqrt() * factors
