"""Replacing a noisy potential by the nearest flat one."""

from torch_geometric.data import Data

from .._graphs import Potential
from .._precision import matmul
from ..sync import synchronize
from ._base import Transform


class Synchronize(Transform):
    """Replaces ``edge_psi`` by the flat potential g_u g_v⁻¹ of the frames that `synchronize` finds.

    Transport then no longer depends on the path. It takes a `Data` or a `Batch`, and gradients flow through it.

    Args:
        joint: For SE(d), solve for the rotations and the translations together.
        robust: Reject outliers.
        outlier_angle: As for `synchronize`.
        outlier_distance: As for `synchronize`.
        trusted: The name of an edge attribute that marks the edges that are no outliers, in place of the odometry.
        certify: If false, stop at the first local minimum. That spares a training loop the search for a better one.
    """

    def __init__(
        self,
        *,
        joint: bool = False,
        robust: bool = False,
        outlier_angle: float | None = None,
        outlier_distance: float | None = None,
        trusted: str | None = None,
        certify: bool = True,
    ) -> None:
        self.joint = joint
        self.robust = robust
        self.outlier_angle = outlier_angle
        self.outlier_distance = outlier_distance
        self.trusted = trusted
        self.certify = certify

    def forward(self, data: Data) -> Data:
        potential = Potential.of(data)
        if self.trusted is not None and (not isinstance(self.trusted, str) or self.trusted not in data):
            raise ValueError(f"trusted must name a boolean edge attribute of the data, got {self.trusted!r}.")
        poses = synchronize(
            data,
            joint=self.joint,
            robust=self.robust,
            outlier_angle=self.outlier_angle,
            outlier_distance=self.outlier_distance,
            trusted=None if self.trusted is None else data[self.trusted],
            certify=self.certify,
        ).poses
        source, target = potential.edge_index
        data.edge_psi = matmul(potential.group.inverse(poses)[source], poses[target])
        return data
