"""The image encoder that every multi-view model shares: a CNN whose output cells know where they are."""

import copy
from typing import NamedTuple

import torch
from torch import Tensor, nn
from torch.nn import functional as F

from .._graphs import Checker
from ..ops import can_fuse, can_read, full_precision, require
from ._dense import dense
from ._depth import back_project, describe_depth, surface_normals

_CELL = 4  # The side of a cell of the small CNN, in pixels.
_OUTLINE = 28  # As many pixels across tell which cells a large picture covers.


class Cells(NamedTuple):
    """The M cells that the object covers, out of S in each of N views. Geometry is in sensor axes.

    Dropping the empty cells halves the CPU's work, but their number depends on the images. On a GPU and in compiled
    code they stay as padding, so that M is N × S and every shape is known beforehand.

    Attributes:
        features: ``[M, C]``.
        position: ``[M, 3]``, from the object's centre.
        normal: ``[M, 3]``.
        share: ``[M, 1]``, the cell's part of its view's covered area.
        slot: ``[M]``, the cell's place among the N × S.
        grid: N and S.
        real: ``[M, 1]``, which cells are not padding, or None if there is none. Padding has no share.
        descriptor: ``[N, D]``, a pretrained encoder's own for each view, if it gives one.
    """

    features: Tensor
    position: Tensor
    normal: Tensor
    share: Tensor
    slot: Tensor
    grid: tuple[int, int]
    real: Tensor | None
    descriptor: Tensor | None = None

    @property
    def view(self) -> Tensor:
        return self.slot // self.grid[1]

    def spread(self, values: Tensor) -> Tensor:
        """From ``[M, C]`` to ``[N, S, C]``. Empty cells get zeros, or keep the padding's values."""
        if self.real is None:
            values = values.new_zeros(self.grid[0] * self.grid[1], values.size(1)).index_copy_(0, self.slot, values)
        return values.unflatten(0, self.grid)

    def collect(self, values: Tensor) -> Tensor:
        """From ``[N, S, C]`` back to ``[M, C]``."""
        rows = values.flatten(0, 1)
        return rows.index_select(0, self.slot) if self.real is None else rows

    def mean(self, values: Tensor) -> Tensor:
        """Each view's mean by area, from ``[M, C]`` to ``[N, C]``."""
        weighted = values * self.share
        if self.real is not None:
            return weighted.unflatten(0, self.grid).sum(1)
        return weighted.new_zeros(self.grid[0], values.size(1)).index_add(0, self.view, weighted)


def _conv(in_channels: int, out_channels: int, stride: int = 1) -> nn.Module:
    conv = nn.Conv2d(in_channels, out_channels, 3, stride, 1, bias=False)
    return nn.Sequential(conv, nn.BatchNorm2d(out_channels), nn.ReLU(True))


class _SmallCNN(nn.Module):
    """Five convolutions, read out at a quarter and at an eighth of the image's resolution."""

    out_channels = 32 + 64

    def __init__(self, in_channels: int) -> None:
        super().__init__()
        self.fine = nn.Sequential(_conv(in_channels, 16, 2), _conv(16, 32, 2), _conv(32, 32))
        self.coarse = nn.Sequential(_conv(32, 64, 2), _conv(64, 64))

    def forward(self, pixels: Tensor) -> list[Tensor]:
        fine = self.fine(pixels.contiguous(memory_format=torch.channels_last))
        return [fine, self.coarse(fine)]


