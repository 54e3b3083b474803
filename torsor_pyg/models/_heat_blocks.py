"""The parts of `HeatNet`. Scalars are paged as ``[pages, rows, C]``, and other kinds as ``[pages, rows, dim, C]``."""

from collections.abc import Sequence
from typing import NamedTuple

import torch
from torch import Tensor, nn
from torch.nn import functional as F

from .._graphs import Modes
from ..reps._internal import Block, power

_LOG_TIMES = -8, -3  # The range in which the times start, in units of the whole area.
_SLOPE = 0.1  # Brings a gradient on a surface of area 1 near the size of its scalar.


class Shape(NamedTuple):
    """A surface as the blocks read it.

    Attributes:
        pos: About the centroid, at a root mean square distance of 1, in the world's axes when it was prepared.
        normal: In the same axes.
        axes: Each vertex's frame in those, ``[pages, rows, 2, 3]``.
    """

    modes: Modes
    scalar: Block
    pos: Tensor
    normal: Tensor
    axes: Tensor


class Mix(nn.Module):
    """All the equivariant linear maps within one kind. Without mirrors, a pair is a complex number."""

    def __init__(self, inputs: int, outputs: int, is_complex: bool) -> None:
        super().__init__()
        self.is_complex = is_complex
        self.lin = nn.Linear(inputs, outputs * (1 + is_complex), bias=False)

    def forward(self, x: Tensor) -> Tensor:
        if not self.is_complex:
            return self.lin(x)
        real, imaginary = self.lin.weight.chunk(2)
        matrix = torch.cat([torch.cat([real, -imaginary], 1), torch.cat([imaginary, real], 1)])
        return F.linear(x.flatten(2), matrix).unflatten(2, (2, -1))


class Landmarks(nn.Module):
    """Places points in space, as means of the surface under learned weights, and tells each vertex where they lie.

    Heat travels along the surface. These reach across gaps, and between separate pieces.
    """

    def __init__(self, channels: int, count: int) -> None:
        super().__init__()
        self.lin = nn.Linear(channels, count, bias=False)

    def forward(self, scalars: Tensor, shape: Shape) -> list[Tensor]:
        """Each one's distance, and the cosine between the normal and the line from it."""
        modes, _, pos, normal, _ = shape
        weights = (30 * (self.lin(scalars) / 10).tanh()).exp()  # Bounded, so no maximum has to be taken out.
        sums = modes.pages.total((F.pad(pos, (0, 1), value=1.0) * modes.area / modes.whole).mT @ weights)
        places = sums[:, :3] / sums[:, 3:]
        squares = pos.square().sum(2, keepdim=True) + (places.square().sum(1, keepdim=True) + 0.01)
        distance = torch.baddbmm(squares, pos, places, alpha=-2).sqrt()
        height = torch.baddbmm(2 * (pos * normal).sum(2, keepdim=True), normal, places, alpha=-2)
        return [2 * distance - 2, height / distance]


