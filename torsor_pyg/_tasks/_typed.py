"""What the tasks share whose answers turn with the object."""

import math

from torch import Tensor, nn
from torch_geometric.data import Data

from .._cameras import assemble
from .._fourier import fourier_type
from ..models import Encoding, Model
from ..nn import BatchNorm, RotationDensity
from ..reps import Rep
from ..reps._internal import turns

NEAR_DEGREES = 15
FOURIER = fourier_type(4)


def true_rotations(data: Data) -> Tensor:
    """From the file's axes to each view's frame."""
    if "basis" not in data:
        raise ValueError("The graphs have no basis, which says how they truly lie. Use the checkpoint's test_split.")
    return data.basis.mT


def first_rotations(data: Data) -> Tensor:
    """From each graph's file's axes to its first view's frame."""
    rotations = true_rotations(data)
    return rotations[data.ptr[:-1]] if "ptr" in data else rotations[:1]


def some_views(data: Data, views: slice) -> Data:
    """A complete graph of those views."""
    part = assemble(true_rotations(data)[views], None, None, data.posed[views] if "posed" in data else None)
    for key in ("image", "sensor_frame", "basis", "feature_map"):
        if key in data:
            part[key] = data[key][views]
    part.y = data.y
    return part


def turning_type(model: Model) -> Rep | None:
    """The type of the model's views' features, if they are irreps that turn with the object."""
    irreps = getattr(model, "irreps", None)
    if irreps is None or not getattr(model, "use_poses", True):
        return None
    irreps = Rep(irreps)
    return irreps if irreps.group.name == "O3" and turns(irreps) else None


class PooledFourier(nn.Module):
    """From a model's pooled irreps to Fourier coefficients on the rotations."""

    def __init__(self, irreps: Rep) -> None:
        super().__init__()
        self.norm = BatchNorm(irreps, affine=False)
        self.density = RotationDensity(irreps)

    def forward(self, encoding: Encoding) -> Tensor:
        if encoding.pooled is None:
            raise ValueError("encode_views must return Encoding.pooled: its views' features after AlignedPool.")
        return self.density(self.norm(encoding.pooled))


def within(found: Tensor, true: Tensor, degrees: float) -> Tensor:
    return (found * true).sum((1, 2)) > 1 + 2 * math.cos(math.radians(degrees))


def percent(hits: Tensor) -> float:
    return 100 * float(hits.double().mean())
