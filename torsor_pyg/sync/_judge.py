"""The robust mode: which measurements of a graph, or of each graph in a batch, are outliers."""

import math
from typing import NamedTuple

import numpy as np

from ._closures import grow
from ._consensus import LEAST_MISS, agree, joined
from ._linear import one_blas_thread
from ._links import Links
from ._odometry import drive_order, find_odometry
from ._pose_graph import PoseGraph
from ._staircase import Solver
from ._triangles import vote


class Settings(NamedTuple):
    """What the user says. The masks and the frames are for all the graphs together.

    Attributes:
        angle: The limit for an outlier's turn, in place of the one that the noise gives.
        distance: The same for its translation.
        trusted: A mask of the measurements that are no outliers, in place of the odometry.
        start: Frames to start from.
    """

    angle: float | None
    distance: float | None
    trusted: np.ndarray | None
    start: np.ndarray | None
    solver: Solver


class Verdict(NamedTuple):
    """Masks of the measurements, each node's frame, and for each measurement its graph's `Consensus.balance`."""

    kept: np.ndarray
    trusted: np.ndarray
    frames: np.ndarray
    balance: np.ndarray


@one_blas_thread()
def judge(links: Links, counts: np.ndarray, sizes: np.ndarray, settings: Settings) -> Verdict:
    """Judge each graph on its own.

    Args:
        links: The measurements of all the graphs.
        counts: A mask of those that count. The others, such as loops, are only compared with the result.
        sizes: Each graph's number of nodes.
        settings: The user's.
    """
    size = len(links.u)
    frames = np.tile(np.eye(links.rotations.dim), (links.num_nodes, 1, 1))
    trusted = np.zeros(size, bool) if settings.trusted is None else settings.trusted.copy()
    verdict = Verdict(np.ones(size, bool), trusted, frames, np.ones(size))

    ends = sizes.cumsum()
    order = np.argsort(links.u, kind="stable")
    for edges, end, count in zip(np.split(order, np.searchsorted(links.u[order], ends[:-1])), ends, sizes, strict=True):
        if not counts[edges].any():
            continue
        nodes = slice(end - count, end)
        graph = links.select(edges)
        graph = graph._replace(u=graph.u - nodes.start, v=graph.v - nodes.start, num_nodes=int(count))
        own = settings._replace(
            trusted=None if settings.trusted is None else settings.trusted[edges],
            start=None if settings.start is None else settings.start[nodes],
        )
        found = _judge_graph(graph, counts[edges], own)
        verdict.kept[edges] = found.kept
        verdict.trusted[edges] |= found.trusted
        verdict.frames[nodes] = found.frames
        verdict.balance[edges] = found.balance
    return verdict


def _judge_graph(everything: Links, counts: np.ndarray, settings: Settings) -> Verdict:
    place = drive_order(everything.u[counts], everything.v[counts], everything.num_nodes)
    everything, order = everything._replace(u=place[everything.u], v=place[everything.v]).ordered()
    start = None if settings.start is None else settings.start[np.argsort(place)]
    counts = counts[order]
    links = everything.select(counts)
    votes = vote(links)
    trusted = np.zeros(len(order), bool) if settings.trusted is None else settings.trusted[order]
    if settings.trusted is None:
        trusted[counts] = find_odometry(links, votes)

    if links.is_rigid and 2 * trusted[counts].sum() >= links.num_nodes:
        kept, poses, balance = grow(_pose_graph(links), trusted[counts], has_information=links.whitening is not None)
    else:
        kept, poses, balance = agree(links, votes.share, trusted[counts], start, settings.solver)

    # Where the user gives no limit, the kept edges show one. An edge that had no part in the map misses it by more.
    is_measured = (everything.weight > 0) | ~everything.weight.any(1, keepdims=True)
    misses = everything.misses(poses) * is_measured
    limits = np.maximum(3 * misses[counts][kept].max(0), [LEAST_MISS, LEAST_MISS * links.typical_length()])
    if settings.angle is not None:
        limits[0] = 2 * math.sin(settings.angle / 2)
    if settings.distance is not None:
        limits[1] = settings.distance
    strain = (misses / limits).max(1)
    is_kept = trusted | (strain <= 1)
    has_limits = settings.angle is not None or settings.distance is not None
    is_kept[counts] = joined(links, is_kept[counts], strain[counts]) if has_limits else kept

    back = np.argsort(order)
    return Verdict(is_kept[back], trusted[back], poses[place, :-1, :-1].mT, np.full(len(order), balance))


def _pose_graph(links: Links) -> PoseGraph:
    """With the information matrices or, failing those, with the weights as precisions."""
    whitening = links.whitening
    if whitening is None:
        dim = links.rotations.dim
        precisions = np.repeat(links.weight[:, ::-1] * [1, 2], [dim * links.has_translations, 2 * dim - 3], 1)
        whitening = np.sqrt(precisions)[:, None] * np.eye(precisions.shape[1])
    return PoseGraph(links.u, links.v, links.psi, whitening, links.num_nodes)
