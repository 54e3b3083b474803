"""Odometry that turns a little too far at every step, as with unequal wheels or a gyroscope's bias.

Such drift grows far faster than noise does, so that true closures seem to miss by too much.
"""

from dataclasses import replace

import numpy as np
from scipy.spatial.transform import Rotation

from ._motions import coordinates, exponential
from ._pose_graph import PoseGraph

_CANDIDATES = 24
_LARGEST = 0.01  # Radians a step. More would curl any path up, and bring all its places together.
# Without its bias, odometry should come within this angle of a true closure, and within this share of the way.
_TURN = 0.1
_SHIFT = 0.03
_SHORTEST = 30  # Steps. A shorter way still gets the room of so many.


def without_bias(graph: PoseGraph, odometry: np.ndarray, kept: np.ndarray, step: float) -> PoseGraph | None:
    """The graph with one turn taken off each step, if that brings far more closures into line.

    Args:
        graph: Its edges go from their lower nodes to their higher ones.
        odometry: A mask of them.
        kept: A mask of those that have been found to agree. Each of the others suggests the bias that would close it.
        step: The usual length of a step.
    """
    chain = graph.select(odometry)
    piece = chain.shape.component
    is_loop = ~odometry & (piece[graph.u] == piece[graph.v])
    loops = graph.select(is_loop)
    if not is_loop.any():
        return None
    lags = loops.v - loops.u
    room = np.where(loops.is_turn, _TURN, _SHIFT * step * np.maximum(lags, _SHORTEST)[:, None])

    def agreement(steps: PoseGraph) -> float:
        strain = ((coordinates(loops.misses(steps.composed()))[:, -graph.k :] / room) ** 2).sum(1)
        return ((1 + strain) ** -2).sum()

    turns = np.tile(np.eye(3), (len(lags), 1, 1))
    turns[:, : graph.dim, : graph.dim] = loops.misses(chain.composed())[:, :-1, :-1]
    biases = Rotation.from_matrix(turns).as_rotvec()[:, 3 - loops.is_turn.sum() :] / lags[:, None]
    biases = biases[~kept[is_loop] & (np.linalg.norm(biases, axis=1) < _LARGEST)]
    if not len(biases):
        return None
    biases = biases[:: 1 + len(biases) // _CANDIDATES]
    corrections = exponential(np.pad(-biases, ((0, 0), (graph.dim, 0))))

    scores = [agreement(replace(chain, psi=chain.psi @ correction)) for correction in corrections]
    if max(scores) < 1.5 * agreement(chain) + 1:
        return None
    psi = graph.psi.copy()
    psi[odometry] @= corrections[np.argmax(scores)]
    return replace(graph, psi=psi)