class Stream(nn.Module):
    """One block's work on a kind that turns with the frame.

    It mixes those features, what heat flow has carried of them, and others that it makes of the scalars' gradients.

    Attributes:
        width: The number of scalars that it gives the block.
    """

    def __init__(self, kind: Block, channels: int, scalars: int, is_complex: bool) -> None:
        super().__init__()
        self.kind = kind
        is_vector = kind.name == "1"
        self.width = channels * (1 + is_vector)
        self.log_time = _log_times(channels)
        self.mix = Mix((3 + is_vector) * channels, 3 * channels, is_complex)
        self.heights = nn.Linear(scalars, channels, bias=False) if is_vector else None
        self.space_log_time = _log_times(channels) if is_vector else None

    def forward(self, x: Tensor, scalars: Tensor, slopes: Tensor, shape: Shape) -> tuple[list[Tensor], Tensor]:
        """Scalars that describe the features, and two updates for each channel, ``[pages, rows, dim, 2, channels]``."""
        parts = [x, shape.modes.diffuse(x, self.kind, self.log_time.exp()), self._make(slopes, x.size(3))]
        described = []
        if self.heights is not None:
            tangent, height = self._through_space(x, self.heights(scalars), shape)
            parts.append(tangent)
            described.append(height)
        mixed = self.mix(torch.cat(parts, 3)).unflatten(3, (3, -1))
        return [(mixed[..., 0, :] * mixed[..., 1, :]).sum(2).asinh(), *described], mixed[..., 1:, :]

    def _make(self, slopes: Tensor, channels: int) -> Tensor:
        first = slopes[..., :channels]
        if self.kind.name == "1":
            return first
        if self.kind.dim == 1:
            last = slopes[..., -channels:]
            return (first[:, :, :1] * last[:, :, 1:] - first[:, :, 1:] * last[:, :, :1]).tanh()
        bounded = first * (1 + first.square().sum(2, keepdim=True)).rsqrt()
        return torch.stack(power(bounded[:, :, 0], bounded[:, :, 1], int(self.kind.name)), 2)

    def _through_space(self, x: Tensor, height: Tensor, shape: Shape) -> tuple[Tensor, Tensor]:
        """Vectors spread as arrows in space, which keep their direction where those along the surface would turn."""
        assert self.space_log_time is not None
        along, across = shape.axes[..., None].unbind(2)
        normal = shape.normal[..., None]
        arrows = along * x[:, :, :1] + across * x[:, :, 1:] + normal * height[:, :, None]
        time = self.space_log_time.exp().repeat(3)
        arrows = shape.modes.diffuse(arrows.flatten(2)[:, :, None], shape.scalar, time).view(arrows.shape)
        return torch.stack([(along * arrows).sum(2), (across * arrows).sum(2)], 2), (normal * arrows).sum(2)


class HeatBlock(nn.Module):
    """Adds to the scalars an MLP of themselves, their heat flow, their gradients' products and the landmarks."""

    def __init__(self, channels: int, kinds: Sequence[Block], vectors: int, landmarks: int, mirrors: bool) -> None:
        super().__init__()
        slopes = max(3 * channels // 8, vectors + 1 if kinds else 1)
        self.norm = nn.LayerNorm(channels)
        self.log_time = _log_times(channels)
        self.to_slopes = nn.Linear(channels, slopes, bias=False)
        self.mix = Mix(slopes, slopes, not mirrors)
        self.landmarks = Landmarks(channels, landmarks) if landmarks else None
        streams = [Stream(kind, vectors, channels, not mirrors) for kind in kinds]
        self.streams = nn.ModuleList(streams)
        inputs = 2 * channels + slopes + 2 * landmarks + sum(stream.width for stream in streams)
        self._outputs = [channels, *[2 * vectors] * len(kinds)]
        self.mlp = nn.Sequential(
            nn.Linear(inputs, 2 * channels), nn.SiLU(), nn.Linear(2 * channels, sum(self._outputs))
        )

    def forward(self, scalars: Tensor, others: list[Tensor], shape: Shape) -> tuple[Tensor, list[Tensor]]:
        modes = shape.modes
        normed = self.norm(scalars)
        amounts = modes.amounts(normed[:, :, None], shape.scalar, self.log_time.exp())
        spread = modes.values(amounts, normed[:, :, None], shape.scalar).flatten(2)
        slopes = modes.slopes(self.to_slopes(amounts) * (_SLOPE * modes.whole.sqrt()))
        inputs = [normed, spread, (slopes * self.mix(slopes)).sum(2).tanh()]
        if self.landmarks is not None:
            inputs += self.landmarks(normed, shape)
        updates = []
        for stream, x in zip(self.streams, others, strict=True):
            described, update = stream(x, normed, slopes, shape)
            inputs += described
            updates.append(update)

        change, *gates = self.mlp(torch.cat(inputs, 2)).split(self._outputs, 2)
        gated = [update * gate.unflatten(2, (1, 2, -1)) for update, gate in zip(updates, gates, strict=True)]
        return scalars + change, [x + update.sum(3) for x, update in zip(others, gated, strict=True)]


def _log_times(channels: int) -> nn.Parameter:
    return nn.Parameter(torch.linspace(*_LOG_TIMES, channels))
