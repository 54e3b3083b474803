"""Classify SHREC'11's meshes with a gauge CNN, and with the same network on scalars only.

Run `python -m benchmarks.surfaces.shrec11 ROOT [--tune]`.

ROOT holds `<class>/<train|test>/*.obj`. Every mesh is randomly rotated and gauged. The inputs are local geometry:
areas, angle defects, edge lengths and bending. `--tune` holds out 4 of each class's 16 training meshes.
"""

import argparse
import statistics
import time
from pathlib import Path

import torch
from torch import Tensor
from torch_geometric.data import Data
from torch_geometric.loader import DataLoader
from torch_geometric.utils import scatter

from benchmarks.common import save
from torsor_pyg import nn
from torsor_pyg.groups import get_group
from torsor_pyg.io import read_mesh
from torsor_pyg.train._muon import Muon
from torsor_pyg.transforms import EdgeDirection, RandomGauge, TangentFrames

# Each arm's hidden type, and the highest frequency of the direction that its kernels see.
ARMS = {"gauge": ("SO2:32x0+12x1+8x2", 2), "scalars": ("SO2:72x0", 0)}
EPOCHS, COPIES, LAYERS = 24, 6, 4


def prepare(mesh: Data, label: int, stretch: float) -> Data:
    turn, back = get_group("SO3").sample(2)
    pos, face = mesh.pos @ turn * (stretch * torch.randn(3)).exp() @ back, mesh.face
    ahead, behind = (pos[face.roll(shift, 0)] - pos[face] for shift in (-1, 1))
    doubled = torch.linalg.cross(ahead, behind).norm(dim=2)
    area, angles = (
        scatter(v.flatten(), face.flatten(), dim_size=len(pos))
        for v in (doubled, doubled.atan2((ahead * behind).sum(2)))
    )
    data = EdgeDirection(2)(TangentFrames()(Data(pos=pos / area.mean().sqrt(), face=face, y=torch.tensor([label]))))

    source, target = data.edge_index
    along = (data.pos[source] - data.pos[target]) / data.edge_length
    bending = [
        (along * data.normal[target]).sum(1),
        (along * data.normal[source]).sum(1),
        (data.normal[source] * data.normal[target]).sum(1),
    ]
    data.edge_attr = torch.cat([data.edge_length.log(), 2 * torch.stack(bending, 1)], 1)
    data.x = torch.stack([torch.ones_like(area), (area / area.mean() + 1e-3).log(), 2 * torch.pi - angles], 1)
    return RandomGauge("SO2:3x0")(data)


class Net(torch.nn.Module):
    def __init__(self, hidden: str, frequency: int, classes: int) -> None:
        super().__init__()
        self.width, edge = 2 * frequency + 1, "SO2:" + "+".join(f"1x{k}" for k in range(frequency + 1))
        self.stem = nn.SteerableConv("SO2:3x0", hidden, edge, edge_dim=4, radial_channels=8, root_weight=True)
        self.convs = torch.nn.ModuleList(
            nn.SteerableConv(hidden, hidden, edge, root_weight=True) for _ in range(LAYERS)
        )
        self.acts = torch.nn.ModuleList(
            torch.nn.Sequential(nn.BatchNorm(hidden), nn.GatedActivation(hidden)) for _ in range(LAYERS + 1)
        )
        self.invariants = nn.Invariants(hidden)
        self.nodes = torch.nn.Sequential(
            torch.nn.Linear(self.invariants.out_channels, 128), torch.nn.BatchNorm1d(128), torch.nn.ReLU()
        )
        self.head = torch.nn.Sequential(torch.nn.BatchNorm1d(128), torch.nn.Dropout(0.2), torch.nn.Linear(128, classes))

    def forward(self, data: Data) -> Tensor:
        edges = data.edge_index, data.edge_psi, data.edge_dir[:, : self.width]
        x = self.acts[0](self.stem(data.x, *edges, data.edge_attr))
        for conv, act in zip(self.convs, self.acts[1:], strict=True):
            x = x + act(conv(x, *edges))
        return self.head(scatter(self.nodes(self.invariants(x)), data.batch, reduce="mean"))


def run(arm: str, seed: int, copies: list[list[Data]], held: list[Data], classes: int) -> float:
    torch.manual_seed(seed)
    net = Net(*ARMS[arm], classes)
    optimizer, steps = Muon(net, 0.02), EPOCHS * (len(copies[0]) // 16)
    schedule = torch.optim.lr_scheduler.LambdaLR(
        optimizer, lambda step: min((step + 1) / 30, 1, (1 - step / steps) / 0.7)
    )
    for epoch in range(EPOCHS):
        for data in DataLoader(copies[epoch % COPIES], 16, shuffle=True, drop_last=True):
            optimizer.zero_grad()
            torch.nn.functional.cross_entropy(net(data), data.y, label_smoothing=0.1).backward()
            optimizer.step()
            schedule.step()
    with torch.no_grad():
        accuracy = (
            100 * sum(int((net.eval()(data).argmax(1) == data.y).sum()) for data in DataLoader(held, 40)) / len(held)
        )
    print(f"{arm}, seed {seed}: {accuracy:.1f}%", flush=True)
    return accuracy


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("root", type=Path)
    parser.add_argument("--tune", action="store_true")
    args, start = parser.parse_args(), time.perf_counter()
    torch.manual_seed(0)
    folders, training, held = sorted(path for path in args.root.iterdir() if (path / "train").is_dir()), [], []
    for label, folder in enumerate(folders):
        train, test = (sorted(folder.glob(f"{split}/*.obj")) for split in ("train", "test"))
        train, test = (train[:-4], train[-4:]) if args.tune else (train, test)
        training += [(read_mesh(path), label) for path in train]
        held += [prepare(read_mesh(path), label, 0) for path in test]
    copies = [[prepare(mesh, label, 0.06 * (copy > 0)) for mesh, label in training] for copy in range(COPIES)]
    if args.tune:
        run("gauge", 0, copies, held, len(folders))
        return
    scores = {arm: [run(arm, seed, copies, held, len(folders)) for seed in range(3)] for arm in ARMS}
    rows = {arm: {"mean": statistics.mean(values), "seeds": values} for arm, values in scores.items()}
    save("shrec11", {**rows, "seconds": round(time.perf_counter() - start)})


if __name__ == "__main__":
    main()