class CellEncoder(nn.Module):
    """One cell for each 4×4 pixels, or for each place of a backbone's map, but 8×8 or more: fewer blur directions."""

    def __init__(
        self,
        in_channels: int,
        out_channels: int,
        *,
        depth: bool,
        backbone: nn.Module | None = None,
        quarter_turns: bool = False,
    ) -> None:
        super().__init__()
        self.in_channels, self.depth, self.quarter_turns = in_channels, depth, quarter_turns
        self.built_in = backbone is None
        self._checker = Checker("first")
        self.backbone = _SmallCNN(in_channels + (4 if depth else 1)) if backbone is None else backbone
        self.descriptor_channels: int = getattr(backbone, "descriptor_channels", 0)
        self.mix = dense(_map_channels(self.backbone, in_channels) + 3, out_channels)

    def forward(self, image: Tensor, feature_map: Tensor | None = None) -> Cells:
        """Encode the images. ``feature_map`` is what a frozen backbone gives for them, if that is known."""
        if image.dim() != 4 or image.size(1) != self.in_channels or not image.is_floating_point():
            raise ValueError(
                f"image must be floating point, [N, {self.in_channels}, H, W], got {image.dtype} {list(image.shape)}. "
                "Set in_channels to the images' number of channels, and scale integers to [0, 1]."
            )
        image = image.to(next(self.mix.parameters()).dtype)
        maps, surface = self._maps_and_surface(image, feature_map)
        grid = maps[0].size(2), maps[0].size(3)
        geometry = _block_means(surface, grid).flatten(2).mT
        area = geometry[..., 6].sum(1)
        covered = ((geometry[..., 6] > 0) | (area[:, None] == 0)).flatten()  # A blank view keeps all its cells.
        padded = not (image.is_cpu and can_read(image))
        slot = torch.arange(covered.size(0), device=image.device) if padded else covered.nonzero()[:, 0]
        real = covered[:, None] if padded else None

        position, normal, cover = geometry.flatten(0, 1).index_select(0, slot).split(3, 1)
        position = position / cover.clamp_min(1e-6)
        normal = F.normalize(normal, eps=1e-6)
        view = slot // geometry.size(1)
        share = cover / area.clamp_min(1e-6)[view, None]

        row = slot // grid[1] % grid[0]
        column = slot % grid[1]
        rows = []
        for values in maps:
            height, width = values.shape[2:]
            place = (view * height + row * height // grid[0]) * width + column * width // grid[1]
            rows.append(values.permute(0, 2, 3, 1).flatten(0, 2).index_select(0, place))
        scalars = [position.norm(dim=1, keepdim=True), (position * normal).sum(1, keepdim=True), cover]
        features = self.mix(torch.cat([*rows, 2 * torch.cat(scalars, 1)], 1), real)
        descriptor = maps[0][:, -self.descriptor_channels :, 0, 0] if self.descriptor_channels else None
        return Cells(features, position, normal, share, slot, (image.size(0), geometry.size(1)), real, descriptor)

    def _maps_and_surface(self, image: Tensor, feature_map: Tensor | None) -> tuple[list[Tensor], Tensor]:
        if feature_map is not None:
            self._check_cached(image, feature_map)
            return [_at_least_eight(feature_map.to(image.dtype))], self._surface(image)
        if self.quarter_turns:
            return self._turned_maps(image), self._surface(image)
        if self.built_in and self.depth and _suits_kernel(image):
            pixels, blocks = describe_depth(image, _CELL)
            return self.backbone(pixels), blocks
        surface = self._surface(image)
        return self._maps(image, surface), surface

    def _check_cached(self, image: Tensor, feature_map: Tensor) -> None:
        if self.quarter_turns or not getattr(self.backbone, "frozen", False):
            raise ValueError("A cached feature_map serves only a frozen encoder, without quarter_turns. Delete it.")
        with full_precision(image):
            fresh = self.backbone(image[:1])
        stale = (
            "feature_map is not what this encoder makes of these images. Call with_features with this very encoder, "
            "and do not transform the images."
        )
        if feature_map.shape != (len(image), *fresh.shape[1:]):
            raise ValueError(stale)
        with self._checker.checking(image) as due:
            require((feature_map[:1] - fresh).norm() <= 0.02 * fresh.norm(), stale, wait=due)

    def _surface(self, image: Tensor) -> Tensor:
        """Each pixel's point, its normal, and whether the object covers it."""
        if self.descriptor_channels and not self.depth and min(image.shape[2:]) >= 2 * _OUTLINE:
            step = min(image.shape[2:]) // _OUTLINE
            image = image[:, :, step // 2 :: step, step // 2 :: step]
        # Without depth, every pixel is taken to lie on one plane, between the object's centre and the camera.
        depth = image[:, :1] if self.depth else (image != 0).any(1, keepdim=True).to(image.dtype) * 0.8
        covered = (depth != 0).to(image.dtype)
        return torch.cat([back_project(depth) * covered, surface_normals(depth) * covered, covered], 1)

    def _maps(self, image: Tensor, surface: Tensor | None = None) -> list[Tensor]:
        if not self.built_in:
            return [_at_least_eight(self.backbone(image))]
        points, normals, _ = (self._surface(image) if surface is None else surface).split(3, 1)
        radius = (points.square().sum(1, keepdim=True) + 1e-12).sqrt()
        return self.backbone(torch.cat([image, radius, normals] if self.depth else [image, radius], 1))

    def _turned_maps(self, image: Tensor) -> list[Tensor]:
        """The mean over the four quarter turns of the maps, each turned back. It turns exactly as the image does."""
        turned = []
        for turns in range(4):
            maps = self._maps(image.rot90(turns, (2, 3)))
            whole = torch.cat([F.interpolate(values, maps[0].shape[2:]) for values in maps], 1)
            turned.append(whole.rot90(-turns, (2, 3)))
        return [torch.stack(turned).mean(0)]


def _suits_kernel(image: Tensor) -> bool:
    """Whether `describe_depth` can serve, and the images are enough to repay the second that it takes to compile."""
    plain = type(image) is Tensor and image.is_cpu and can_read(image) and can_fuse(image) and not image.requires_grad
    whole_cells = image.size(2) % _CELL == 0 and image.size(3) % _CELL == 0
    return plain and whole_cells and image.dtype == torch.float32 and image.size(0) >= 64 and not torch.jit.is_tracing()


def _block_means(values: Tensor, grid: tuple[int, int]) -> Tensor:
    """Average pooling down to the grid. Where the blocks are whole, two sums do it several times as fast."""
    height, width = values.shape[2:]
    if (height, width) == grid:
        return values
    if height % grid[0] or width % grid[1]:
        return F.adaptive_avg_pool2d(values, grid)
    rows = values.unflatten(2, (grid[0], -1)).sum(3)
    return rows.unflatten(3, (grid[1], -1)).sum(4) * (grid[0] * grid[1] / (height * width))


def _at_least_eight(values: Tensor) -> Tensor:
    size = [max(8, side) for side in values.shape[2:]]
    return F.interpolate(values.contiguous(memory_format=torch.channels_last), size, mode="bilinear")


def _map_channels(backbone: nn.Module, in_channels: int) -> int:
    """The backbone's ``out_channels``, or else what it makes of a blank image."""
    advice = f"encoder must be a torch.nn.Module that takes [N, {in_channels}, H, W] to a feature map [N, C, h, w]"
    if not isinstance(backbone, nn.Module):
        raise ValueError(f"{advice}, such as PretrainedEncoder('resnet-18'), got {backbone!r}.")
    if isinstance(channels := getattr(backbone, "out_channels", None), int):
        return channels
    try:
        with torch.no_grad():
            blank = torch.zeros(2, in_channels, 64, 64).to(next(backbone.parameters(), torch.zeros(0)))
            out = copy.deepcopy(backbone).eval()(blank)
    except (RuntimeError, ValueError, AssertionError) as error:
        raise ValueError(f"{advice}. If it cannot take 64×64 ({error}), give it the attribute out_channels.") from None
    if not isinstance(out, Tensor) or out.dim() != 4:
        raise ValueError(f"{advice}, but it returns {getattr(out, 'shape', type(out))}. Cut it off before its pooling.")
    return out.size(1)
