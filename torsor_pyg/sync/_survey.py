"""How far each loop closure misses a map, and how far it might.

A map's uncertainty grows along the odometry, and shrinks with each closure. It is measured by solving again for
simulated noise, with the factor that is at hand. That gives the covariance of any two poses, in linear time.
"""

import numpy as np
from scipy.spatial import KDTree

from ._evidence import Misses, Noise, Spread
from ._graph import apply
from ._motions import coordinates, invert, levers
from ._pose_graph import PoseGraph, descend
from ._scales import PARTS

DRAWS = 40
_DRAWS_OF_A_PART = 3
_TOLERANCE = 1e-2
_MAX_PAIRS = 40_000
_PAIRS_IN_A_CHUNK = 2000
_FEWEST_PARTNERS = 4
_MOST_PARTNERS = 32


def draw_noise(part: np.ndarray) -> np.ndarray:
    """Standard normal noise on the edges' coordinates: `DRAWS` columns on all, and then a few on each part alone."""
    draws = np.random.default_rng(0).standard_normal((*part.shape, DRAWS + PARTS * _DRAWS_OF_A_PART))
    draws[:, :, DRAWS:] *= part[:, :, None] == np.arange(PARTS).repeat(_DRAWS_OF_A_PART)
    return draws


class Survey:
    """The map of some of a graph's edges.

    Args:
        graph: All the edges, each from its lower node to its higher one.
        kept: A mask of those that make the map.
        poses: Where to start from.
        draws: From `draw_noise`.
        spread: The trajectory's.

    Attributes:
        poses: The best for the kept edges.
        piece: Each node's component.
    """

    def __init__(
        self, graph: PoseGraph, kept: np.ndarray, poses: np.ndarray, draws: np.ndarray, spread: Spread
    ) -> None:
        known = graph.select(kept)
        found = descend(known, poses, _TOLERANCE)
        self.graph = graph
        self.kept = kept.copy()
        self.spread = spread
        self.poses = found.poses
        self.piece = known.shape.component

        # The first column is each edge's own error, and the others are simulated.
        noise = np.concatenate([graph.errors(self.poses), draws * kept[:, None, None]], 2)
        moves = found.solve(apply(known.jacobian(found.linear).T, noise[kept]))
        self._residuals = noise - apply(graph.jacobian(graph.linearise(found.anchor)), moves)
        self._wobble = moves[:, :, 1 : 1 + DRAWS] / DRAWS**0.5

    def sums_of_squares(self, part: np.ndarray) -> tuple[np.ndarray, np.ndarray]:
        """Those of the kept edges' residuals, as `Scales.update` takes them."""
        members = part[self.kept].ravel() == np.arange(PARTS)[:, None]
        residuals = self._residuals[:, :, [0, *range(1 + DRAWS, self._residuals.shape[2])]][self.kept]
        sums = members @ residuals.reshape(members.shape[1], -1) ** 2
        return sums[:, 0], sums[:, 1:].reshape(PARTS, PARTS, -1).mean(2)

    def misses(self, edges: np.ndarray) -> Misses:
        """Each against the map of all the other kept edges. They mean nothing for an edge between two pieces."""
        closures = self.graph.select(edges)
        identity = np.eye(closures.k)
        residuals = self._residuals[edges, :, : 1 + DRAWS]
        errors = residuals[:, :, :1].copy()
        covariance = residuals[:, :, 1:] @ residuals[:, :, 1:].mT / DRAWS

        # A kept edge has pulled the map towards itself. The smaller its residuals under noise, the more so.
        is_kept = self.kept[edges]
        covariance[is_kept] = np.linalg.inv(covariance[is_kept] + 1e-9 * identity)
        covariance[~is_kept] += identity
        errors[is_kept] = covariance[is_kept] @ errors[is_kept]
        return Misses.of(errors, covariance, self.spread.room(closures, closures.v - closures.u))

    def support(self, edges: np.ndarray, noise: Noise) -> np.ndarray:
        """For each of some closures that are not kept, the evidence that the nearest others would have if it were.

        Two closures and the stretches between their ends make a short cycle, however long their own loops are.
        """
        u = self.graph.u[edges]
        v = self.graph.v[edges]
        apart = 4 * len(self.piece)
        places = np.column_stack([u, v, apart * self.piece[u], apart * self.piece[v]])
        count = np.clip(_MAX_PAIRS // len(edges), _FEWEST_PARTNERS, _MOST_PARTNERS)
        distances, nearest = KDTree(places).query(places, count + 1, distance_upper_bound=apart / 2)
        is_pair = np.isfinite(distances) & (nearest != np.arange(len(edges))[:, None])
        pairs = np.stack([is_pair.nonzero()[0], nearest[is_pair]])

        total = np.zeros(len(edges))
        for first, second in np.array_split(pairs, 1 + pairs.shape[1] // _PAIRS_IN_A_CHUNK, axis=1):
            evidence = noise.evidence(self._misses_given(edges[first], edges[second]))
            total += np.bincount(first, np.maximum(evidence, 0), len(edges))
        return total

    def _misses_given(self, given: np.ndarray, edges: np.ndarray) -> Misses:
        first = self.graph.select(given)
        second = self.graph.select(edges)
        free = slice(-second.k, None)
        from_u = invert(self.poses[second.u]) @ self.poses[first.u]
        from_v = invert(self.poses[second.v]) @ self.poses[first.v]
        backward = invert(second.psi)
        holonomy = backward @ from_u @ first.psi @ invert(from_v)

        lever = levers(from_v)[:, free, free]
        drift_at_u = self._wobble[second.u] - levers(from_u)[:, free, free] @ self._wobble[first.u]
        drift_at_v = self._wobble[second.v] - lever @ self._wobble[first.v]
        drift = drift_at_v - levers(backward)[:, free, free] @ drift_at_u
        causes = second.whitening @ np.concatenate([drift, lever @ np.linalg.inv(first.whitening)], 2)

        errors = second.whitening @ coordinates(holonomy)[:, free, None]
        lags = np.maximum(abs(first.u - second.u), abs(first.v - second.v))
        return Misses.of(errors, np.eye(second.k) + causes @ causes.mT, self.spread.room(second, lags))
