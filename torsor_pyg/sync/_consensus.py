"""Which edges agree, in a graph that has no odometry to grow a map from.

The triangles' votes weigh the edges, and the frames go down the Geman-McClure loss from least squares, by graduated
non-convexity. A second pass does without the votes, at a width that follows the residuals. The positions come last.
"""

from dataclasses import replace
from typing import NamedTuple

import numpy as np
import torch
from scipy.special import fdtri

from ._descent import anneal, settle
from ._edges import Edges
from ._fit import decode, encode, objective_of
from ._graph import BlockGraph, sum_rows
from ._linear import conjugate_gradients, inverse
from ._links import Links
from ._loss import Loss, shares
from ._objective import Rotations
from ._reseat import reseat
from ._staircase import Solver, split
from ._start import chordal, first_guess
from ._tree import greedy_forest

LEAST_MISS = 1e-4  # In radians or typical lengths. Less than that is rounding.
_SHARPNESS = 6  # The power of the votes.
_LEAST_WEIGHT = 1e-8
_FIRST_WIDTH = np.radians(10)
_WIDTH = 4.0  # Of the loss, in median misses.
_REACH = 3.0  # Misses within so many medians count as noise, when the median is taken again.
_MAX_ROUNDS = 20
_MAX_PASSES = 3
_SETTLED = 1.3  # The factor by which the median must grow in a pass, to call for another.
_WIDEST = 1.0  # A turn of 60°. However few the edges are, only heavy noise excuses more.
_RISK = 0.01  # That a graph with normal noise loses an edge.


class Consensus(NamedTuple):
    """A mask of the kept edges, their map, and the variance of a turn over that of a translation."""

    kept: np.ndarray
    poses: np.ndarray
    balance: float


class _Noise(NamedTuple):
    """The median of the misses that are noise, and the limit beyond which a miss is none."""

    median: float
    limit: float


