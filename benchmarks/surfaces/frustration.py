"""Does the frustration loss help an ordinary GNN? GraphSAGE learns a tangent field from a few labelled vertices.

Each seed draws a bumpy sphere of 642 vertices, a smooth unit field on it, the frames and the labelled vertices. A
vertex's input is its position and its axes. The score is the mean angle to the truth on the other vertices. Every run
gets the same CPU time, and each arm's weight of the loss is chosen on a seed that is not scored.
"""

import statistics
import time
from typing import NamedTuple

import torch
import trimesh
from torch import Tensor
from torch.nn import functional as F
from torch_geometric.data import Data
from torch_geometric.nn import GraphSAGE

from benchmarks.common import save
from torsor_pyg.groups import get_group
from torsor_pyg.nn import FrustrationLoss
from torsor_pyg.potentials import to_local
from torsor_pyg.transforms import RandomGauge, TangentFrames


class Arm(NamedTuple):
    frustration: bool = False
    augments: bool = False
    identity: bool = False


ARMS = {
    "plain": Arm(),
    "random_gauge": Arm(augments=True),
    "frustration": Arm(frustration=True),
    "frustration_and_random_gauge": Arm(frustration=True, augments=True),
    "frustration_with_identities": Arm(frustration=True, identity=True),
}
LABELS = (10, 30, 100)
WEIGHTS = (0.1, 1.0, 10.0)
SEEDS = (1, 2, 3)
SECONDS = 2.5


def smooth(pos: Tensor, width: int) -> Tensor:
    """A random smooth function of space."""
    return (pos @ torch.randn(3, 8) + 2 * torch.pi * torch.rand(8)).sin() @ torch.randn(8, width) / 2


def problem() -> Data:
    ball = trimesh.creation.icosphere(3)
    pos = torch.tensor(ball.vertices, dtype=torch.float)
    data = TangentFrames()(Data(pos=pos * (0.2 * smooth(pos, 1)).exp(), face=torch.tensor(ball.faces.T)))
    data.x = torch.cat([data.pos, data.basis.flatten(1)], 1)  # Each row of a basis is a world axis, in that frame.
    data.y = F.normalize(to_local(smooth(pos, 3), data.basis))
    return RandomGauge()(data.update({"x_irreps": "SO2:3x0+3x1", "y_irreps": "SO2:1x1"}))


def run(arm: Arm, labels: int, weight: float, seed: int, seconds: float = SECONDS) -> float:
    torch.manual_seed(seed)
    data = problem()
    known, unknown = torch.randperm(data.num_nodes).tensor_split([labels])
    model = GraphSAGE(9, 64, num_layers=3, out_channels=2)
    optimizer = torch.optim.Adam(model.parameters())
    frustration = FrustrationLoss("SO2:1x1", normalize=True)
    identities = get_group("SO2").identity(data.num_edges)

    start = time.process_time()
    while (progress := (time.process_time() - start) / seconds) < 1:
        optimizer.param_groups[0]["lr"] = 0.01 * min(1, 2 * (1 - progress))
        seen = RandomGauge()(data) if arm.augments else data
        out = model(seen.x, seen.edge_index)
        loss = F.mse_loss(out[known], seen.y[known])
        if arm.frustration:
            loss = loss + weight * frustration(out, seen.edge_index, identities if arm.identity else seen.edge_psi)
        optimizer.zero_grad()
        loss.backward()
        optimizer.step()
    cosine = F.cosine_similarity(model(data.x, data.edge_index).detach(), data.y)[unknown]
    return float(cosine.clamp(-1, 1).acos().rad2deg().mean())


def main() -> None:
    run(ARMS["frustration_and_random_gauge"], 30, 1, 0, 0.1)  # No arm should pay for compiling the kernels.
    results = {}
    for name, arm in ARMS.items():
        tried = {weight: run(arm, 30, weight, 0) for weight in WEIGHTS} if arm.frustration else {}
        weight = min(tried, key=tried.__getitem__, default=0.0)
        results[name] = {"weight": weight, "tuning": {str(key): round(value, 1) for key, value in tried.items()}}
        for labels in LABELS:
            errors = [run(arm, labels, weight, seed) for seed in SEEDS]
            seeds = [round(error, 1) for error in errors]
            results[name][f"{labels} labels"] = {"mean": round(statistics.mean(errors), 1), "seeds": seeds}
        print(name, results[name], flush=True)
    save("frustration", {"cpu_seconds_each": SECONDS, **results})


if __name__ == "__main__":
    main()
