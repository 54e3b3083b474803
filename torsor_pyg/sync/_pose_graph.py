"""Least squares under whole information matrices, in the plane or in space, by Gauss-Newton's method."""

from dataclasses import dataclass, replace
from functools import cached_property
from typing import NamedTuple, Self

import numpy as np
from scipy.sparse import bsr_array

from ._factor import Factor, SparseFactor, factorise
from ._graph import BlockGraph, apply, sum_rows
from ._linear import Operator, TwoLevel, conjugate_gradients
from ._motions import coordinates, exponential, invert, levers, slopes
from ._tree import carry

_MAX_FACTORS = 30
_STEPS_PER_FACTOR = 8
_MAX_HALVINGS = 12
_NEGLIGIBLE = 1e-18  # A gain, in squared standard deviations.
_MAX_INNER_STEPS = 300
_MAX_OPERATIONS = 1e11
# A singular matrix can leave a direction free. So small a share of the diagonal holds it still.
_SLACKS = (0, 1e-12, 1e-8)


@dataclass(frozen=True)
class PoseGraph:
    """Edges whose errors are the `coordinates` of ψ_uv⁻¹ X_u⁻¹ X_v, for poses X from each node to the world.

    Attributes:
        psi: Homogeneous matrices, ``[E, d + 1, d + 1]``.
        whitening: ``[E, k, k]``, whose square WᵀW is the information. For rotations alone, k counts only the turns.
    """

    u: np.ndarray
    v: np.ndarray
    psi: np.ndarray
    whitening: np.ndarray
    num_nodes: int

    @property
    def k(self) -> int:
        return self.whitening.shape[1]

    @property
    def dim(self) -> int:
        return self.psi.shape[1] - 1

    @property
    def is_turn(self) -> np.ndarray:
        """A mask of the k coordinates."""
        return np.arange(self.k) >= self.k - (2 * self.dim - 3)

    @cached_property
    def shape(self) -> BlockGraph:
        """Who is joined to whom. Its blocks carry the poses' transposes."""
        return BlockGraph.of(self.v, self.u, self.psi.mT, np.ones(self.psi.shape[:2]), self.num_nodes)

    @cached_property
    def _backward(self) -> np.ndarray:
        return invert(self.psi)

    def select(self, edges: np.ndarray) -> Self:
        return replace(self, u=self.u[edges], v=self.v[edges], psi=self.psi[edges], whitening=self.whitening[edges])

    def composed(self) -> np.ndarray:
        """The poses along a spanning tree, from the first node of each component."""
        return carry(self.shape, self.shape.roots).frames.mT.copy()

    def misses(self, poses: np.ndarray) -> np.ndarray:
        """The motion by which each edge disagrees with the poses."""
        return self._backward @ (invert(poses)[self.u] @ poses[self.v])

    def errors(self, poses: np.ndarray) -> np.ndarray:
        """Whitened, ``[E, k, 1]``."""
        return self.whitening @ coordinates(self.misses(poses))[:, -self.k :, None]

    def linearise(self, poses: np.ndarray) -> "Linear":
        misses = self.misses(poses)
        values = coordinates(misses)
        free = slice(-self.k, None)
        at_v = self.whitening @ slopes(misses, values)[:, free, free]
        at_u = -at_v @ levers(invert(self.psi @ misses))[:, free, free]
        return Linear(self.whitening @ values[:, free, None], at_u, at_v)

    def jacobian(self, linear: "Linear") -> bsr_array:
        """From a small motion of each node, along its own axes, to the change in each edge's error."""
        blocks = np.stack([linear.at_u, linear.at_v], 1).reshape(-1, self.k, self.k)
        columns = np.column_stack([self.u, self.v]).ravel()
        shape = (len(self.u) * self.k, self.num_nodes * self.k)
        return bsr_array((blocks, columns, 2 * np.arange(len(self.u) + 1)), shape)

    def inverse(self, linear: "Linear") -> Operator:
        """That of Gauss-Newton's matrix, with the first node of each component held still."""
        _, at_u, at_v = linear
        diagonal = sum_rows(self.u, at_u.mT @ at_u, self.num_nodes) + sum_rows(self.v, at_v.mT @ at_v, self.num_nodes)
        diagonal[self.shape.roots] = np.eye(self.k)
        graph = replace(self.shape, blocks=-at_v.mT @ at_u, weight=np.ones(len(self.u)))
        if self._scalar_factor is None:
            return self._iterative_inverse(graph, diagonal, linear)
        for slack in _SLACKS:
            padding = slack * np.einsum("nii->n", diagonal)[:, None, None] * np.eye(self.k)
            factor = factorise(graph, diagonal + padding, pinned=True, place=self._scalar_factor.place)
            if factor is not None:
                return factor
        raise ValueError("The information matrices leave some poses free. Correct them, or do without weights.")

    @cached_property
    def _scalar_factor(self) -> Factor | None:
        """That of the graph with nothing to transport, whose order serves the whole one. None if that would fill in."""
        scalar = replace(self.shape.scalar(), weight=np.ones(len(self.u)))
        factor = None if scalar.fills_in().any() else factorise(scalar, scalar.diagonal, pinned=True, place=None)
        return (
            None if isinstance(factor, SparseFactor) and self.k**3 * factor.operations() > _MAX_OPERATIONS else factor
        )

    def _iterative_inverse(self, graph: BlockGraph, diagonal: np.ndarray, linear: "Linear") -> Operator:
        matrix = graph.matrix(diagonal, pinned=True)
        carried = levers(self._backward)[:, -self.k :, -self.k :]
        rigid = replace(graph, blocks=carried, weight=(linear.at_v**2).sum(1))
        precondition = TwoLevel(rigid, rigid.diagonal, pinned=True)

        def solve(b: np.ndarray) -> np.ndarray:
            return conjugate_gradients(graph, lambda y: apply(matrix, y), precondition, b, 1e-6, _MAX_INNER_STEPS)[0]

        return solve


