"""Rough motions of one surface onto another, among which one is near each motion that fits within a tolerance."""

from collections.abc import Iterator
from functools import lru_cache
from typing import NamedTuple

import numpy as np
from scipy.spatial.transform import Rotation

from ._hull import AXIS_DRIFT, CENTRE_DRIFT
from ._motions import Motions
from ._surface import Surface, lengths

_FLIPS = Rotation.create_group("D2").as_matrix()
_SURE_GAP = 0.085  # Between two of the hull's radii. Below it, their axes are not trusted.
_PULL = 6  # From this many tolerances away, refinement finds its way.
_STRIDE = 0.75  # In tolerances, how far a point may be from its place under the nearest spin.
_POLES = 64


class Starts(NamedTuple):
    """Motions to start from.

    Attributes:
        slack: How far from the fixed surface the right start may leave a point of the moving one.
        stride: The part of that which is due to the steps between the spins.
    """

    motions: Motions
    slack: float
    stride: float


def find_starts(moving: Surface, fixed: Surface, scale: float, error: float) -> Iterator[Starts]:
    """Batches of starts, the likeliest first, for surfaces that may be ``error`` apart.

    They match the hulls' centres and axes, which cannot be far off. Where two of the hull's radii are alike, as in a
    washer or a square plate, every angle that this leaves open is tried.
    """
    hull = fixed.hull
    arms = hull.points - hull.centre
    radius = lengths(arms).max()
    stride = min(_STRIDE * error, 0.02)

    def starts(own: np.ndarray, turns: np.ndarray, other: np.ndarray, play: float, stride: float) -> Starts:
        """From its own frame to the other's, by way of each turn."""
        rotations = np.tensordot(turns, np.einsum("ij,lk->jkil", other, own))
        shifts = hull.centre - scale * np.tensordot(rotations, moving.hull.centre, 1)
        motions = Motions(rotations, shifts, np.full(len(rotations), float(scale)))
        return Starts(motions, (1 + CENTRE_DRIFT) * error + play + stride, stride)

    def about(own: np.ndarray, other: np.ndarray, angle: float, play: float) -> Starts:
        """Spins about the frames' first axes, up to that angle either way."""
        arc = angle * lengths(arms @ other[:, 1:]).max()
        if arc <= _PULL * error and angle < np.pi / 4:
            return starts(own, _FLIPS, other, play + arc, 0)
        spins = _spins(int(arc / (2 * stride)) + 2, round(angle, 2), flipped=True)
        return starts(own, spins, other, play, stride)

    narrow, wide = np.sort(np.diff(hull.radii))
    if narrow < _SURE_GAP:  # A copy's principal axes are often exact, however nearly equal its moments are.
        yield starts(moving.axes, _FLIPS, fixed.axes, 0, 0)
    if wide >= _SURE_GAP:
        order = [0, 1, 2] if hull.radii[1] - hull.radii[0] == wide else [2, 0, 1]
        sine = 2 * AXIS_DRIFT * error / max(narrow, 1e-300)
        angle = np.arcsin(sine) / 2 if sine < 0.9 else np.pi / 2
        tilt = 2**0.5 * AXIS_DRIFT * error / wide
        yield about(moving.hull.axes[:, order], hull.axes[:, order], angle, tilt * radius)
        return

    # It is as long as it is wide and high, like a squat cylinder, a die or a ball.
    rates, axes = hull.turning()
    if rates[0] < rates[1] / 2:
        yield about(moving.hull.turning()[1], axes, np.pi / 2, _PULL * error)
    spins = _spins(int(np.pi * radius / (2 * stride)) + 2, np.pi, flipped=False)
    pole, places = _poles(moving, fixed, scale, error)
    play = _PULL * error * radius / max(scale * float(lengths(pole)), error)
    for place in places:
        yield starts(_frame(pole), spins, _frame(place), play, stride)


@lru_cache(64)
def _spins(count: int, angle: float, flipped: bool) -> np.ndarray:
    """Rotations about x: none, and that many either way up to the angle. If ``flipped``, each after every flip."""
    spins = Rotation.from_rotvec(np.linspace(-angle, angle, 2 * count + 1)[:, None] * [1, 0, 0]).as_matrix()
    return (spins[:, None] @ _FLIPS).reshape(-1, 3, 3) if flipped else spins


def _poles(moving: Surface, fixed: Surface, scale: float, error: float) -> tuple[np.ndarray, list[np.ndarray]]:
    """The point that departs most from a ball, and the places as far from the other's centre to which it may go."""
    own = np.concatenate([moving.vertices, moving.samples]) - moving.hull.centre
    radii = lengths(own)
    pole = own[(np.abs(radii - np.median(radii[-len(moving.samples) :])) * radii).argmax()]

    other = np.concatenate([fixed.vertices, fixed.samples]) - fixed.hull.centre
    misses = np.abs(lengths(other) - scale * lengths(pole))
    other = other[misses.argsort()[: (misses <= (1 + CENTRE_DRIFT) * error).sum()]]
    places: list[np.ndarray] = []
    while len(other) and len(places) < _POLES:
        places.append(other[0])
        other = other[lengths(other - other[0]) > 2 * _STRIDE * error]
    return pole, places


def _frame(direction: np.ndarray) -> np.ndarray:
    """A rotation that takes x to that direction."""
    frame = np.linalg.qr(direction[:, None], mode="complete")[0]
    frame[:, 0] *= np.copysign(1, frame[:, 0] @ direction)
    frame[:, 2] *= np.sign(np.linalg.det(frame))
    return frame