def agree(links: Links, votes: np.ndarray, trusted: np.ndarray, start: np.ndarray | None, solver: Solver) -> Consensus:
    """``start`` holds frames, from the world to each node."""
    dim = links.rotations.dim
    deviations = _deviations(links)
    stated = links.weight[:, 0] / deviations[:, 0] ** 2
    voted = _clamped(stated * np.where(trusted, 1, votes**_SHARPNESS))
    poses = np.tile(np.eye(dim + 1), (links.num_nodes, 1, 1))

    turn = _Noise(_FIRST_WIDTH / _WIDTH, np.inf)
    for weight in (voted, *[_clamped(stated)] * _MAX_PASSES):
        before = turn.median
        widths = np.where(trusted, np.inf, _WIDTH * turn.median * deviations[:, 0])
        start = _frames(links, weight, widths, start, solver, is_first=weight is voted)
        poses[:, :-1, :-1] = start.mT
        turns = links.misses(poses)[:, 0] / deviations[:, 0]
        turn = _noise(turns, links.num_nodes, max(dim * (dim - 1) // 2, 1), turn.median, LEAST_MISS)
        if weight is not voted and turn.median < _SETTLED * before:
            break
    strain = turns / min(turn.limit, max(_WIDEST, _WIDTH * turn.median))
    if not links.has_translations:
        return Consensus(joined(links, trusted | (strain <= 1), strain), poses, 1.0)

    unit = links.typical_length()
    fits = joined(links, trusted | (strain <= 1), strain)
    widths = np.where(trusted, np.inf, unit * _FIRST_WIDTH * deviations[:, 1])
    weight = _clamped(stated * np.where(trusted, 1, votes) * fits)
    poses[:, :-1, -1] = _positions(links, poses, weight, widths)
    distances = links.misses(poses)[:, 1] / deviations[:, 1]
    shift = _noise(distances[fits], links.num_nodes, dim, unit * _FIRST_WIDTH / _WIDTH, unit * LEAST_MISS)
    strain = np.maximum(strain, distances / shift.limit)
    return Consensus(joined(links, trusted | (strain <= 1), strain), poses, (turn.median / shift.median) ** 2)


def joined(links: Links, kept: np.ndarray, strain: np.ndarray) -> np.ndarray:
    """The mask, and the edges of least strain that it takes to leave the graph in no more pieces than it was."""
    order = np.lexsort((strain.round(6), ~kept))
    kept = kept.copy()
    kept[order[greedy_forest(links.u[order], links.v[order], links.num_nodes)]] = True
    return kept


def _clamped(weight: np.ndarray) -> np.ndarray:
    return np.maximum(weight / max(weight.max(), 1e-300), _LEAST_WEIGHT)


def _deviations(links: Links) -> np.ndarray:
    """Each edge's stated noise over the usual one, for turn and translation. None counts as far more exact."""
    if links.whitening is None:
        return np.ones_like(links.weight)
    dim = links.rotations.dim
    precisions = (links.whitening**2).sum(1)
    variances = 1 / np.column_stack([precisions[:, dim:].mean(1), precisions[:, :dim].mean(1)])
    return np.sqrt((1 + variances / np.median(variances, 0)) / 2)


def _noise(misses: np.ndarray, num_nodes: int, size: int, median: float, least: float) -> _Noise:
    """Move a median to that of the misses near it. Each is the length of ``size`` coordinates."""
    # A tree's worth of edges can be fitted exactly, so the smallest misses say nothing.
    telling = np.sort(misses)[num_nodes - 1 :]

    def reach(count: int, risk: float) -> float:
        """In medians. That of few misses is unsure, and then noise may reach further."""
        freedoms = max(size * count / 3, 3)
        return max(np.sqrt(fdtri(size, freedoms, 1 - risk) / fdtri(size, freedoms, 0.5)), _REACH)

    count = 0
    for _ in range(_MAX_ROUNDS):
        count = int(np.searchsorted(telling, median * reach(count, _RISK), "right"))
        if count:
            median = max(float(np.median(telling[:count])), least)
    return _Noise(median, median * reach(count, _RISK / len(misses)))


def _frames(
    links: Links, weight: np.ndarray, widths: np.ndarray, start: np.ndarray | None, solver: Solver, *, is_first: bool
) -> np.ndarray:
    """Those at a local minimum of the loss. An edge keeps a quarter of its weight where it misses by its width."""
    group = links.rotations
    edges = Edges(*map(torch.from_numpy, (links.u, links.v, links.psi[:, :-1, :-1], weight)))
    objective = objective_of(edges, links.num_nodes, group)
    softness = 1 / (2 * weight * widths**2)
    given = None if start is None else encode(torch.from_numpy(start), group)

    field = objective.origin()
    for components, nodes, part in split(objective, solver):
        loss = Loss(Rotations(part.whole, part.iterative), softness[components[objective.whole.owner]])
        x = first_guess(part, special=group.special) if given is None else given[nodes]
        if is_first:
            field[nodes] = settle(loss, loss.cheapest([anneal(loss, x), *_guided(loss, group.special)]))
        else:
            field[nodes] = settle(loss, reseat(loss, x))
    return decode(field, group).numpy()


def _guided(loss: Loss, special: bool) -> list[np.ndarray]:
    """Outliers bend a chain before their residuals show, so also start from the trusted edges alone."""
    if not (is_trusted := loss.softness == 0).any():
        return []
    return [settle(loss, chordal(loss.objective.reweighted(np.where(is_trusted, 1, _LEAST_WEIGHT)), special=special))]


def _positions(links: Links, poses: np.ndarray, weight: np.ndarray, widths: np.ndarray) -> np.ndarray:
    """Those that suit the poses' rotations, by least squares that is reweighted while the loss narrows."""
    offsets = (poses[links.u, :-1, :-1] @ links.psi[:, :-1, -1:]).mT
    graph = BlockGraph.of(links.u, links.v, np.ones((len(weight), 1, 1)), weight, links.num_nodes)
    widening = np.inf
    for _ in range(_MAX_ROUNDS):
        forces = graph.row_weight * offsets
        load = sum_rows(graph.v, forces, len(graph)) - sum_rows(graph.u, forces, len(graph))
        positions = conjugate_gradients(graph, graph.pull, inverse(graph), load, 1e-8, 500).solution
        strain = (((positions[graph.v] - positions[graph.u] - offsets) ** 2).sum((1, 2))) / widths**2
        widening = max(min(widening, strain.max()) / 3, 1)
        graph = replace(graph, weight=_clamped(weight * shares(strain / widening)))
    return positions[:, 0]
