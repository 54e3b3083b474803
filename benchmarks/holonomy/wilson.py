"""Wilson loops in SU(2), learned from the links, beside the same network with ψ = I in its convolutions.

The task is that of Favoni et al. (2022). Run it again to resume. See docs/graph-results.md.
"""

import argparse
import functools
import itertools
import math
import time
from pathlib import Path
from typing import NamedTuple

import torch
from torch import Tensor

from torsor_pyg import nn
from torsor_pyg._files import replacing
from torsor_pyg.potentials import from_complex

from ..common import save
from . import lattices

# The number of matrices in each layer. A layer can at most double a loop's area.
CHANNELS = {"1x2": [3], "2x2": [3, 3], "4x4": [4, 4, 4, 4]}
# From a site to the neighbour that sends to it. The convolutions read the first four, and a plaquette needs the others.
STEPS = [(1, 0), (0, 1), (2, 0), (0, 2), (-1, 0), (0, -1)]
RELATIONS = 4
SITES = 1024  # In a batch.
PEAK_RATE = 0.02
CONVERGED = 1e-10  # The validation MSE at each site at which a run stops.
STEPS_BETWEEN_CHECKS = 100

HOLONOMY = nn.Holonomy("SU2:trivial+adjoint")


class Lattice(NamedTuple):
    plaquettes: Tensor
    graph: nn.PreparedGraph
    edge_type: Tensor


@functools.cache
def structure(count: int, side: int) -> tuple[Tensor, Tensor, Tensor]:
    """The edges of that many lattices, by step and then by target; each site's plaquette; and the edges' types."""
    site = torch.arange(count * side**2).view(count, side, side)
    source = torch.stack([site.roll((-i, -j), (1, 2)) for i, j in STEPS])
    edge = torch.arange(source.numel()).view_as(source)
    walk = [edge[5].roll(-1, 2), edge[4].roll((-1, -1), (1, 2)), edge[1].roll(-1, 1), edge[0]]
    edge_index = torch.stack([source, site.expand_as(source)]).flatten(1)
    return edge_index, torch.stack(walk, -1).view(-1, 4), torch.arange(RELATIONS).repeat_interleave(site.numel())


def as_graph(links: Tensor, *, frames: bool) -> Lattice:
    """The link U_μ(x) carries a feature from x + μ to x, so it is the inverse of that edge's ψ."""
    edge_index, cycles, edge_type = structure(links.size(0), links.size(2))
    x, y = links.unbind(1)
    carriers = torch.stack([x, y, x @ x.roll(-1, 1), y @ y.roll(-1, 2), x.roll(1, 1).mH, y.roll(1, 2).mH])
    edge_psi = from_complex(carriers.view(-1, 2, 2).mH).float()
    read = len(edge_type)
    seen = edge_psi[:read] if frames else HOLONOMY.group.identity(read)
    graph = nn.PreparedGraph(edge_index[:, :read], seen, HOLONOMY.irreps_out, len(cycles), check=False)
    return Lattice(HOLONOMY(edge_index, edge_psi, cycles), graph, edge_type)


class Layer(torch.nn.Module):
    """Mixtures of a site's matrices, times mixtures of its neighbours'. Both start near the identity."""

    def __init__(self, before: int, after: int) -> None:
        super().__init__()
        irreps_in, irreps_out = (f"SU2:{count}xtrivial+{count}xadjoint" for count in (before, after))
        self.own = nn.Linear(irreps_in, irreps_out)
        self.conv = nn.RelationalConv(irreps_in, irreps_out, RELATIONS, aggr="sum", root_weight=True, bias=True)
        self.product = nn.MatrixProduct(irreps_out)
        self.bias = torch.nn.Parameter(torch.ones(after))
        for weight in (self.own.weight, self.conv.lin.weight, self.conv.lin_root.weight):
            torch.nn.init.normal_(weight, std=0.5)
        torch.nn.init.ones_(self.conv.bias)

    def forward(self, x: Tensor, lattice: Lattice) -> Tensor:
        own = self.own(x) + torch.nn.functional.pad(self.bias, (0, 3 * len(self.bias)))
        return self.product(own, self.conv(x, lattice.graph, edge_type=lattice.edge_type))


class Network(torch.nn.Module):
    def __init__(self, channels: list[int]) -> None:
        super().__init__()
        self.layers = torch.nn.ModuleList(itertools.starmap(Layer, itertools.pairwise([1, *channels])))
        self.readout = torch.nn.Linear(channels[-1], 1)
        torch.nn.init.normal_(self.readout.weight, std=0.03)
        torch.nn.init.zeros_(self.readout.bias)

    def forward(self, lattice: Lattice) -> Tensor:
        x = lattice.plaquettes
        for layer in self.layers:
            x = layer(x, lattice)
        return self.readout(x[:, : self.readout.in_features])[:, 0]


def whitened_step(state: dict, gradient: Tensor) -> Tensor:
    """Adam's step in the eigenbasis of the gradients' second moments. A few hundred weights can afford all of them."""
    if not state:
        zeros = torch.zeros_like(gradient)
        state.update(steps=0, mean=zeros, squares=zeros, moments=zeros.diag(), axes=torch.eye(len(zeros)))
    state["steps"] += 1
    state["mean"] = state["mean"].lerp(gradient, 0.1)
    state["moments"].addr_(gradient, gradient, beta=0.995, alpha=0.005)
    if state["steps"] % 50 == 10:
        axes = torch.linalg.eigh(state["moments"] + 1e-12 * torch.eye(len(gradient))).eigenvectors
        state["squares"] = (axes.T @ state["axes"]).square() @ state["squares"]
        state["axes"] = axes
    state["squares"] = state["squares"].lerp((gradient @ state["axes"]).square(), 0.01)
    spread = (state["squares"] / (1 - 0.99 ** state["steps"])).sqrt()
    return state["axes"] @ (state["mean"] @ state["axes"] / (spread + 1e-8))


