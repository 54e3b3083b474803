"""Rigid motions of the plane and of space in NumPy, with coordinates for the small ones.

The coordinates are the translation and then the turn. A turn is its angle in the plane, and in space 2 sin(θ/2) times
its axis. That is twice g2o's error, which is a quaternion's vector.
"""

import numpy as np
from scipy.spatial.transform import Rotation


def invert(motions: np.ndarray) -> np.ndarray:
    inverse = motions.copy()
    inverse[:, :-1, :-1] = motions[:, :-1, :-1].mT
    inverse[:, :-1, -1:] = -inverse[:, :-1, :-1] @ motions[:, :-1, -1:]
    return inverse


def coordinates(motions: np.ndarray) -> np.ndarray:
    """``[E, 3]`` in the plane, and ``[E, 6]`` in space."""
    if motions.shape[1] == 3:
        return np.column_stack([motions[:, :2, 2], np.arctan2(motions[:, 1, 0], motions[:, 0, 0])])
    sines = motions[:, [2, 0, 1], [1, 2, 0]] - motions[:, [1, 2, 0], [2, 0, 1]]  # 2 sin θ times the axis.
    cosines = np.sqrt(np.maximum(np.einsum("nii->n", motions), 0))  # 2 cos(θ/2)
    turns = sines / np.maximum(cosines, 0.01)[:, None]
    if (is_half_turn := cosines < 0.01).any():
        turns[is_half_turn] = 2 * Rotation.from_matrix(motions[is_half_turn, :3, :3]).as_quat(canonical=True)[:, :3]
    return np.column_stack([motions[:, :3, 3], turns])


def exponential(steps: np.ndarray) -> np.ndarray:
    """The screw motions with these velocities. With them, a step that swings a part of a map keeps it rigid."""
    dim = 2 if steps.shape[1] == 3 else 3
    turns = steps[:, 3:] if dim == 3 else steps[:, 2:] * [0, 0, 1]
    cross = _cross(turns)[:, :dim, :dim]
    square = cross @ cross
    angles = np.maximum(np.linalg.norm(turns, axis=1), 1e-100)[:, None, None]
    first = np.sin(angles) / angles
    second = 2 * (np.sin(angles / 2) / angles) ** 2
    third = (1 - first) / angles**2

    motions = np.tile(np.eye(dim + 1), (len(steps), 1, 1))
    motions[:, :dim, :dim] += first * cross + second * square
    motions[:, :dim, dim:] = (np.eye(dim) + second * cross + third * square) @ steps[:, :dim, None]
    return motions


def slopes(motions: np.ndarray, values: np.ndarray) -> np.ndarray:
    """The derivative of the `coordinates`, which are ``values``, as each motion is followed by a small one."""
    dim = motions.shape[1] - 1
    matrices = np.tile(np.eye(values.shape[1]), (len(values), 1, 1))
    matrices[:, :dim, :dim] = motions[:, :dim, :dim]
    if dim == 3:
        vector = values[:, 3:] / 2
        scalar = np.sqrt(np.maximum(1 - (vector**2).sum(1), 1e-6))
        matrices[:, 3:, 3:] = scalar[:, None, None] * np.eye(3) + _cross(vector)
    return matrices


def levers(motions: np.ndarray) -> np.ndarray:
    """The adjoint of each motion M: the matrix from the coordinates of a small motion S to those of M S M⁻¹."""
    dim = motions.shape[1] - 1
    turns = motions[:, :dim, :dim]
    matrices = np.tile(np.eye(3 * dim - 3), (len(motions), 1, 1))
    matrices[:, :dim, :dim] = turns
    if dim == 2:
        matrices[:, 0, 2] = motions[:, 1, 2]
        matrices[:, 1, 2] = -motions[:, 0, 2]
    else:
        matrices[:, 3:, 3:] = turns
        matrices[:, :3, 3:] = _cross(motions[:, :3, 3]) @ turns
    return matrices


def _cross(vectors: np.ndarray) -> np.ndarray:
    matrices = np.zeros((len(vectors), 3, 3))
    matrices[:, [2, 0, 1], [1, 2, 0]] = vectors
    return matrices - matrices.mT
