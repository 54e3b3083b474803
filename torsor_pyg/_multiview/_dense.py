"""The plain layer that the models are made of, for rows of which some may be padding."""

import torch
from torch import Tensor, nn

from .._precision import working_precision


class Dense(nn.Sequential):
    """A linear map, a batch norm and a ReLU."""

    def forward(self, x: Tensor, real: Tensor | None = None) -> Tensor:
        """``real`` marks the rows that count in the batch statistics, ``[M, 1]``. The others come out meaningless."""
        linear, norm, activation = self
        x = linear(x)
        return activation(norm(x) if real is None or not norm.training else _norm_of_real_rows(norm, x, real))


def dense(in_channels: int, out_channels: int) -> Dense:
    return Dense(nn.Linear(in_channels, out_channels, bias=False), nn.BatchNorm1d(out_channels), nn.ReLU(True))


def _norm_of_real_rows(norm: nn.Module, x: Tensor, real: Tensor) -> Tensor:
    """What ``norm`` does to the real rows in training, with no shape that depends on which those are."""
    if type(norm) is not nn.BatchNorm1d or norm.momentum is None:  # The user has replaced it, so it must be called.
        return torch.zeros_like(x).masked_scatter(real, norm(x[real[:, 0]]))
    assert norm.running_mean is not None and norm.running_var is not None and norm.num_batches_tracked is not None
    values = working_precision(x)
    count = real.sum()
    mean = (values * real).sum(0) / count
    centred = (values - mean) * real
    variance = centred.square().sum(0) / count
    with torch.no_grad():
        unbiased = variance * count / (count - 1).clamp_min(1)
        norm.running_mean.lerp_(mean.to(norm.running_mean.dtype), norm.momentum)
        norm.running_var.lerp_(unbiased.to(norm.running_var.dtype), norm.momentum)
        norm.num_batches_tracked.add_(1)
    return torch.addcmul(norm.bias, centred, norm.weight * (variance + norm.eps).rsqrt()).to(x.dtype)
