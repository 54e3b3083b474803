"""The Geman-McClure loss of an objective's edges, with its first two derivatives."""

import copy
from typing import NamedTuple, Self

import numpy as np
from scipy.sparse import csr_array

from ._graph import BlockGraph, apply, rowwise
from ._linear import Operator
from ._objective import Rotations


def shares(strain: np.ndarray) -> np.ndarray:
    """What is left of an edge's weight: 1 at no strain, and a quarter at a strain of 1. It is the loss's slope."""
    return 1 / (1 + strain) ** 2


def losses(terms: np.ndarray, strain: np.ndarray) -> np.ndarray:
    return terms / (1 + strain)


class Point(NamedTuple):
    """Some frames, and at each edge the weighted difference and the term that it adds to least squares."""

    field: np.ndarray
    forces: np.ndarray
    terms: np.ndarray


class Loss:
    """An edge's *strain* is its term times its softness.

    Args:
        objective: The terms.
        softness: For each edge, the inverse of the term at which it keeps a quarter of its weight. 0 if it is trusted.
    """

    def __init__(self, objective: Rotations, softness: np.ndarray) -> None:
        self.objective = objective
        self.softness = softness
        self._differences = _incidence(objective.whole)
        self._gathering = self._differences.T.conj(copy=False)

    def widened(self, width: np.ndarray) -> Self:
        """With each edge's strain divided by its width."""
        wider = copy.copy(self)
        wider.softness = self.softness / width
        return wider

    def at(self, field: np.ndarray) -> Point:
        differences = apply(self._differences, field)
        forces = self.objective.whole.row_weight * differences
        return Point(field, forces, rowwise(differences, forces))

    def shares(self, point: Point) -> np.ndarray:
        return shares(self.softness * point.terms)

    def value(self, point: Point) -> np.ndarray:
        """Each component's loss."""
        graph = self.objective.whole
        return np.bincount(graph.owner, losses(point.terms, self.softness * point.terms), len(graph.roots))

    def cheapest(self, fields: list[np.ndarray]) -> np.ndarray:
        """In each component, the field of least loss."""
        graph = self.objective.whole
        values = [self.value(self.at(field)) for field in fields]
        return np.stack(fields)[np.argmin(values, 0)[graph.component], np.arange(len(graph))]

    def pull(self, point: Point) -> np.ndarray:
        """Half of the gradient."""
        return apply(self._gathering, self.shares(point)[:, None, None] * point.forces)

    def hessian(self, point: Point) -> Operator:
        """Half of the second derivative, with no regard to the constraints on frames."""
        strain = self.softness * point.terms
        weight = shares(strain)[:, None, None] * self.objective.whole.row_weight
        yielding = 4 * self.softness / (1 + strain) ** 3

        def multiply(y: np.ndarray) -> np.ndarray:
            differences = apply(self._differences, y)
            slack = yielding * rowwise(point.forces, differences)
            differences *= weight
            differences -= slack[:, None, None] * point.forces
            return apply(self._gathering, differences)

        return multiply


def _incidence(graph: BlockGraph) -> csr_array:
    """The matrix from a field to x_u - block x_v at each edge."""
    count, k, _ = graph.blocks.shape
    entries = np.concatenate([np.ones((count, k, 1)), -graph.blocks], 2)
    columns = np.empty(entries.shape, np.int32)
    columns[:, :, 0] = graph.u[:, None] * k + np.arange(k)
    columns[:, :, 1:] = graph.v[:, None, None] * k + np.arange(k)
    starts = np.arange(0, entries.size + 1, k + 1, dtype=np.int32)
    return csr_array((entries.ravel(), columns.ravel(), starts), (count * k, len(graph) * k))
