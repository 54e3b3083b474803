"""Every pair of shapes that fit within a tolerance, with few fits and bounded memory."""

from collections.abc import Iterator, Sequence
from itertools import combinations, product
from pathlib import Path
from typing import NamedTuple

import numpy as np
from tqdm.auto import tqdm

from ..io._internal import read_arrays
from ._congruence import Comparison
from ._hull import WIDTH_ERROR, Hull
from ._surface import Surface

_KEPT_TRIANGLES = 3_000_000  # About 500 MB.
_LEAST_TRIANGLES = 2500  # What a surface costs however small it is.
_GUESSES = 16
_MIRROR = np.diag([-1.0, 1, 1, 1])


class Shape(NamedTuple):
    """What is kept of a file. See `Surface`. ``habit`` is alike in most copies, but need not be."""

    path: Path
    triangles: int
    cost: int
    size: float
    hull: Hull
    habit: np.ndarray


class Link(NamedTuple):
    """A `Fit` between two files, with its motion as a matrix ``[4, 4]`` on their own coordinates."""

    matrix: np.ndarray
    distance: float
    needed: float

    def inverse(self) -> "Link":
        return Link(np.linalg.inv(self.matrix), self.distance, self.needed)

    def then(self, other: "Link") -> "Link":
        """By the triangle inequality, the distance is at most the sum."""
        return Link(other.matrix @ self.matrix, self.distance + other.distance, self.needed + other.needed)


SAME = Link(np.eye(4), 0.0, 0.0)


class Shapes:
    """Numbered shapes. The surfaces that were used last are kept, as far as they fit in memory."""

    def __init__(self) -> None:
        self.all: list[Shape] = []
        self._kept: dict[tuple[int, bool], Surface] = {}
        self._cost = 0

    def add(self, path: Path, surface: Surface) -> int:
        habit = np.concatenate([surface.moments.clip(0) ** 0.5, np.abs(surface.hull.centre @ surface.hull.axes)])
        triangles = 0 if surface.is_cloud else len(surface)
        self.all.append(Shape(path, triangles, len(surface) + _LEAST_TRIANGLES, surface.size, surface.hull, habit))
        self._keep(len(self.all) - 1, False, surface)
        return len(self.all) - 1

    def surface(self, number: int, mirrored: bool = False) -> Surface:
        shape = self.all[number]
        if (surface := self._kept.pop((number, mirrored), None)) is not None:
            self._cost -= shape.cost
        elif mirrored:
            surface = Surface.read(shape.path, mirrored=True)
        else:
            surface = Surface(*read_arrays(shape.path), shape.hull)
        self._keep(number, mirrored, surface)
        return surface

    def _keep(self, number: int, mirrored: bool, surface: Surface) -> None:
        self._kept[number, mirrored] = surface
        self._cost += self.all[number].cost
        while self._cost > _KEPT_TRIANGLES and len(self._kept) > 2:
            oldest = next(iter(self._kept))
            del self._kept[oldest]
            self._cost -= self.all[oldest[0]].cost


