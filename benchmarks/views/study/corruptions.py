"""What is done to the test views and their poses."""

import math
from collections.abc import Callable

import torch
from torch_geometric.data import Data
from torch_geometric.transforms import Compose

from torsor_pyg import transforms

Change = Callable[[Data], Data]
TRAINING_NOISE = 0.05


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


def of_views() -> dict[str, Change]:
    return {
        "noise_0.05": image_noise(TRAINING_NOISE),
        "occlusion_0.5": occlusion(0.5),
        "dropped_0.5": transforms.DropViews(0.5),
    }


def of_poses() -> dict[str, Change]:
    raw = {f"pose_noise_{angle}": transforms.PerturbPotential(math.radians(angle)) for angle in (10, 30)}
    raw["outliers_0.5"] = transforms.PerturbPotential(math.radians(2), 0.5)
    repairs = {name: transforms.Synchronize(robust=name.startswith("outliers")) for name in raw}
    return raw | {f"{name}_synchronized": Compose([change, repairs[name]]) for name, change in raw.items()}
