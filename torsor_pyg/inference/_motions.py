"""Motions of one surface towards another, and their refinement."""

from typing import NamedTuple

import numpy as np
from scipy.spatial.transform import Rotation

from ._surface import Surface, lengths

_CUBE = Rotation.create_group("O").as_matrix()
_CROSS = np.cross(np.eye(3)[:, None], np.eye(3)).reshape(9, 3)  # From an outer product to the cross product.


class Motions(NamedTuple):
    """Several ways to move points, each as p ↦ scale rotation p + shift."""

    rotation: np.ndarray
    shift: np.ndarray
    scale: np.ndarray

    @classmethod
    def of(cls, rotations: np.ndarray, scale: float) -> "Motions":
        return cls(rotations, np.zeros((len(rotations), 3)), np.full(len(rotations), float(scale)))

    def move(self, points: np.ndarray) -> np.ndarray:
        return self.scale[:, None, None] * points @ self.rotation.mT + self.shift[:, None]

    def inverse(self) -> "Motions":
        shift = (self.rotation.mT @ self.shift[..., None])[..., 0]
        return Motions(self.rotation.mT, -shift / self.scale[:, None], 1 / self.scale)

    def pick(self, chosen: np.ndarray | list[int]) -> "Motions":
        return Motions(self.rotation[chosen], self.shift[chosen], self.scale[chosen])

    def distances(self, points: np.ndarray, surface: Surface, enough: float = 0.0) -> np.ndarray:
        """From each moved point to the surface, ``[motions, points]``. See `Surface.offsets` for ``enough``."""
        return lengths(surface.offsets(self.move(points), enough))


def starts(moving: Surface, fixed: Surface, guesses: np.ndarray, scale: float = 1) -> Motions:
    """The guessed rotations, and the 24 ways to match the principal axes."""
    return Motions.of(np.concatenate([guesses, fixed.axes @ _CUBE @ moving.axes.T]), scale)


def refine(motions: Motions, points: np.ndarray, fixed: Surface, steps: int, *, damping: float = 0) -> Motions:
    """Gauss-Newton steps on the points' distances to the surface, which is point-to-plane ICP."""
    for _ in range(steps):
        moved = motions.move(points)
        offsets = fixed.offsets(moved)
        before = motions
        motions = step(motions, moved, offsets, np.ones(len(points)), rescale=False, damping=damping)
        if has_settled(motions, before, offsets):
            break
    return motions


def has_settled(motions: Motions, before: Motions, offsets: np.ndarray) -> bool:
    """Whether a step was small beside the distances that are left."""
    change = max(np.abs(new - old).max() for new, old in zip(motions, before, strict=True))
    return change < 1e-10 + 0.1 * np.abs(offsets).mean((1, 2)).min()


def step(
    motions: Motions, moved: np.ndarray, offsets: np.ndarray, weights: np.ndarray, *, rescale: bool, damping: float = 0
) -> Motions:
    """One such step, for points that each motion has ``moved`` and that should go on by ``offsets``."""
    distance = lengths(offsets)[..., None]
    direction = offsets / np.maximum(distance, 1e-300)
    around = (moved[..., None] * direction[..., None, :]).reshape(*moved.shape[:2], 9) @ _CROSS
    outwards = rescale * (moved * direction).sum(2, keepdims=True)
    jacobian = np.concatenate([around, direction, outwards], 2)
    weighted = jacobian.mT * (weights / weights.sum())
    # Damping holds still the motions that slide the surface along itself.
    damped = (damping + 1e-8 + 0.01 * distance.mean(1, keepdims=True)) * np.eye(7)
    change = np.linalg.solve(weighted @ jacobian + damped, weighted @ distance)[..., 0]

    turn = Rotation.from_rotvec(change[:, :3]).as_matrix()
    growth = np.exp(change[:, 6])
    shift = growth[:, None] * (turn @ motions.shift[..., None])[..., 0] + change[:, 3:6]
    return Motions(turn @ motions.rotation, shift, growth * motions.scale)