class Pairing:
    """Copies are first gathered round leaders, within half of the tolerance, so that they match each other unfitted.

    Then each two leaders whose widths allow it are compared, with room for their followers. That step alone decides
    which pairs there are, and it leaves out none. The first only saves time, so it may go by guesses.
    """

    def __init__(self, shapes: Shapes, tolerance: float, *, mirrors: bool, any_size: bool, walls: bool) -> None:
        self.shapes = shapes
        self.tolerance = tolerance
        self.hands = (False, True)[: 1 + mirrors]
        self.any_size = any_size
        self.walls = walls
        widths = [shape.hull.widths * (1 if any_size else shape.size) for shape in shapes.all]
        self.widths = np.stack(widths)
        self.sizes = self.widths.mean(1)
        self.habits = np.stack([shape.habit for shape in shapes.all])
        self.followers: dict[int, dict[int, Link]] = {}  # With each one's link to its leader, which is among them.
        self.room = np.zeros(len(widths))  # The largest tolerance that a leader's followers need.

    def pairs(self, progress: bool) -> Iterator[tuple[int, int, Link]]:
        # In this order, a shape's candidates are near it, and so are often still in memory.
        order = self.widths[:, 0].argsort(kind="stable")
        leaders = order[:0]
        for number in tqdm(order.tolist(), "Gathering", disable=not progress, delay=2):
            if not self._follow(number, leaders):
                leaders = np.append(leaders, number)
        for block in tqdm(self._blocks(leaders), "Comparing", disable=not progress, delay=2):
            yield from self._pairs_with(leaders[block], leaders[block.start :])
        for followers in self.followers.values():
            for (first, there), (second, back) in combinations(followers.items(), 2):
                yield first, second, there.then(back.inverse())

    def _follow(self, number: int, leaders: np.ndarray) -> bool:
        """Join one of the most similar leaders if it fits, or else become one."""
        alike = self._candidates(number, leaders, self.tolerance / 2)
        unlikeness = np.abs(self.habits[alike] - self.habits[number]).max(1)
        for leader in alike[unlikeness.argsort()[: min((unlikeness < self.tolerance).sum(), _GUESSES)]].tolist():
            if link := self._fit(number, leader, self.tolerance / 2, False, self.walls):
                self.followers[leader][number] = link
                self.room[leader] = max(self.room[leader], link.needed)
                return True
        self.followers[number] = {number: SAME}
        return False

    def _blocks(self, leaders: np.ndarray) -> Sequence[slice]:
        """Runs that stay in memory while their candidates pass by."""
        costs = np.cumsum([self.shapes.all[number].cost for number in leaders])
        ends = [0, *(np.flatnonzero(np.diff(costs // max(_KEPT_TRIANGLES // 4, 1))) + 1), len(leaders)]
        return list(map(slice, ends, ends[1:]))

    def _pairs_with(self, block: np.ndarray, onwards: np.ndarray) -> Iterator[tuple[int, int, Link]]:
        for place, second in enumerate(onwards.tolist()):
            earlier = block[:place]
            for first in self._candidates(second, earlier, self.tolerance + self.room[earlier] + self.room[second]):
                yield from self._pairs_between(second, int(first))

    def _candidates(self, number: int, others: np.ndarray, tolerance: float | np.ndarray) -> np.ndarray:
        """Those whose widths agree with its own. `Hull` says why every true match is among them."""
        # Where sizes are divided out, an error in the mean width adds to that in each other.
        share = 2 * tolerance * (1 + self.any_size * self.widths[number, -1]) + WIDTH_ERROR
        allowed = share * np.maximum(self.sizes[others], self.sizes[number])
        close = np.abs(self.widths[others, 0] - self.widths[number, 0]) <= allowed
        return others[close][np.abs(self.widths[others[close]] - self.widths[number]).max(1) <= allowed[close]]

    def _pairs_between(self, one: int, other: int) -> Iterator[tuple[int, int, Link]]:
        """Those of a follower of one leader with a follower of the other."""
        room = self.room[one] + self.room[other]
        found: set[tuple[int, int]] = set()
        for mirrored in self.hands:
            if len(found) == len(self.followers[one]) * len(self.followers[other]):
                return
            bridge = self._fit(one, other, self.tolerance + room, mirrored, self.walls and not room)
            if bridge is None:
                continue
            for (first, there), (second, back) in product(self.followers[one].items(), self.followers[other].items()):
                if (first, second) in found:
                    continue
                link: Link | None = there.then(bridge).then(back.inverse())
                if link and link.needed > self.tolerance:
                    link = self._fit(first, second, self.tolerance, mirrored, self.walls)
                if link:
                    found.add((first, second))
                    yield first, second, link

    def _fit(self, first: int, second: int, tolerance: float, mirrored: bool, walls: bool) -> Link | None:
        fixed = self.shapes.surface(second)
        moving = self.shapes.surface(first, mirrored)
        fit = Comparison(moving, fixed, tolerance, self.any_size, walls).find_fit()
        if fit is None:
            return None
        rotation, shift, growth = (part[0] for part in fit.motion)
        matrix = np.eye(4)
        matrix[:3, :3] = rotation * (growth * fixed.size / moving.size if self.any_size else 1)
        matrix[:3, 3] = fixed.centre + fixed.size * shift - matrix[:3, :3] @ moving.centre
        return Link(matrix @ _MIRROR if mirrored else matrix, fit.distance, fit.needed if self.walls else fit.distance)
