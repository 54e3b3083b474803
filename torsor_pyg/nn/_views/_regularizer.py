"""Frustration for networks that know nothing of types."""

import torch
from torch import Tensor

from ..._cameras import camera_rig, check_cameras
from ..._graphs import Check, Checker, check_frames
from ..._options import check_count
from ..._precision import matmul, working_precision
from ...groups import get_group
from ...ops import full_precision
from ...reps import RepLike
from .._edges import FrustrationLoss


class FrustrationRegularizer(torch.nn.Module):
    """The frustration of an ordinary backbone's view features, to add to its loss. Give the optimiser its weights too.

    Features after a ReLU cannot turn with the camera, so a linear map first makes irreps of them, in sensor axes. The
    loss is their normalised frustration: about 1 for unrelated views, and near 0 for views that agree. The batch's
    mean is taken out first, so a bias changes nothing; with few objects, that leaves a floor above 0.
    Flipping or turning single images falsifies the poses.

    Args:
        in_channels: The features' number of channels.
        irreps: What they are mapped to.
        rig: The cameras, if every object has the same: a fixed rig's name, or world-to-camera rotations ``[V, 3, 3]``.
        check: When the values of the poses are checked: on the ``"first"`` call, ``"always"`` or ``"never"``.
    """

    rig: Tensor | None

    def __init__(
        self,
        in_channels: int,
        irreps: RepLike = "8x0e+4x1o+4x2e",
        *,
        rig: str | Tensor | None = None,
        check: Check = "first",
    ) -> None:
        super().__init__()
        check_count("in_channels", in_channels)
        if isinstance(rig, str):
            if rig == "random":
                raise ValueError("Random cameras differ between objects. Leave rig out, and pass their rotations.")
            rig = camera_rig(rig, dtype=torch.float64)
        if rig is not None:
            check_cameras(rig)
        self.register_buffer("rig", rig if rig is None else rig.detach().clone(), persistent=False)
        self.in_channels, self._checker = in_channels, Checker(check)
        self.frustration = FrustrationLoss(irreps, normalize=True, check=check)
        # For a map's mean and its first moments across and down, since directions show in where things are.
        self.projection = torch.nn.Linear(3 * in_channels, self.frustration.irreps.dim, bias=False)

    def forward(
        self,
        features: Tensor,
        rotations: Tensor | None = None,
        *,
        edge_index: Tensor | None = None,
        edge_psi: Tensor | None = None,
        sensor_frame: Tensor | None = None,
        batch: Tensor | None = None,
    ) -> Tensor:
        """Measure the frustration, with poses from the rig, from ``rotations``, or from a graph.

        Args:
            features: ``[B·V, C]`` or ``[B·V, C, H, W]``, with each object's views together.
            rotations: World-to-camera rotations, ``[B, V, 3, 3]``. All pairs of an object's views are compared.
            edge_index: The edges of any graph with a potential, in place of those.
            edge_psi: Its potential.
            sensor_frame: A view graph's ``sensor_frame``, which keeps the loss the same in every gauge. Without it, the
                features are taken to be in their nodes' own frames, as an ordinary GNN's are.
            batch: Each view's object.
        """
        if features.dim() not in (2, 4) or features.size(1) != self.in_channels or not features.is_floating_point():
            raise ValueError(
                f"features must be floating point, [B·V, {self.in_channels}] or [B·V, {self.in_channels}, H, W], got "
                f"{features.dtype} {list(features.shape)}. Flatten [B, V] into one dimension, or correct in_channels."
            )
        has_graph = edge_index is not None and edge_psi is not None
        stray = not has_graph and any(tensor is not None for tensor in (edge_index, edge_psi, sensor_frame))
        if stray or has_graph + (rotations is not None) + (self.rig is not None) != 1:
            raise ValueError(
                "Give the poses in exactly one way: rig= when building the regulariser, rotations, or both "
                "edge_index and edge_psi."
            )
        with full_precision(features):
            x = _moments(working_precision(features))
            x = (x - x.mean(0)) @ self.projection.weight[:, : x.size(1)].to(x.dtype).T
            if edge_index is None:
                edge_index, edge_psi = self._complete_graphs(rotations, x)
                sensor_frame = torch.eye(3, dtype=x.dtype, device=x.device).expand(len(x), 3, 3)
            return self.frustration(x, edge_index, edge_psi, batch=batch, sensor_frame=sensor_frame)

    def _complete_graphs(self, rotations: Tensor | None, x: Tensor) -> tuple[Tensor, Tensor]:
        if rotations is None:
            assert self.rig is not None
            if len(x) % len(self.rig):
                raise ValueError(f"The rig has {len(self.rig)} cameras, but features has {len(x)} rows, no multiple.")
            rotations = self.rig.expand(len(x) // len(self.rig), -1, 3, 3)
        if not isinstance(rotations, Tensor) or rotations.dim() != 4:
            raise ValueError(
                "rotations must be a tensor [B, V, 3, 3]. Cameras that all objects share go in rig=, when building."
            )
        (objects, views), cameras = rotations.shape[:2], rotations.flatten(0, 1).to(x)
        with self._checker.checking(x) as due:
            check_frames(cameras, get_group("SO3"), "rotations", len(x), values=due)
        pairs = torch.triu_indices(views, views, 1, device=x.device)
        edge_index = (pairs[:, None] + views * torch.arange(objects, device=x.device)[:, None]).flatten(1)
        return edge_index, matmul(cameras[edge_index[0]], cameras[edge_index[1]].mT)


def _moments(features: Tensor) -> Tensor:
    if features.dim() == 2:
        return features
    down, across = (
        (2 * torch.arange(n, dtype=features.dtype, device=features.device) + 1 - n) / n for n in features.shape[2:]
    )
    columns, rows = features.mean(2), features.mean(3)
    return torch.cat([rows.mean(2), (columns * across).mean(2), (rows * down).mean(2)], 1)
