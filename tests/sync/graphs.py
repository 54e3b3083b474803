"""Synchronization problems with a known truth."""

import math

import numpy as np
import torch
from torch_geometric.data import Data

from torsor_pyg.groups import get_group
from torsor_pyg.groups._internal import jitter


def measured(pairs, count, group="SO3", degrees=5.0, outliers=0.0):
    """Both directions of noisy measurements, with the true frames and a mask of the edges that are ``wrong``."""
    group, (u, v) = get_group(group), pairs
    truth = group.sample(count, dtype=torch.float64)
    psi = truth[u] @ group.inverse(truth[v])
    psi = psi @ jitter(group, len(u), math.radians(degrees)) if degrees else psi
    wrong = torch.randperm(len(u)) < outliers * len(u)
    psi[wrong] = group.sample(int(wrong.sum()), dtype=torch.float64)
    edge_index, edge_psi = torch.cat([pairs, pairs.flip(0)], 1), torch.cat([psi, group.inverse(psi)])
    extra = {"truth": truth @ group.inverse(truth[0]), "wrong": wrong.repeat(2)}
    return Data(edge_index=edge_index, edge_psi=edge_psi, num_nodes=count, group=group.name, **extra)


def ellis_island(folder):
    """1DSfM's measurements, in both directions. The truth is NaN for cameras that have none."""
    arrays = {key: torch.from_numpy(value) for key, value in np.load(folder / "ellis_island.npz").items()}
    pairs = arrays["edge_index"].long()
    psi = arrays["edge_psi"].double()
    truth = arrays["truth"].double()
    edge_index = torch.cat([pairs, pairs.flip(0)], 1)
    return Data(edge_index=edge_index, edge_psi=torch.cat([psi, psi.mT]), num_nodes=len(truth), truth=truth)


def complete(count, share=1.0):
    pairs = torch.triu_indices(count, count, 1)
    return pairs[:, torch.randperm(pairs.size(1)) < share * pairs.size(1)], count


def cycle(count):
    return torch.stack([torch.arange(count), torch.arange(count).roll(-1)]), count


def grid(*sides):
    nodes = torch.arange(math.prod(sides)).view(sides)
    runs = [nodes.movedim(axis, 0) for axis in range(len(sides))]
    return torch.cat([torch.stack([run[:-1].flatten(), run[1:].flatten()]) for run in runs], 1), nodes.numel()


def unevenly_weighted(seed, groups=("O3", "SO3", "SO2", "O2")):
    """A ring with chords, whose weights span eight decades, and random frames to start from."""
    torch.manual_seed(seed)
    group = groups[seed % len(groups)]
    ring, count = cycle(14 + seed % 3)
    chords = torch.stack([ring[0], (ring[0] + torch.randint(1, count, (count,))) % count])
    data = measured(torch.cat([ring, chords], 1), count, group, 10, outliers=(0, 0, 0.3)[seed % 3])
    data.edge_weight = (10 ** (8 * torch.rand(2 * count) - 4)).repeat(2)
    if group.startswith("SE"):
        data.edge_translation_weight = (10 ** (8 * torch.rand(2 * count) - 4)).repeat(2)
    return data, get_group(group.replace("SE", "SO")).sample(count)


def shifted(data, edges, length):
    """A copy in which the translations of some edges of the first half are off by that length, in random directions."""
    data = data.clone()
    half = data.num_edges // 2
    directions = torch.randn(len(edges), data.edge_psi.size(1) - 1, dtype=torch.float64)
    data.edge_psi[edges, :-1, -1] += length * torch.nn.functional.normalize(directions, dim=1)
    data.edge_psi[half:] = get_group(data.group).inverse(data.edge_psi[:half])
    return data


def some_loop_closures(data, share):
    u, v = data.edge_index[:, : data.num_edges // 2]
    loops = ((u - v).abs() > 1).nonzero()[:, 0]
    return loops[torch.randperm(len(loops))[: round(share * len(loops))]]


def cost_of(data, frames):
    weights = data.get("edge_weight", torch.ones(data.num_edges)).tolist()
    edges = zip(*data.edge_index.tolist(), data.edge_psi, weights, strict=True)
    return sum(w * float((frames[u] - psi @ frames[v]).square().sum()) for u, v, psi, w in edges) / 2


def pose_cost_of(data, poses):
    """SE-Sync's objective, as its paper writes it, over the first half of the edges."""
    kappas = data.get("edge_weight", torch.ones(data.num_edges))
    taus = data.get("edge_translation_weight", kappas)
    total = 0
    for edge, (i, j) in enumerate(data.edge_index.T[: data.num_edges // 2].tolist()):
        turn = poses[i, :-1, :-1]
        psi = data.edge_psi[edge]
        total += kappas[edge] * (poses[j, :-1, :-1] - turn @ psi[:-1, :-1]).square().sum()
        total += taus[edge] * (poses[j, :-1, -1] - poses[i, :-1, -1] - turn @ psi[:-1, -1]).square().sum()
    return float(total)


def errors(frames, truth):
    """Each frame's error in degrees, after the best common rotation."""
    turn = get_group("SO3").project((frames.mT @ truth).sum(0))
    return (2 * (torch.linalg.matrix_norm(frames @ turn - truth) / 8**0.5).asin()).rad2deg()
