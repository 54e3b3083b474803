"""Two examples that learn a vector at each node from scalar inputs alone, in frames that are drawn anew at every step.

On a mesh, the target is the surface gradient of the input. On a chain with a frame per residue, it is the screened
field of the residues' charges. The figure is the mean angle to the target on graphs that training never saw.
"""

from collections.abc import Callable

import torch
import trimesh
from torch import Tensor
from torch.nn import functional as F
from torch_geometric.data import Batch, Data
from torch_geometric.loader import DataLoader

from benchmarks.common import save
from torsor_pyg.groups import get_group
from torsor_pyg.nn import GatedActivation, SteerableConv
from torsor_pyg.potentials import to_local
from torsor_pyg.transforms import EdgeDirection, RadiusGraph, RandomGauge, TangentFrames

SPHERE = trimesh.creation.icosphere(2)


def mesh() -> Data:
    pos = (torch.tensor(SPHERE.vertices).float() + 0.01 * torch.randn(162, 3)) * (0.8 + 0.4 * torch.rand(3))
    data = TangentFrames()(Data(pos=pos, face=torch.tensor(SPHERE.faces).T))
    waves, phases = 0.8 * torch.randn(3, 3), 6.3 * torch.rand(3)
    data.x, gradient = (pos @ waves + phases).sin().sum(1, keepdim=True), (pos @ waves + phases).cos() @ waves.T
    data.update({"x_irreps": "SO2:1x0", "y": to_local(gradient, data.basis), "y_irreps": "SO2:1x1"})
    return EdgeDirection(2)(data)


def chain() -> Data:
    steps = F.normalize(torch.randn(44, 3).unfold(0, 5, 1).sum(2))
    data = Data(pos=steps.cumsum(0), basis=get_group("SO3").sample(40), x=torch.randn(40, 1), x_irreps="1x0e")
    offset = data.pos[:, None] - data.pos
    field = (data.x * offset * (-1.5 * offset.norm(dim=2, keepdim=True)).exp()).sum(1)
    data.update({"y": to_local(field, data.basis), "y_irreps": "1x1o"})
    return EdgeDirection(1)(RadiusGraph(3.5)(data))


class Net(torch.nn.Module):
    def __init__(self, example: Data, hidden: str, aggr: str) -> None:
        super().__init__()
        options = {
            "irreps_edge": example.edge_dir_irreps,
            "edge_dim": 1,
            "radial_channels": 2,
            "aggr": aggr,
            "root_weight": True,
        }
        self.first, self.act = SteerableConv(example.x_irreps, hidden, **options), GatedActivation(hidden)
        self.second = SteerableConv(hidden, example.y_irreps, **options)

    def forward(self, data: Data) -> Tensor:
        edges = data.edge_index, data.edge_psi, data.edge_dir, data.edge_length
        return self.second(self.act(self.first(data.x, *edges)), *edges)


def learn(make: Callable[[], Data], hidden: str, aggr: str, epochs: int = 25) -> float:
    training, held, gauge = (
        [make() for _ in range(64)],
        Batch.from_data_list([make() for _ in range(32)]),
        RandomGauge(),
    )
    net = Net(training[0], hidden, aggr)
    optimizer = torch.optim.Adam(net.parameters())
    schedule = torch.optim.lr_scheduler.OneCycleLR(optimizer, 0.05, total_steps=epochs * 16)
    for _ in range(epochs):
        for data in map(gauge, DataLoader(training, 4, shuffle=True)):
            optimizer.zero_grad()
            F.mse_loss(net(data), data.y).backward()
            optimizer.step()
            schedule.step()
    with torch.no_grad():
        held = gauge(held)
        return float(F.cosine_similarity(net(held), held.y).clamp(-1, 1).acos().rad2deg().mean())


def main() -> None:
    torch.manual_seed(0)
    errors = {"mesh": learn(mesh, "SO2:8x0+4x1+2x2", "mean"), "chain": learn(chain, "8x0e+4x1o", "sum")}
    save("typed_targets", {f"{name}_degrees": round(error, 1) for name, error in errors.items()})


if __name__ == "__main__":
    main()
