"""Noticing frames that a change of ``pos`` has left behind. PyG's ``RandomRotate`` moves neither them nor normals."""

import numpy as np
import torch
from torch import Tensor
from torch_geometric.data import Batch, Data

from .._graphs import NodeSet
from .._precision import matmul, working_precision
from ..ops import add_up, require, take
from ._normals import unit

_FEWEST_EDGES = 300  # Among fewer, some rotation may fit by chance.
_ROUNDINGS = 30  # So many may lie between two copies of a point.


def remember_pose(data: Data) -> None:
    """Keep the positions and the normals for which ``basis`` was built."""
    NodeSet.of(data).set({"framed_pose": torch.cat([data.pos.detach(), data.normal], 1)})


@torch.no_grad()
def check_frames_fit(data: Data) -> None:
    """Raise if a graph was turned, mirrored or stretched after `TangentFrames`, and its tangent planes were not.

    Shifts, changes of unit and jitter pass. No device is waited for.
    """
    if "framed_pose" not in data or data.basis.shape[1:] != (3, 2) or data.pos.shape != data.basis.shape[:2]:
        return
    pos = working_precision(data.pos)
    before, normal = data.framed_pose.to(pos.dtype).chunk(2, 1)
    batch = pos.new_zeros(pos.size(0), dtype=torch.long) if data.batch is None else data.batch
    batch_size = data.num_graphs if isinstance(data, Batch) else 1 if data.batch is None else pos.size(0)
    sizes = add_up(torch.ones_like(pos[:, :1]), batch, batch_size).clamp_min(1)

    def mean(values: Tensor) -> Tensor:
        return add_up(values, batch, batch_size) / sizes

    def squares(values: Tensor) -> Tensor:
        return mean(values.square().sum(1, keepdim=True))

    def standardize(points: Tensor) -> tuple[Tensor, Tensor]:
        """The points about their centroid, of size 1, and how much of that size is rounding."""
        centred = points - take(mean(points), batch)
        centred = centred - take(mean(centred), batch)
        spread = squares(centred).clamp_min(1e-30)
        return centred * take(spread.rsqrt(), batch), squares(points) / spread

    now, noise = standardize(pos)
    before, old_noise = standardize(before)
    moved = now - before
    moments = mean((before[:, :, None] * torch.cat([before, moved], 1)[:, None]).flatten(1)).view(-1, 3, 6)
    ridge = 1e-6 * torch.eye(3, dtype=pos.dtype, device=pos.device)
    linear = torch.linalg.solve_ex(moments[:, :, :3] + ridge, moments[:, :, 3:])[0]
    explained = (linear * moments[:, :, 3:]).sum((1, 2))[:, None]
    # The points may have been float32 for a while, whatever they are now.
    rounding = (noise + old_noise) * max(_ROUNDINGS * torch.finfo().eps, torch.finfo(data.pos.dtype).eps, 1e-6) ** 2
    # Jitter is not linear, but for the share that nine free numbers explain by chance.
    is_turned = explained > rounding + (30 / sizes).clamp_max(0.9) * squares(moved)

    tilt = squares(matmul(normal[:, None], data.basis.to(pos.dtype))[:, 0])
    require(
        ~(is_turned & (tilt <= (_ROUNDINGS * torch.finfo(data.basis.dtype).eps) ** 2 + 1e-11)).any(),
        "pos was rotated, mirrored or stretched after TangentFrames, and basis was left behind. Do that before "
        "TangentFrames, or leave out RandomRotate: no rotation changes a gauge-equivariant model's answer.",
    )


def check_normals_fit(points: np.ndarray, normal: np.ndarray, edges: np.ndarray) -> None:
    """Raise if some rotation of a cloud lays its edges far better in the planes of its given normals."""
    if edges.shape[1] < _FEWEST_EDGES:
        return
    source, target = edges
    # With the rotation R as a row of nine, an edge leaves its plane by products @ R.
    products = (normal[target, :, None] * unit(points[source] - points[target])[:, None]).reshape(-1, 9)
    moments = products.T @ products / len(products)
    left, _, right = np.linalg.svd(np.linalg.eigh(moments)[1][:, 0].reshape(3, 3))
    now, best = (turn.ravel() @ moments @ turn.ravel() for turn in (np.eye(3), left @ right))
    if now > 2 * best + 0.01:
        raise ValueError(
            "normal does not fit pos, which seems to have been rotated without it, as RandomRotate does. Rotate both, "
            "or neither, or delete normal to have normals estimated."
        )
