"""What a camera's picture stores."""

from typing import Literal

from .._options import check_count, choose

Mode = Literal["depth", "shaded", "both"]

# Which of the rasterizer's two channels each mode keeps.
CHANNELS = {"depth": [0], "shaded": [1], "both": [0, 1]}
MAX_IMAGE_SIZE = 2048
# A pixel holds DEPTH_OFFSET - DEPTH_SCALE * z. In the unit ball that stays clear of the background's 0.
DEPTH_OFFSET = 0.6
DEPTH_SCALE = 0.4


def check_format(image_size: int, mode: str) -> None:
    choose("mode", mode, Mode)
    check_size(image_size)


def check_size(image_size: int) -> None:
    check_count("image_size", image_size, 1, MAX_IMAGE_SIZE)
