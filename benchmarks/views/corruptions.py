"""What is done to the test views."""

from collections.abc import Callable

import torch
from torch_geometric.data import Data

Change = Callable[[Data], Data]


def image_noise(deviation: float) -> Change:
    """Gaussian noise on the depth of every covered pixel, in units of the object's radius."""

    def change(data: Data) -> Data:
        noisy = (data.image + 0.4 * deviation * torch.randn_like(data.image)).clamp_min(0.01)
        return data.clone().update({"image": noisy * (data.image > 0)})

    return change


def occlusion(share: float) -> Change:
    """Hides that share of each view's covered pixels, from a random side."""

    def change(data: Data) -> Data:
        pixels, size = data.image.flatten(1), data.image.size(-1)
        place = torch.randn(len(pixels), 2) @ torch.cartesian_prod(*[torch.arange(size).float()] * 2).T
        edge = place.masked_fill(pixels == 0, torch.nan).nanquantile(share, 1, keepdim=True)
        return data.clone().update({"image": (pixels * (place > edge)).view_as(data.image)})

    return change
