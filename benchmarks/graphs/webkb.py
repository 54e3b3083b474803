"""Texas and Wisconsin with learned O(d) potentials, beside an MLP and a GCN.

Run `python -m benchmarks.graphs.webkb ROOT [--tune]`.

ROOT is a writable folder laid out for `torch_geometric.datasets.WebKB`. Each model tries four settings on the ten
standard splits. The epoch and the setting are chosen on validation. `--tune` prints validation figures alone.
"""

import argparse
import time
from functools import partial
from itertools import product

import torch
from torch import Tensor
from torch.nn import functional as F
from torch_geometric.data import Data
from torch_geometric.datasets import WebKB
from torch_geometric.nn import GCNConv
from torch_geometric.utils import remove_self_loops, to_undirected

from benchmarks.common import save
from torsor_pyg.nn import LearnedPotential, TorsorConv

EPOCHS, DECAYS = 150, (5e-4, 2e-3)


class Net(torch.nn.Module):
    """A hidden layer on the bag of words and a classifier, with a subclass's `mix` between them."""

    def __init__(self, words: int, width: int) -> None:
        super().__init__()
        self.embed, self.classify = torch.nn.EmbeddingBag(words, width, mode="sum"), torch.nn.Linear(width, 5)
        torch.nn.init.normal_(self.embed.weight, std=0.1)

    def mix(self, x: Tensor, edge_index: Tensor) -> Tensor:
        return self.classify(x)

    def forward(self, data: Data) -> Tensor:
        x = self.embed(data.words, data.offsets, F.dropout(data.shares, 0.3, self.training))
        return self.mix(F.dropout(x.relu(), 0.5, self.training), data.edge_index)


class GCN(Net):
    def __init__(self, words: int, width: int) -> None:
        super().__init__(words, width)
        self.classify = GCNConv(width, 5)

    def mix(self, x: Tensor, edge_index: Tensor) -> Tensor:
        return self.classify(x, edge_index)


class Torsor(Net):
    """Reads the hidden layer as d-vectors, and adds its neighbours' through a potential that is predicted from it."""

    def __init__(self, words: int, dim: int) -> None:
        super().__init__(words, 96)
        irreps = f"O{dim}:{96 // dim}xstandard"
        self.potential, self.conv = LearnedPotential(96, f"O{dim}"), TorsorConv(irreps, irreps)
        torch.nn.init.zeros_(self.conv.lin.weight)

    def mix(self, x: Tensor, edge_index: Tensor) -> Tensor:
        return self.classify(x + self.conv(x, edge_index, self.potential(x, edge_index)))


MODELS = {"torsor": (Torsor, (2, 3)), "mlp": (Net, (96, 256)), "gcn": (GCN, (96, 256))}


def load(root: str, name: str) -> Data:
    data = WebKB(root, name)[0]
    page, data.words = data.x.nonzero().T.contiguous()
    data.offsets, data.shares = torch.searchsorted(page, torch.arange(data.num_nodes)), data.x.sum(1)[page].rsqrt()
    data.edge_index = to_undirected(remove_self_loops(data.edge_index)[0])
    return data


def train(build: partial[Net], decay: float, data: Data, split: int) -> tuple[float, float]:
    """The validation and test accuracy at the epoch that is best on validation."""
    torch.manual_seed(split)
    net, best = build(), (-1.0, 0.0, 0.0)
    optimizer = torch.optim.Adam(net.parameters(), 0.02, weight_decay=decay, fused=True)
    training, validation, test = (data[f"{part}_mask"][:, split] for part in ("train", "val", "test"))
    for epoch in range(EPOCHS):
        optimizer.zero_grad()
        F.cross_entropy(net.train()(data)[training], data.y[training]).backward()
        optimizer.step()
        if epoch % 3 == 2:
            with torch.no_grad():
                logits = net.eval()(data)
            right, loss = 100.0 * (logits.argmax(1) == data.y), F.cross_entropy(logits[validation], data.y[validation])
            best = max(
                best, (float(right[validation].mean()), -float(loss), float(right[test].mean())), key=lambda s: s[:2]
            )
    return best[0], best[2]


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("root")
    parser.add_argument("--tune", action="store_true")
    args, results, start = parser.parse_args(), {}, time.perf_counter()
    for name, (model, (kind, sizes)) in product(("texas", "wisconsin"), MODELS.items()):
        data, rows = load(args.root, name), []
        for size, decay in product(sizes, DECAYS):
            build = partial(kind, data.num_features, size)
            validation, test = torch.tensor([train(build, decay, data, split) for split in range(10)]).T
            print(f"{name} {model} size {size} decay {decay}: validation {validation.mean():.1f}", flush=True)
            figures = {"validation": validation.mean(), "test": test.mean(), "test_std": test.std()}
            rows.append(
                {"size": size, "decay": decay, **{key: round(float(value), 2) for key, value in figures.items()}}
            )
        results[f"{name} {model}"] = max(rows, key=lambda row: row["validation"])
    if not args.tune:
        save("webkb", {**results, "seconds": round(time.perf_counter() - start)})


if __name__ == "__main__":
    main()