@torch.no_grad()
def errors(model: Network, links: Tensor, loop: tuple[int, ...], *, frames: bool) -> Tensor:
    """At each site of each lattice, in float64."""
    chunks = links.split(max(1, 8 * SITES // links.size(2) ** 2))
    found = torch.cat([model(as_graph(chunk, frames=frames)) for chunk in chunks])
    return found.view(len(links), -1) - lattices.wilson_loops(links, *loop).flatten(1)


def train(name: str, fields: dict[str, Tensor], seconds: float, file: Path, *, frames: bool) -> tuple[Network, dict]:
    """Fit each site's loop, until the time is spent or the fit is exact. The best weights on validation are kept."""
    torch.manual_seed(0)
    model = Network(CHANNELS[name])
    weights = list(model.parameters())
    loop = tuple(map(int, name.split("x")))
    links = fields["train"]
    labels = lattices.wilson_loops(links, *loop).float()
    run = {"seconds": 0.0, "steps": 0, "error": 0.5, "optimizer": {}, "validation": math.inf}
    if file.exists():
        run = torch.load(file)
        model.load_state_dict(run["model"])
    model(as_graph(links[:1], frames=frames)).sum().backward()  # Compiling the kernels is not training.

    origin = time.process_time() - run["seconds"]
    while run["seconds"] < seconds and run["validation"] > CONVERGED:
        torch.manual_seed(run["steps"])
        for _ in range(STEPS_BETWEEN_CHECKS):
            # Only at high β do a loop's parts say anything of the whole, so learning starts at the three highest.
            is_starting = run["error"] > 0.25 and run["seconds"] < seconds / 2
            batch = torch.randint(len(links) * 7 // 10 if is_starting else 0, len(links), (SITES // 64,))
            error = (model(as_graph(links[batch], frames=frames)) - labels[batch].flatten()).square().mean().sqrt()
            gradient = torch.cat([part.flatten() for part in torch.autograd.grad(error, weights)])
            step = whitened_step(run["optimizer"], gradient / gradient.norm().clamp_min(1))

            # The labels have no noise, so the steps shrink with the error.
            run["steps"] += 1
            run["error"] += 0.1 * (min(error.item(), 1) - run["error"])
            left = 1 - run["seconds"] / seconds
            rate = min(PEAK_RATE * min(run["steps"] / 20, 1, left / 0.2), run["error"] / 2)
            with torch.no_grad():
                for weight, part in zip(weights, step.split([weight.numel() for weight in weights]), strict=True):
                    weight -= rate * part.view_as(weight)
            run["seconds"] = time.process_time() - origin
            if run["seconds"] >= seconds:
                break

        score = float(errors(model, fields["validation"], loop, frames=frames).square().mean())
        run["model"] = {key: value.clone() for key, value in model.state_dict().items()}
        if score < run["validation"]:
            run.update(validation=score, best=run["model"])
        with replacing(file) as stream:
            torch.save(run, stream)
        print(f"{file.stem}: {run['steps']} steps, {run['seconds']:.0f} s, validation MSE {score:.2e}", flush=True)
    model.load_state_dict(run["best"])
    return model, run


def measure(name: str, fields: dict[str, Tensor], seconds: float, file: Path, *, frames: bool) -> dict[str, float]:
    model, run = train(name, fields, seconds, file, frames=frames)
    loop = tuple(map(int, name.split("x")))
    results = {key: run[key] for key in ("seconds", "steps", "validation")}
    results["weights"] = sum(weight.numel() for weight in model.parameters())
    for split in ("test", "large"):
        error = errors(model, fields[split], loop, frames=frames)
        results[f"{split}_mse"] = float(error.mean(1).square().mean())
        results[f"{split}_mse_by_site"] = float(error.square().mean())
        results[f"{split}_variance"] = float(lattices.wilson_loops(fields[split], *loop).mean((1, 2)).var())
    return results


def main(arguments: list[str] | None = None) -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--minutes", type=float, default=20, help="the most CPU time for each network")
    parser.add_argument("--loops", nargs="+", choices=CHANNELS, default=list(CHANNELS))
    parser.add_argument("--each", type=int, default=1000, help="training lattices for each β")
    parser.add_argument("--large", type=int, default=64, help="the side of the larger test lattices")
    parser.add_argument("--out", type=Path, default=Path("build/wilson"), help="where the fields and the runs are kept")
    args = parser.parse_args(arguments)
    torch.set_num_threads(1)
    args.out.mkdir(parents=True, exist_ok=True)

    file = args.out / f"fields_{args.each}_{args.large}.pt"
    if not file.exists():
        sizes = {"train": (8, 1), "validation": (8, 100), "test": (8, 10), "large": (args.large, 100)}
        fields = {
            split: lattices.sample(side, math.ceil(args.each / fewer), seed)
            for seed, (split, (side, fewer)) in enumerate(sizes.items())
        }
        with replacing(file) as stream:
            torch.save(fields, stream)
    fields = torch.load(file)

    results = {}
    for name in args.loops:
        ours = measure(name, fields, 60 * args.minutes, args.out / f"{name}_{args.each}.pt", frames=True)
        control = measure(name, fields, ours["seconds"], args.out / f"{name}_{args.each}_identity.pt", frames=False)
        results[name] = {"frames": ours, "identity": control}
    save("wilson", {"minutes_allowed": args.minutes, **results})


if __name__ == "__main__":
    main()
