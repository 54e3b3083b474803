"""SE-Sync's objective for whole poses (Rosen et al., IJRR 2019).

A node's whole field is the transpose of its pose [R t]: the frame Rᵀ, and below it the position as a row. Measuring
node u from node v then asks for x_u = ψ_vuᵀ x_v, with the weight κ on the frame's rows and τ on the position's.
"""

from dataclasses import replace
from functools import cached_property

import numpy as np

from ._graph import BlockGraph, adjoint, product, sum_rows
from ._linear import Inverse, Operator, conjugate_gradients, inverse
from ._objective import Metric, Objective, skew_basis


class Poses(Objective):
    """The positions are free, so after each move of the frames they are solved for exactly."""

    @cached_property
    def graph(self) -> BlockGraph:
        whole = self.whole
        return replace(whole, blocks=whole.blocks[:, :-1, :-1].copy(), weight=whole.weight[:, 0].copy())

    @cached_property
    def translations(self) -> BlockGraph:
        """The graph of the translations' weights, with nothing to transport."""
        return replace(self.whole.scalar(), weight=self.whole.weight[:, -1].copy())

    @cached_property
    def _position_inverse(self) -> Inverse:
        return inverse(self.translations, iterative=self.iterative, place=self.order)

    @cached_property
    def _whole_inverse(self) -> Inverse:
        return inverse(self.whole, iterative=self.iterative, place=self.place)

    @property
    def place(self) -> np.ndarray | None:
        return self._position_inverse.place if self.order is None and not self.iterative else self.order

    def complete(self, x: np.ndarray) -> np.ndarray:
        graph = self.translations
        forces = graph.row_weight * product(self.whole.blocks[:, -1:, :-1], x.take(graph.v, 0))
        load = sum_rows(graph.u, forces, len(graph)) - sum_rows(graph.v, forces, len(graph))
        found = conjugate_gradients(graph, graph.pull, self._position_inverse, load.view(float), 1e-14, 5000)
        return np.concatenate([x, found.solution.view(x.dtype)], 1)

    def pull(self, field: np.ndarray) -> np.ndarray:
        return self.whole.pull(field)

    def evaluate(self, field: np.ndarray) -> tuple[np.ndarray, np.ndarray]:
        """At the positions as they would be without rounding.

        Far from the origin, their rounding alone stresses the frames, and a long chain magnifies that in the bound.
        """
        cost, pull = super().evaluate(field)
        nudge = np.zeros_like(field)
        nudge[:, -1:] = -self._position_inverse(pull[:, -1:].copy().view(float)).view(field.dtype)
        eased = pull + self.pull(nudge)
        return np.maximum(cost + self.whole.inner(nudge, pull + eased), 0), eased

    def dual_inverse(self, x: np.ndarray) -> Operator:
        return self._whole_inverse

    def metric(self, field: np.ndarray) -> Metric:
        """Gauss-Newton's matrix for the rigid motions of each node."""
        solver = inverse(rigid_graph(self.whole, field), iterative=self.iterative, place=self.place)
        motions = rigid_basis(field).reshape(-1, field.shape[1] * self.graph.k)
        frames = field[:, :-1]

        def rigid(local: np.ndarray) -> np.ndarray:
            """From a force to the motion that it causes, both in each node's own axes."""
            amounts = solver((local.reshape(len(local), -1) @ motions.conj().T).real[:, :, None])
            return (amounts[:, :, 0] @ motions).reshape(local.shape)

        def square(x: np.ndarray) -> Operator:
            # The motions are kept in the world's axes. There the matrix stays good as the nodes turn.
            turn = product(x, adjoint(frames))

            def precondition(residual: np.ndarray) -> np.ndarray:
                local = product(residual, adjoint(frames))
                local[:, :-1] = product(adjoint(turn), local[:, :-1])
                step = product(rigid(local), frames)
                step[:, :-1] = product(turn, step[:, :-1])
                return step

            return precondition

        def wide(x: np.ndarray) -> Operator:
            # The staircase's frames can also tilt out of their own span.
            def precondition(residual: np.ndarray) -> np.ndarray:
                local = product(residual, adjoint(x))
                tilt = self._whole_inverse(residual - product(local, x))
                return tilt + product(rigid(local) - product(tilt, adjoint(x)), x)

            return precondition

        return square if frames.shape[1] == frames.shape[2] else wide


def rigid_basis(field: np.ndarray) -> np.ndarray:
    """Orthonormal blocks Ξ, turns and then shifts, such that Ξx moves a pose along its own axes."""
    k = field.shape[1] - 1
    if field.dtype.kind == "c":
        return np.array([[[1j], [0]], [[0], [1]], [[0], [1j]]])
    turns = skew_basis(k)
    basis = np.zeros((len(turns) + k, k + 1, k))
    basis[: len(turns), :k] = turns
    basis[len(turns) :, k] = np.eye(k)
    return basis


def rigid_graph(whole: BlockGraph, field: np.ndarray) -> BlockGraph:
    """The graph on amounts of `rigid_basis` whose edges ask that their two nodes move as one body.

    Its levers come from the field, and not from the measurements, so that moving a whole component costs nothing.
    """
    basis = rigid_basis(field)
    size, rows, k = basis.shape
    source = field.take(whole.v, 0)
    target = field.take(whole.u, 0)
    target[:, -1] -= source[:, -1]
    relative = product(target, adjoint(source[:, :-1]))
    turn = relative[:, :-1]

    # A motion Ξ of v moves u by (relative Ξ_frame + Ξ_position) turnᴴ, in u's own axes.
    moved = np.tensordot(relative, basis[:, :-1], (2, 1)).swapaxes(1, 2).copy()
    moved[:, :, -1] += basis[:, -1]
    moved = product(moved.reshape(len(turn), size * rows, k), adjoint(turn))
    amounts = (moved.reshape(-1, rows * k) @ basis.reshape(size, -1).conj().T).real
    is_shift = basis[:, -1].any(1)
    weight = whole.weight[:, np.where(is_shift, -1, 0)]
    return replace(whole, blocks=amounts.reshape(-1, size, size).mT.copy(), weight=weight)
