"""Laying one surface on another so that each is within a tolerance of the other everywhere."""

from typing import NamedTuple

import numpy as np

from ._motions import Motions, has_settled, refine, step
from ._starts import Starts, find_starts
from ._surface import TIPS, Surface, lengths
from ._thickness import thinning

_LEAST_ERROR = 0.001  # The hull's centre and axes are no surer than this, however small the tolerance.
_HOPE = 2.5  # A fit of the body leaves no point more than this many times as far away as the best fit does.
_DAMPING = 0.003  # So that the starts of a round part do not slide along its facets, and leave angles untried.
_SLIGHT = 0.006  # Within the tolerance, faces are not searched for holes of a smaller radius.
_FEW_STARTS = 16
_POINTS = 128
_PROBES = 1024
_CLUES = 32
_ROUNDS = 12
_BALANCING_STEPS = 40


class Fit(NamedTuple):
    """One motion that lays a surface on another.

    Attributes:
        distance: The largest that it leaves between them, in the fixed one's mean widths.
        needed: The least tolerance at which it passes. That is more than the distance if thin walls differ.
    """

    motion: Motions
    distance: float
    needed: float


class Comparison:
    """A search for a motion of ``moving`` onto ``fixed``, at its own size unless ``any_size`` is set.

    A nearly symmetric part fits in many ways, and only a small detail tells which is right. So each attempt that fails
    leaves witnesses: the points that were astray. They rank the other starts and rule them out, until none is left.
    A side is 0 for the moving surface, and 1 for the fixed one. Without ``walls``, thin walls may differ.
    """

    def __init__(self, moving: Surface, fixed: Surface, tolerance: float, any_size: bool, walls: bool = True) -> None:
        self.moving = moving
        self.fixed = fixed
        self.surfaces = moving, fixed
        self.tolerance = tolerance
        self.any_size = any_size
        self.walls = walls
        # Where sizes are divided out, an error in the size moves the points as well.
        self.error = max(tolerance, _LEAST_ERROR) * (1.5 if any_size else 1)
        self.witnesses = [np.zeros((0, 3)), np.zeros((0, 3))]
        self.failed: Motions | None = None

    def find_fit(self) -> Fit | None:
        scale = 1 if self.any_size else self.moving.size / self.fixed.size
        for starts in find_starts(self.moving, self.fixed, scale, self.error):
            hope = _HOPE * self.error + starts.stride
            motions = self._fitting_body(starts, hope)
            if len(motions.scale) and (fit := self._try_all(motions, hope)):
                return fit
        return None

    def _fitting_body(self, starts: Starts, hope: float) -> Motions:
        """The starts that fit the landmarks and the clues, refined if none fits well as it is."""
        landmarks = self.moving.landmarks
        motions = starts.motions
        tips = landmarks[:TIPS]
        for side, points in enumerate(self.witnesses):
            motions = self._within(motions, side, points, starts.slack)
        misfit = self.fixed.hull.overhang(motions.move(tips[:1])[:, 0])
        best = motions.pick(misfit.argsort()[:_FEW_STARTS])
        if (best.distances(tips, self.fixed, self.error / 2).max(1) <= self.error / 2 + starts.stride).any():
            motions = motions.pick(misfit <= hope)
        else:
            motions = self._within(motions.pick(misfit <= starts.slack), 0, landmarks[1:], starts.slack)
            motions = self._within(motions, 1, self.fixed.landmarks, starts.slack)
            if len(motions.scale):
                motions = refine(motions, landmarks, self.fixed, steps=5, damping=_DAMPING)
        for side, surface in enumerate(self.surfaces):
            motions = self._within(motions, side, surface.clues[:, :3], hope, surface.clues[:, 3])
        return motions

    def _within(
        self, motions: Motions, side: int, points: np.ndarray, limit: float, depths: np.ndarray | None = None
    ) -> Motions:
        """The motions that leave each point about as far from the other surface as it is from its own."""
        depths = np.zeros(len(points)) if depths is None else depths
        start = 0
        while start < len(points) and len(motions.scale):
            # Most motions fail at the first few points.
            some = slice(start, start + max(start, 1, 32 // len(motions.scale)))
            enough = np.abs(depths[some] - limit).min()  # Below this, the exact distance changes no verdict.
            misses = np.abs(self._distances(motions, side, points[some], enough) - depths[some])
            motions = motions.pick(misses.max(1) <= limit)
            start = some.stop
        return motions

    def _distances(self, motions: Motions, side: int, points: np.ndarray, enough: float = 0.0) -> np.ndarray:
        if side == 0:
            return motions.distances(points, self.fixed, enough)
        return motions.scale[:, None] * motions.inverse().distances(points, self.moving, enough / motions.scale.max())

    def _try_all(self, motions: Motions, hope: float) -> Fit | None:
        motions = self._promising(motions, hope)
        for side, surface in enumerate(self.surfaces):
            motions = self._within(motions, side, surface.landmarks, hope)
        while len(motions.scale):
            body = motions.distances(self.moving.landmarks[:TIPS], self.fixed).max(1)
            best = (body + self._strain(motions).max(1, initial=0)).argmin()
            if fit := self._attempt(motions.pick([int(best)]), hope):
                return fit
            self.failed = motions.pick([int(best)])
            motions = self._promising(motions.pick(np.arange(len(body)) != best), hope)
        return None

    def _promising(self, motions: Motions, hope: float) -> Motions:
        """A start that is no better at the witnesses that defeated the last one would fail as that did."""
        if self.failed is None:
            return motions
        for side, points in enumerate(self.witnesses):
            motions = self._within(motions, side, points, hope)
        if not len(motions.scale):
            return motions
        defeat = self._strain(self.failed)[0]
        telling = defeat >= min(defeat.max(), self.tolerance) / 2
        strain = self._strain(motions)[:, telling]
        is_better = (strain < 0.75 * defeat[telling]).any(1) & (strain.sum(1) < 0.9 * defeat[telling].sum())
        return motions.pick(is_better)

    def _strain(self, motions: Motions) -> np.ndarray:
        return np.hstack([self._distances(motions, side, points) for side, points in enumerate(self.witnesses)])

    def _attempt(self, start: Motions, hope: float) -> Fit | None:
        """Fit by least squares and, if that nearly passes, so that the largest distance is least."""
        motion: Motions | None = self._polish(start)
        for _ in range(_ROUNDS):
            if motion is None:
                break
            distance = self._largest_distance(motion)
            if distance <= self.tolerance:
                needed = max(distance, self._thinning(motion))
                return Fit(motion, distance, needed) if needed <= self.tolerance or not self.walls else None
            if distance > hope:
                break
            # Between parts with one outline the start is exact, and least squares only draws it towards their details.
            is_start_close = lengths(self._ties(start)[1]).max() <= self.tolerance
            motion = start if is_start_close else self._balance(motion)
        return None

    def _polish(self, motion: Motions) -> Motions:
        for _ in range(_ROUNDS):
            moved, offsets = self._ties(motion)
            before = motion
            motion = step(motion, moved, offsets, np.ones(moved.shape[1]), rescale=self.any_size)
            if has_settled(motion, before, offsets):
                break
        return motion

    def _balance(self, motion: Motions) -> Motions | None:
        """Lawson's method: weigh each point by its distances so far, until all are within the tolerance."""
        weights = np.ones(1)
        for number in range(_BALANCING_STEPS):
            moved, offsets = self._ties(motion)
            shares = lengths(offsets[0]) / self.tolerance
            if shares.max() < 0.9 + 0.1 * number / _BALANCING_STEPS:
                return motion
            # No motion's largest distance is below the least weighted mean.
            if number > 2 and np.average(shares**2, weights=weights) > 1.05:
                break
            weights = weights * (shares + 0.05)
            weights = weights / weights.mean() + 1e-3
            motion = step(motion, moved, offsets, weights, rescale=self.any_size)
        return None

    def _ties(self, motion: Motions) -> tuple[np.ndarray, np.ndarray]:
        """Points of the moved surface, and the ways from them to the fixed one. Half are chosen on each surface."""
        own, other = (
            np.concatenate([witnesses, surface.landmarks, surface.samples[:_POINTS]])
            for witnesses, surface in zip(self.witnesses, self.surfaces, strict=True)
        )
        there = motion.move(own)
        back = motion.inverse().move(other)[0]
        nearest = motion.move(back + self.moving.offsets(back))
        return np.hstack([there, nearest]), np.hstack([self.fixed.offsets(there), other - nearest])

    def _largest_distance(self, motion: Motions) -> float:
        """From either surface to the other. It stops at the first test that finds one beyond the tolerance."""
        largest = 0.0
        for probes in (
            [surface.samples[:_PROBES] for surface in self.surfaces],
            [surface.vertices for surface in self.surfaces],
        ):
            for side, points in enumerate(probes):
                distances = self._distances(motion, side, points, min(largest, self.tolerance))[0]
                largest = max(largest, float(distances.max()))
                if distances.max() > self.tolerance:
                    self._learn(motion, side, points[[distances.argmax()]])
            if largest > self.tolerance:
                return largest
        # Vertices show what stands out. A hole in one surface shows only inside a face of the other.
        for side, (there, unit) in enumerate([(motion, 1.0), (motion.inverse(), float(motion.scale[0]))]):
            own = self.surfaces[side]
            other = self.surfaces[1 - side]
            linear = there.scale[0] * there.rotation[0]
            limit = self.tolerance / unit
            distance, point = own.farthest(other, linear, there.shift[0], largest / unit, limit, _SLIGHT)
            largest = max(largest, unit * distance)
            if largest > self.tolerance:
                self._learn(motion, side, point[None])
                break
        return largest

    def _thinning(self, motion: Motions) -> float:
        needed = 0.0
        for side, there in enumerate([motion, motion.inverse()]):
            more, points = thinning(self.surfaces[side], self.surfaces[1 - side], there)
            needed = max(needed, more)
            if more > self.tolerance:
                self._learn(motion, side, points)
        return needed

    def _learn(self, motion: Motions, side: int, points: np.ndarray) -> None:
        """Make witnesses of those points. Each surface keeps the place too, which may tell it from others like it."""
        self.witnesses[side] = np.concatenate([self.witnesses[side], points])
        moved = (motion.inverse() if side else motion).move(points)[0]
        for surface, places in ((self.surfaces[side], points), (self.surfaces[1 - side], moved)):
            clues = np.column_stack([places, lengths(surface.offsets(places))])
            clues = np.concatenate([clues, surface.clues])
            # The middle of a hole tells a part from nearly all that are like it, and the deeper the surer.
            surface.clues = clues[np.argsort(-clues[:, 3].round(3), kind="stable")[:_CLUES]]