class Linear(NamedTuple):
    """The whitened errors, and their derivatives by the motions of each edge's two nodes."""

    errors: np.ndarray
    at_u: np.ndarray
    at_v: np.ndarray


class Descent(NamedTuple):
    """The poses at a local minimum, and the last factor on the way there, with the poses and the derivatives of it."""

    poses: np.ndarray
    anchor: np.ndarray
    linear: Linear
    solve: Operator


def descend(graph: PoseGraph, poses: np.ndarray, tolerance: float) -> Descent:
    """Go down until a step would gain less than that share of the cost.

    In the nodes' own axes the matrix changes little from step to step, so one factor serves for several.
    """
    linear = graph.linearise(poses)
    for _ in range(_MAX_FACTORS):
        found = Descent(poses, poses, linear, graph.inverse(linear))
        last_gain = np.inf
        for number in range(_STEPS_PER_FACTOR):
            cost = np.vdot(linear.errors, linear.errors)
            downhill = -sum_rows(graph.u, linear.at_u.mT @ linear.errors, len(poses))
            downhill -= sum_rows(graph.v, linear.at_v.mT @ linear.errors, len(poses))
            step = found.solve(downhill)
            gain = np.vdot(step, downhill)
            if gain <= tolerance * cost + _NEGLIGIBLE:
                return found._replace(poses=poses)
            if gain > last_gain / 2:
                break
            last_gain = gain

            moved = _search(graph, poses, step[:, :, 0], cost)
            if moved is None and not number:
                return found
            if moved is None:
                break
            poses = moved
            linear = graph.linearise(poses)
    return found._replace(poses=poses)


def _search(graph: PoseGraph, poses: np.ndarray, step: np.ndarray, cost: float) -> np.ndarray | None:
    """The poses after the step or a part of it, if that lowers the cost."""
    step = np.pad(step, ((0, 0), (3 * graph.dim - 3 - graph.k, 0)))
    for halvings in range(_MAX_HALVINGS):
        moved = poses @ exponential(step / 2**halvings)
        if (graph.errors(moved) ** 2).sum() < cost:
            return moved
    return None
