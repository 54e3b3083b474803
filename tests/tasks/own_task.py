"""A task with no views, from outside the package: the mean of each node's neighbours, on graphs in JSON files."""

import json
from dataclasses import dataclass
from pathlib import Path

import torch
from torch import nn
from torch_geometric.data import Batch, Data
from torch_geometric.nn import SAGEConv

from torsor_pyg._files import hash_files
from torsor_pyg._tasks import Course, RunConfig, Task


class Smoother(nn.Module):
    def __init__(self, width=4):
        super().__init__()
        self.options = {"width": width}
        self.conv = SAGEConv(1, width)
        self.out = nn.Linear(width, 1)
        self.unused = nn.Linear(1, 1)

    def forward(self, data):
        return self.out(self.conv(data.x, data.edge_index))[:, 0]


@dataclass(frozen=True, kw_only=True)
class SmoothConfig(RunConfig):
    batch_size: int = 4
    lr: float = 0.05
    hidden_channels: int = 4


def write_rings(root):
    for number in range(10):
        path = root / ("test" if number < 3 else "train") / f"{number}.json"
        path.parent.mkdir(parents=True, exist_ok=True)
        path.write_text(json.dumps(torch.randn(5 + number).tolist()))


def read_ring(path):
    x = torch.tensor(json.loads(path.read_text()))
    nodes = torch.arange(len(x))
    edge_index = torch.stack([torch.cat([nodes.roll(1), nodes.roll(-1)]), nodes.repeat(2)])
    return Data(x=x[:, None], edge_index=edge_index, y=(x.roll(1) + x.roll(-1)) / 2)


class Smoothing(Task):
    name = "smoothing"
    flag = "smooth"
    config_type = SmoothConfig
    model_type = Smoother
    metrics = ("error", "nodes")
    clip = 1.0

    @classmethod
    def prepare(cls, root, config, share, *, cache_dir, log):
        paths = sorted(root.glob("train/*.json"))
        validation, *training = map(read_ring, paths)

        def batch(step):
            chosen = torch.randperm(len(training))[: config.batch_size // share.processes]
            return Batch.from_data_list([training[number] for number in chosen])

        return Course(
            task=cls(Smoother(config.hidden_channels), config),
            batch=batch,
            steps=10,
            validation=[validation],
            test=[read_ring(path) for path in sorted(root.glob("test/*.json"))],
            fingerprints=[(path.name, hash_files((path,))) for path in paths],
            inputs={"graph": "ring"},
        )

    @classmethod
    def test_split(cls, trained, root, *, cache_dir=None):
        return [read_ring(path) for path in sorted(Path(root).glob("test/*.json"))]

    @classmethod
    def judge(cls, model, data):
        return model(data), data.y

    @classmethod
    def scores(cls, found, true):
        return {"error": float((found - true).abs().mean()), "nodes": len(true)}

    def make_optimizer(self):
        return torch.optim.AdamW(self.parameters(), self.config.lr)

    def forward(self, data):
        return (self.model(data) - data.y).square().mean()
