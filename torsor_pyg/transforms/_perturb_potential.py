"""Noise and outliers on a potential."""

import math

import torch

from .._graphs import AnyData, EdgeSet, SharedDraws
from .._options import check_probability
from .._precision import cast_like, in_float64
from ..groups._internal import jitter
from ._base import Transform


class PerturbPotential(Transform):
    """Adds measurement noise and outliers to ``edge_psi``. An edge and its reverse stay each other's inverses.

    Loops that are their own inverse, such as `AddSelfLoops` makes, are left alone.

    Args:
        noise: Multiply each potential by a random rotation of this RMS angle, in radians.
        outliers: The probability that a potential is replaced by a uniformly random one.
    """

    def __init__(self, noise: float = 0.0, outliers: float = 0.0) -> None:
        if not 0 <= noise <= math.pi:
            raise ValueError(f"noise is an angle in radians, from 0 to π, got {noise}. For degrees, use math.radians.")
        check_probability("outliers", outliers)
        self.noise, self.outliers = noise, outliers

    def forward(self, data: AnyData) -> AnyData:
        carrying = EdgeSet.with_potential(data)
        for edges in carrying:
            edges.check()
        for group in dict.fromkeys(edges.group for edges in carrying):
            self._perturb([edges for edges in carrying if edges.group == group])
        return data

    def _perturb(self, sets: list[EdgeSet]) -> None:
        """Sets of one group, in which an edge's reverse may lie in another set."""
        group = sets[0].group
        draws = SharedDraws.of(sets)
        psi = in_float64(torch.cat([edges.psi for edges in sets]))
        wild = (torch.rand(len(psi), 1, 1) < self.outliers).to(psi.device)
        noisy = psi @ jitter(group, len(psi), self.noise).to(psi)
        drawn = torch.where(wild, group.sample(len(psi), dtype=psi.dtype, device=psi.device), noisy)
        drawn = drawn[draws.leader.to(psi.device)]
        sense = draws.sense.to(psi.device)[:, None, None]
        psi = torch.where(sense == 0, psi, torch.where(sense > 0, drawn, group.inverse(drawn)))
        for edges, values in zip(sets, psi.split([edges.count for edges in sets]), strict=True):
            edges.store.edge_psi = cast_like(values, edges.psi).contiguous()
