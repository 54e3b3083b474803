"""`back_project` and `surface_normals` in one pass over the covered pixels, for the CPU."""

import math

import numba
import numpy as np

from .._cameras import DEPTH_OFFSET, DEPTH_SCALE

_FAR = 1e3


@numba.njit(nogil=True, inline="always")
def _slope(before: np.float32, depth: np.float32, after: np.float32) -> float:
    back = depth - (before if before else np.float32(-_FAR))
    ahead = (after if after else np.float32(-_FAR)) - depth
    step = back if abs(back) < abs(ahead) else ahead
    return 0.0 if back == -ahead or abs(step) > _FAR / 2 else float(step)


@numba.njit(nogil=True, error_model="numpy")
def describe_pixels(pixels: np.ndarray, blocks: np.ndarray, image: np.ndarray) -> None:
    """Fill two arrays that start as zeros, from float32 images ``[N, C, H, W]`` whose first channel is depth.

    Args:
        pixels: ``[N, H, W, C + 4]``, for each pixel's channels, its distance from the centre, and its normal.
        blocks: ``[N, H / k, W / k, 7]``, for each block's means of the point, the normal and the cover.
        image: The images.
    """
    count, channels, height, width = image.shape
    side = max(height, width)
    block = height // blocks.shape[1]
    share = 1 / block**2
    steepness = -side / (2 * DEPTH_SCALE)
    outside = np.float32(0)
    for view in range(count):
        depths = image[view, 0]
        for row in range(height):
            for column in range(width):
                for channel in range(channels):
                    pixels[view, row, column, channel] = image[view, channel, row, column]
                depth = depths[row, column]
                if depth == 0:
                    pixels[view, row, column, channels] = 1e-6
                    continue
                left = depths[row, column - 1] if column > 0 else outside
                right = depths[row, column + 1] if column + 1 < width else outside
                above = depths[row - 1, column] if row > 0 else outside
                below = depths[row + 1, column] if row + 1 < height else outside
                across = steepness * _slope(left, depth, right)
                down = steepness * _slope(above, depth, below)
                scale = 1 / math.sqrt(across * across + down * down + 1)
                x = (2 * column + 1 - width) / side
                y = (2 * row + 1 - height) / side
                z = (DEPTH_OFFSET - depth) / DEPTH_SCALE

                normal = across * scale, down * scale, -scale
                pixels[view, row, column, channels] = math.sqrt(x * x + y * y + z * z + 1e-12)
                for axis in range(3):
                    pixels[view, row, column, channels + 1 + axis] = normal[axis]
                block_row = row // block
                block_column = column // block
                for place, value in enumerate((x, y, z, normal[0], normal[1], normal[2], 1.0)):
                    blocks[view, block_row, block_column, place] += share * value
