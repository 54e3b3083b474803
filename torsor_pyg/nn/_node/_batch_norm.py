"""Batch normalisation from statistics that no gauge can change."""

import math

import torch
from torch import Tensor

from ...reps import RepLike
from ...reps._internal import require_lengths
from ._typed import NodeModule


class BatchNorm(NodeModule):
    """Standardises scalars, and scales every other channel to a root mean square of 1 per component.

    Only scalars and permutation channels are shifted: vectors in different frames have no mean.

    Args:
        irreps: The type of the input and the output.
        eps: Added to the variance.
        momentum: The weight of each batch in the running statistics, which evaluation uses.
        affine: Learn a scale for each channel, and a shift for each scalar.
    """

    running_mean: Tensor
    running_var: Tensor

    def __init__(self, irreps: RepLike, *, eps: float = 1e-5, momentum: float = 0.1, affine: bool = True) -> None:
        super().__init__(irreps)
        require_lengths(self.irreps_in, "BatchNorm")
        self.eps, self.momentum = eps, momentum
        self._channels = [channels for channels, _ in self.irreps_in.terms]
        self._scalars = [channels if block.permutes else 0 for channels, block in self.irreps_in.terms]
        self.register_buffer("running_mean", torch.zeros(sum(self._scalars)))
        self.register_buffer("running_var", torch.ones(sum(self._channels)))
        self.weight = torch.nn.Parameter(torch.ones(sum(self._channels))) if affine else None
        self.bias = torch.nn.Parameter(torch.zeros(sum(self._scalars))) if affine and any(self._scalars) else None

    def reset_parameters(self) -> None:
        for tensor, value in ((self.running_mean, 0), (self.running_var, 1), (self.weight, 1), (self.bias, 0)):
            if tensor is not None:
                torch.nn.init.constant_(tensor, value)

    def _forward(self, parts: list[Tensor]) -> Tensor:
        dtype = parts[0].dtype
        rows = math.prod(parts[0].shape[:-2])  # Unlike numel(), this leaves the number of nodes open in an export.
        measure = self.training and rows > 0
        if measure and rows == 1 and any(self._scalars):
            raise ValueError("BatchNorm needs more than one row to train on. Use a larger batch, or call eval().")
        if measure:
            scalars = torch.cat([part[..., :n, :].mean(-1) for part, n in zip(parts, self._scalars, strict=True)], -1)
            mean = scalars.reshape(rows, scalars.size(-1)).mean(0)
        else:
            mean = self.running_mean.to(dtype)
        parts = self._shift(parts, -mean)
        if measure:
            variance = torch.cat([part.square().reshape(rows, *part.shape[-2:]).mean((0, 2)) for part in parts])
            for running, value in ((self.running_mean, mean), (self.running_var, variance)):
                running.lerp_(value.detach().to(running.dtype), self.momentum)
        else:
            variance = self.running_var.to(dtype)
        scale = (variance + self.eps).rsqrt()
        scale = scale if self.weight is None else scale * self.weight.to(dtype)
        parts = [part * factor[:, None] for part, factor in zip(parts, scale.split(self._channels), strict=True)]
        return self.irreps_in.join(parts if self.bias is None else self._shift(parts, self.bias.to(dtype)))

    def _shift(self, parts: list[Tensor], offset: Tensor) -> list[Tensor]:
        terms = zip(parts, offset.split(self._scalars), self._scalars, strict=True)
        return [part + values[:, None] if scalars else part for part, values, scalars in terms]
