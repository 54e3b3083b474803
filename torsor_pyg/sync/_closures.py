"""Which loop closures are true: a map grows from the odometry, and takes in the surest closures first.

Each round solves the map, compares every closure with it, and estimates the noise afresh.
"""

from typing import NamedTuple, Self

import numpy as np
from scipy.sparse import csgraph
from scipy.spatial import KDTree
from scipy.special import fdtri

from ._bias import without_bias
from ._consensus import Consensus
from ._evidence import Misses, Noise, Spread
from ._graph import BlockGraph
from ._motions import invert
from ._pose_graph import PoseGraph
from ._scales import Scales
from ._survey import DRAWS, Survey, draw_noise
from ._tree import carry, greedy_forest

_MAX_ROUNDS = 60
_MAX_DROPS = 2  # Of one closure, so that the search ends.
_SURE = 4.0  # The logarithm of the odds at which a closure may bend the map.
_JOIN = 8.0  # The support at which a closure may join two pieces.
_MANY = 0.25  # If such a share of the closures is rejected, the odometry may have a bias.
_MOST_STRAIN = 100  # Of `Scales.strain`, for a bias to be believed.
_PLACE = 20  # Closures within so many steps of each other join the same two places.
_NEARLY_ALL = 0.9
_SPOILING = 0.01  # If more than this share of the kept closures must go, they have bent the map.
_CLEAN = 0.005  # Below this share of refuted closures, one is taken in unless it is far.
_LEAP = 10  # A variance that grows by this factor in one round may belong to another part of the noise.
_MAX_WAITS = 4
_SETTLED = 2.5  # The noise's variances are known once a round changes them by less than this factor.


class _Case(NamedTuple):
    """For each closure.

    Attributes:
        evidence: That it is true.
        is_far: Whether it misses by more than noise should make any closure miss.
        is_checked: Whether the map is nearly as sure of its place as it is itself, so that it can bend little.
        is_across: Whether it joins two pieces, so that the map has nothing to say.
    """

    evidence: np.ndarray
    is_far: np.ndarray
    is_checked: np.ndarray
    is_across: np.ndarray


def grow(graph: PoseGraph, odometry: np.ndarray, *, has_information: bool) -> Consensus:
    """Judge the edges outside a mask. Each must go from its lower node to its higher one, and have finite variances."""
    search = _Search(graph, odometry, has_information).run()
    if (~search.kept).sum() > _MANY * len(search.closures):
        unbiased = without_bias(graph, odometry, search.kept, search.spread.step**0.5)
        again = None if unbiased is None else _Search(unbiased, odometry, has_information).run()
        if again is not None and again.outdoes(search):
            search = again
    return Consensus(search.kept, search.poses, search.scales.balance)


def _limit(k: int, count: int) -> float:
    """The squared miss that noise alone gives to one of so many closures, once in a hundred graphs."""
    return k * fdtri(k, DRAWS, 1 - 0.01 / count)


def _surest(odds: np.ndarray, chosen: np.ndarray, refuted: int) -> np.ndarray:
    """Among many false closures, some look sure by chance. So the surer half goes first, and then checks the other."""
    is_sure = chosen & (odds > _SURE)
    if not is_sure.any():
        return is_sure
    return is_sure & (odds >= min(np.median(odds[is_sure]), _SURE + np.log1p(refuted)))


