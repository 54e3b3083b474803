"""The control: the same network with no cycles. In their place it sees how each edge fits two solutions."""

import copy
import warnings
from dataclasses import dataclass

import torch
from torch_geometric.data import Data

from torsor_pyg._tasks import SyncConfig, Synchronizing
from torsor_pyg.models import EdgeJudge
from torsor_pyg.sync import synchronize


def with_residuals(data: Data) -> Data:
    """Scores from least squares, and from a second solution that discounts the edges which the first misses."""
    data = copy.copy(data)
    scores = []
    for _ in range(2):
        with warnings.catch_warnings(action="ignore"):
            result = synchronize(data, certify=False)
        data.edge_weight = (1 + (result.residuals / result.residuals.quantile(0.25).clamp_min(1e-6)) ** 2) ** -2
        unit = data.edge_psi[:, :-1, -1].norm(dim=1).median() if data.group == "SE3" else 0
        misses = result.translation_residuals / unit if unit else 0 * result.residuals
        scores += [(result.residuals + 0.005).log() + 2, (misses + 0.005).log() + 2]
    del data.edge_weight
    data.edge_score = torch.stack(scores, 1)
    return data


class NoCycles(EdgeJudge):
    def __init__(self, group, **options):
        super().__init__(group, **options | {"edge_dim": 4, "limit": 1})

    def _read(self, data):
        evidence = super()._read(with_residuals(data))
        nothing = type(evidence.triangles)(*(part[:0] for part in evidence.triangles))
        evidence.features[:, 1] = 0
        return evidence._replace(triangles=nothing, counts=0 * evidence.counts)


@dataclass(frozen=True, kw_only=True)
class NoCyclesConfig(SyncConfig):
    pass


class WithoutCycles(Synchronizing):
    name = "synchronization without cycles"
    flag = None
    config_type = NoCyclesConfig
    model_type = NoCycles
