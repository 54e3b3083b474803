"""Finding a trajectory's odometry from the graph's structure, whatever its ids are."""

import numpy as np
from scipy.sparse import coo_array, csgraph
from scipy.spatial import KDTree

from ._links import Links
from ._motions import coordinates
from ._triangles import Votes

_COVERED = 0.75  # The least share of the neighbouring nodes that a trajectory joins.
# If most edges lie on so many triangles, and those speak against such a share of them, no chain can be trusted.
_MANY_TRIANGLES = 8
_MANY_OUTVOTED = 0.2
_DENSE_SHARE = 0.5  # In a graph with such a share of all pairs, it says nothing that neighbours are joined.
# A step is a jump if no other comes within this many typical lengths, or this many times _TURN, of it.
_UNLIKE = 0.5
_TURN = np.radians(60)


def drive_order(u: np.ndarray, v: np.ndarray, num_nodes: int) -> np.ndarray:
    """Each node's place, with the drives one after the other where their numbers were interleaved.

    A drive goes on by the least difference of numbers that most nodes have. Failing that, it goes from each node to
    its nearest later neighbour, for which that node is the nearest earlier one.
    """
    nodes = np.arange(num_nodes)
    enough = _COVERED * (num_nodes - 1)
    low, high = np.sort([u, v], 0)
    if (is_common := np.bincount(high - low) > enough).any():
        is_step = high - low == is_common.argmax()
        low = low[is_step]
        high = high[is_step]
    later = np.full(num_nodes, num_nodes)
    earlier = np.full(num_nodes + 1, -1)
    np.minimum.at(later, low, high)
    np.maximum.at(earlier, high, low)
    starts = np.flatnonzero(earlier[later] == nodes)
    if len(starts) < enough:
        return nodes
    steps = coo_array((np.ones(len(starts)), (starts, later[starts])), (num_nodes, num_nodes))
    return np.argsort(np.argsort(csgraph.connected_components(steps, directed=False)[1], kind="stable"))


def find_odometry(links: Links, votes: Votes) -> np.ndarray:
    """A mask of the edges, which must be `ordered`. It is empty unless the graph is a trajectory.

    Odometry joins each node to the next. Where one drive ends and another begins, an edge between the two can only
    be a closure. So a step is left out if it is unlike all the others, or if good triangles contradict it.
    """
    count = links.num_nodes
    odometry = np.zeros(len(links.u), bool)
    steps = np.flatnonzero(links.v - links.u == 1)
    pairs = len(np.unique(links.u * count + links.v))
    is_dense = pairs > _DENSE_SHARE * count * (count - 1) / 2
    is_disputed = np.median(votes.triangles) >= _MANY_TRIANGLES and np.mean(votes.share < 0.1) > _MANY_OUTVOTED
    if is_dense or is_disputed or not links.is_rigid or len(np.unique(links.u[steps])) < _COVERED * (count - 1):
        return odometry

    strangeness = _strangeness(links.select(steps))
    order = np.lexsort((strangeness.round(6), -votes.share[steps].round(1)))
    best = order[np.unique(links.u[steps[order]], return_index=True)[1]]  # One of each repeated step.
    is_contradicted = (votes.voice > 1) & (votes.share < 0.02)
    odometry[steps[best[strangeness[best] < _UNLIKE]]] = True
    return odometry & ~is_contradicted


def _strangeness(steps: Links) -> np.ndarray:
    """How far each step is from the one that is most like it."""
    points = coordinates(steps.psi)
    points[:, : steps.rotations.dim] /= steps.typical_length()
    points[:, steps.rotations.dim :] /= _TURN
    points, place, repeats = np.unique(points.round(3), axis=0, return_inverse=True, return_counts=True)
    distances = np.where(repeats > 1, 0, KDTree(points).query(points, [2])[0][:, 0])[place]
    # Where the steps are all unlike each other, only one that is far more so stands out.
    return distances / max(1, 4 * np.median(distances))