class _Search:
    def __init__(self, graph: PoseGraph, odometry: np.ndarray, has_information: bool) -> None:
        chain = graph.select(odometry)
        self.graph = graph
        self.poses = chain.composed()
        self.spread = Spread.of(self.poses, chain.shape.component)
        self.scales = Scales(graph, odometry, self.spread, has_information)
        self.draws = draw_noise(self.scales.part)
        self.kept = odometry.copy()
        self.closures = np.flatnonzero(~odometry)
        self.drops = np.zeros(len(self.closures), int)
        self.is_excused = np.zeros(len(self.closures), bool)
        self.waits = 0

    def run(self) -> Self:
        for _ in range(_MAX_ROUNDS):
            if not len(self.closures) or not self._advance():
                break
        return self

    def outdoes(self, other: Self) -> bool:
        """A bias is chosen to close one loop, and closes a few more by chance. So it must do far better, with ease."""
        keeps_more = self.kept.sum() > other.kept.sum() + _MANY * len(self.closures)
        return keeps_more and self.scales.strain < _MOST_STRAIN and self._places() > other._places() + 1

    def _places(self) -> int:
        """How many places the kept closures join. A run of false ones can agree by chance, so a run counts once."""
        kept = self.graph.select(self.closures[self.kept[self.closures]])
        tree = KDTree(np.column_stack([kept.u, kept.v]))
        return csgraph.connected_components(tree.sparse_distance_matrix(tree, _PLACE), directed=False)[0]

    def _advance(self) -> bool:
        """One round, and whether another is due."""
        survey = self._survey(self.scales.graph)
        self.poses = survey.poses
        is_kept = self.kept[self.closures]
        count = is_kept.sum()

        # Whatever is not kept yet counts against a closure that would bend the map, but only the refuted ones count
        # against a closure that the map has checked.
        wary_odds = np.log((count + 1) / (len(is_kept) - count + 1))
        noise, case = self._weigh(survey, wary_odds, firmness=1 if self.scales.is_stated or count else 0.1)
        is_refuted = case.is_far & (case.evidence < 0) & ~self.is_excused
        odds = case.evidence + np.log((count + 1) / (is_refuted.sum() + 0.1))
        if not self.scales.is_stated:  # The noise may then have been put so high that it refutes nothing.
            odds = np.minimum(odds, case.evidence + wary_odds + _SURE / 2)

        is_open = ~is_kept & (self.drops < _MAX_DROPS)
        dropped = is_kept & is_refuted & (odds < 0)
        added = _surest(case.evidence + min(wary_odds, 0), is_open & ~case.is_checked, is_refuted.sum())
        added |= is_open & case.is_checked & (odds > 0)
        if is_refuted.sum() + 1 < _CLEAN * count:
            added |= is_open & ~case.is_far & ~case.is_across & (self.drops == 0)
        if added.sum() < is_refuted.sum():
            self._excuse(is_refuted)
            added |= self.is_excused & ~is_kept
            dropped &= ~self.is_excused

        # The residuals of a map with a false closure in it say nothing of the noise.
        is_stuck = not added.any() and not dropped.any()
        if dropped.sum() > _SPOILING * count:
            added[:] = False
        elif self._waits_for_noise(survey, float(noise.level), is_stuck) and is_open.any():
            return True

        # What the map cannot decide, the closures decide among themselves.
        if (is_across := is_open & case.is_across).any():
            support = self._support(survey, is_across, noise)
            is_step = (self.graph.v - self.graph.u)[self.closures] == 1  # It may be odometry after all.
            added |= self._join(survey.piece, is_across & (is_stuck | (support > _JOIN)), support + _JOIN * is_step)
        elif is_stuck and (is_undecided := is_open & ((odds > 0) | ~case.is_far)).any():
            odds += self._support(survey, is_undecided, noise)
            added = self._apart(is_undecided & (odds > 0), odds)
        self.kept[self.closures] = (is_kept | added) & ~dropped
        self.drops += dropped
        return bool(added.any() or dropped.any())

    def _survey(self, graph: PoseGraph) -> Survey:
        return Survey(graph, self.kept, self.poses, self.draws, self.spread)

    def _waits_for_noise(self, survey: Survey, level: float, is_stuck: bool) -> bool:
        """Estimate the noise again. If it has leapt, any verdict must wait until it is known which part did."""
        change = self.scales.update(*survey.sums_of_squares(self.scales.part), level)
        is_unsettled = abs(np.log(change)).max() > np.log(_SETTLED)
        has_leapt = change.max() > _LEAP and self.kept[self.closures].any()
        waits = is_unsettled and (is_stuck or has_leapt or self.waits > 0) and self.waits < _MAX_WAITS
        self.waits = waits * (self.waits + 1)
        return waits

    def _excuse(self, is_refuted: np.ndarray) -> None:
        """If nearly all the refuted closures fit their own matrices, the fault is in the estimate of the noise."""
        refuted = self.scales.stated.select(self.closures[is_refuted])
        fits = (refuted.errors(self.poses) ** 2).sum((1, 2)) < _limit(refuted.k, is_refuted.sum())
        if self.scales.is_stated and fits.mean() >= _NEARLY_ALL:
            misses = self._survey(self.scales.stated).misses(self.closures)
            self.is_excused |= is_refuted & (misses.squares < _limit(refuted.k, len(self.closures)))

    def _support(self, survey: Survey, chosen: np.ndarray, noise: Noise) -> np.ndarray:
        support = np.zeros(len(chosen))
        support[chosen] = survey.support(self.closures[chosen], noise)
        return support

    def _weigh(self, survey: Survey, odds: float, firmness: float) -> tuple[Noise, _Case]:
        k = self.graph.k
        is_across = survey.piece[self.graph.u[self.closures]] != survey.piece[self.graph.v[self.closures]]
        misses = survey.misses(self.closures)
        noise = Noise.fit(
            Misses(*(values[~is_across] for values in misses)), k, min(odds, 2), firmness, self.scales.headroom
        )
        return noise, _Case(
            evidence=noise.evidence(misses) * ~is_across,
            is_far=(misses.squares > noise.level * _limit(k, len(is_across))) & ~is_across,
            is_checked=(misses.doubt < k * np.log(3)) & ~is_across,
            is_across=is_across,
        )

    def _ranked(self, chosen: np.ndarray, score: np.ndarray) -> np.ndarray:
        """The numbers of the closures in a mask, with the best first and, among equals, the shortest."""
        lags = (self.graph.v - self.graph.u)[self.closures]
        order = np.lexsort((lags, -score.round(3)))
        return order[chosen[order]]

    def _join(self, piece: np.ndarray, chosen: np.ndarray, score: np.ndarray) -> np.ndarray:
        """Move the pieces together by the best forest of the chosen closures, and give its mask."""
        count = piece.max() + 1
        order = self._ranked(chosen, score)
        ranked = self.graph.select(self.closures[order])
        joints = order[greedy_forest(piece[ranked.u], piece[ranked.v], count)]

        links = self.graph.select(self.closures[joints])
        moves = self.poses[links.u] @ links.psi @ invert(self.poses[links.v])
        forest = BlockGraph.of(piece[links.v], piece[links.u], moves.mT, np.ones(moves.shape[:2]), count)
        self.poses = carry(forest, forest.roots).frames.mT[piece] @ self.poses
        return np.isin(np.arange(len(chosen)), joints)

    def _apart(self, chosen: np.ndarray, score: np.ndarray) -> np.ndarray:
        """The best of the chosen closures whose loops do not overlap, so that none has a bearing on another."""
        added = np.zeros(len(chosen), bool)
        is_spanned = np.zeros(self.graph.num_nodes, bool)
        for number in self._ranked(chosen, score):
            edge = self.closures[number]
            loop = slice(self.graph.u[edge], self.graph.v[edge])
            if not is_spanned[loop].any():
                is_spanned[loop] = True
                added[number] = True
        return added
