"""The way back from a depth image's pixels to points and normals."""

import torch
from torch import Tensor
from torch.nn import functional as F

from .._cameras import DEPTH_OFFSET, DEPTH_SCALE


def back_project(depth: Tensor) -> Tensor:
    """The point that each pixel sees, in its camera's axes, from ``[N, 1, H, W]`` to ``[N, 3, H, W]``."""
    height, width = depth.shape[-2:]
    x, y = ((2 * torch.arange(n, device=depth.device) + 1 - n).to(depth) / max(height, width) for n in (width, height))
    return torch.cat([x.expand_as(depth), y[:, None].expand_as(depth), (DEPTH_OFFSET - depth) / DEPTH_SCALE], 1)


def surface_normals(depth: Tensor) -> Tensor:
    """Unit normals that face the camera, ``[N, 3, H, W]``."""
    far = 1e3
    padded = F.pad(depth.masked_fill(depth == 0, -far), (1, 1, 1, 1), value=-far)

    def slope(before: Tensor, after: Tensor) -> Tensor:
        # Of the two one-sided differences, the smaller does not cross a silhouette or an occlusion.
        back, ahead = depth - before, after - depth
        step = torch.where(back.abs() < ahead.abs(), back, ahead).masked_fill(back == -ahead, 0)  # A ridge is level.
        return step.masked_fill(step.abs() > far / 2, 0) * (-max(depth.shape[-2:]) / (2 * DEPTH_SCALE))

    dx, dy = slope(padded[..., 1:-1, :-2], padded[..., 1:-1, 2:]), slope(padded[..., :-2, 1:-1], padded[..., 2:, 1:-1])
    scale = (dx * dx + dy * dy + 1).rsqrt()
    return torch.cat([dx * scale, dy * scale, -scale], 1)


def describe_depth(image: Tensor, block: int) -> tuple[Tensor, Tensor]:
    """What the two functions above say of float32 images on the CPU, far faster, and with no gradient.

    Args:
        image: ``[N, C, H, W]``, with depth first.
        block: The side of a block of pixels, which must divide the images'.

    Returns:
        The images with each pixel's distance from the centre and its normal as four more channels, and each block's
        means of the point, the normal and the cover, ``[N, 7, H / block, W / block]``. Both have their channels last.
    """
    from ._depth_kernel import describe_pixels

    count, channels, height, width = image.shape
    pixels = image.new_zeros(count, height, width, channels + 4)
    blocks = image.new_zeros(count, height // block, width // block, 7)
    describe_pixels(pixels.numpy(), blocks.numpy(), image.contiguous().numpy())
    return pixels.permute(0, 3, 1, 2), blocks.permute(0, 3, 1, 2)
