"""The image encoder that every multi-view model shares: a small CNN whose output cells know where they are."""

from collections.abc import Sequence
from typing import NamedTuple

import torch
from e3nn import o3
from torch import Tensor, nn
from torch.nn import functional as F

from ..render._depth import back_project, surface_normals


class Cells(NamedTuple):
    """The M cells that the object covers, out of S in each of N views. Geometry is in sensor axes.

    Attributes:
        features: ``[M, C]``.
        position: ``[M, 3]``, from the object's centre.
        normal: ``[M, 3]``.
        share: ``[M, 1]``, the cell's part of its view's covered area.
        slot: ``[M]``, the cell's place among the N × S.
        grid: N and S.
    """

    features: Tensor
    position: Tensor
    normal: Tensor
    share: Tensor
    slot: Tensor
    grid: tuple[int, int]

    @property
    def view(self) -> Tensor:
        return self.slot // self.grid[1]

    def spread(self, values: Tensor) -> Tensor:
        """From ``[M, C]`` to ``[N, S, C]``, with zeros in the empty cells."""
        return (
            values.new_zeros(self.grid[0] * self.grid[1], values.size(1))
            .index_copy(0, self.slot, values)
            .unflatten(0, self.grid)
        )

    def mean(self, values: Tensor) -> Tensor:
        """Each view's mean by area, from ``[M, C]`` to ``[N, C]``."""
        weighted = values * self.share
        return weighted.new_zeros(self.grid[0], values.size(1)).index_add(0, self.view, weighted)


def dense(in_channels: int, out_channels: int) -> nn.Module:
    return nn.Sequential(nn.Linear(in_channels, out_channels, bias=False), nn.BatchNorm1d(out_channels), nn.ReLU(True))


def _conv(in_channels: int, out_channels: int, stride: int = 1) -> nn.Module:
    conv = nn.Conv2d(in_channels, out_channels, 3, stride, 1, bias=False)
    return nn.Sequential(conv, nn.BatchNorm2d(out_channels), nn.ReLU(True))


class CellEncoder(nn.Module):
    """Five convolutions, read out at a quarter of the image's resolution. A coarser map would blur the directions."""

    def __init__(self, in_channels: int, out_channels: int, *, depth: bool) -> None:
        super().__init__()
        self.in_channels, self.depth = in_channels, depth
        self.fine = nn.Sequential(_conv(in_channels + (4 if depth else 1), 16, 2), _conv(16, 32, 2), _conv(32, 32))
        self.coarse = nn.Sequential(_conv(32, 64, 2), _conv(64, 64))
        self.mix = dense(32 + 64 + 3, out_channels)

    def forward(self, image: Tensor) -> Cells:
        if image.dim() != 4 or image.size(1) != self.in_channels or not image.is_floating_point():
            raise ValueError(
                f"image must be floating point, [N, {self.in_channels}, H, W], got {image.dtype} {list(image.shape)}. "
                "Set in_channels to the images' number of channels, and scale integers to [0, 1]."
            )
        image = image.to(next(self.parameters()).dtype)
        # Without depth, every pixel is taken to lie on one plane, between the object's centre and the camera.
        depth = image[:, :1] if self.depth else (image != 0).any(1, keepdim=True).to(image.dtype) * 0.8
        covered = (depth != 0).to(image.dtype)
        points, normals = back_project(depth) * covered, surface_normals(depth) * covered
        radius = (points.square().sum(1, keepdim=True) + 1e-12).sqrt()
        pixels = torch.cat([image, radius, normals] if self.depth else [image, radius], 1)

        fine = self.fine(pixels.contiguous(memory_format=torch.channels_last))
        coarse = self.coarse(fine)

        geometry = F.avg_pool2d(torch.cat([points, normals, covered], 1), 4, ceil_mode=True).flatten(2).mT
        area = geometry[..., 6].sum(1)
        index = ((geometry[..., 6] > 0) | (area[:, None] == 0)).flatten().nonzero()[:, 0]  # A blank view keeps all.
        position, normal, cover = geometry.flatten(0, 1).index_select(0, index).split(3, 1)
        position, normal = position / cover.clamp_min(1e-6), F.normalize(normal, eps=1e-6)
        share = cover / area.clamp_min(1e-6)[index // geometry.size(1), None]

        view, row, column = torch.unravel_index(index, (fine.size(0), *fine.shape[2:]))
        above = (view * coarse.size(2) + row // 2) * coarse.size(3) + column // 2
        rows = [
            maps.permute(0, 2, 3, 1).flatten(0, 2).index_select(0, i) for maps, i in ((fine, index), (coarse, above))
        ]
        scalars = [position.norm(dim=1, keepdim=True), (position * normal).sum(1, keepdim=True), cover]
        features = torch.cat([*rows, 2 * torch.cat(scalars, 1)], 1)
        return Cells(self.mix(features), position, normal, share, index, (image.size(0), geometry.size(1)))


class Harmonics(nn.Module):
    """Spherical harmonics of the cells' positions and normals, by ascending degree, with positions first in each.

    Attributes:
        counts: For each degree that occurs, whether one or both of those have it.
    """

    def __init__(self, position_degrees: Sequence[int], normal_degrees: Sequence[int]) -> None:
        super().__init__()
        self.sets = sorted([(degree, 0) for degree in position_degrees] + [(degree, 1) for degree in normal_degrees])
        self.counts = {degree: sum(d == degree for d, _ in self.sets) for degree, _ in self.sets}
        self.widths = [count * (2 * degree + 1) for degree, count in self.counts.items()]
        self.evaluate = o3.SphericalHarmonics(
            list(range(self.sets[-1][0] + 1)), normalize=True, normalization="component"
        )

    def forward(self, position: Tensor, normal: Tensor) -> Tensor:
        values = self.evaluate(torch.stack([position, normal]))
        # Fading towards the centre, where direction means nothing, keeps the harmonics continuous.
        radius = 1.6 * position.norm(dim=1, keepdim=True)
        parts = [(values[kind, :, degree**2 : (degree + 1) ** 2], degree and not kind) for degree, kind in self.sets]
        return torch.cat([part * radius if fades else part for part, fades in parts], 1)
