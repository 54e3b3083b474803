"""What the solvers minimise: a quadratic in the frames and, for whole poses, in the positions too."""

from abc import ABC, abstractmethod
from collections.abc import Callable
from dataclasses import dataclass, replace
from functools import cached_property
from typing import Self

import numpy as np

from ._graph import BlockGraph, adjoint, apply, product, rowwise
from ._linear import Inverse, Operator, inverse
from ._manifold import tangent

# Given some frames, an approximate inverse of the Hessian there. Its results are tangent, and zero at the roots.
Metric = Callable[[np.ndarray], Operator]

_MANY_NODES = 200
# Rounding builds up in the frames, but the positions are solved for afresh at each step, so they need less room.
_POSITIONS_SHARE = 1e-4


@dataclass(frozen=True)
class Objective(ABC):
    """The solvers pass frames ``[N, k, p]`` around. A *whole* field also holds the positions, if there are any.

    Attributes:
        whole: The graph whose cost, on whole fields, is the objective.
        iterative: Whether to do without factorising it.
        order: An order of the nodes that keeps factors sparse, if one is known.
    """

    whole: BlockGraph
    iterative: bool = False
    order: np.ndarray | None = None

    @property
    @abstractmethod
    def graph(self) -> BlockGraph:
        """The graph of the rotations alone."""

    @property
    @abstractmethod
    def place(self) -> np.ndarray | None:
        """``order``, or else the one that a first factor finds."""

    @abstractmethod
    def complete(self, x: np.ndarray) -> np.ndarray:
        """The cheapest whole field with these frames."""

    @abstractmethod
    def pull(self, field: np.ndarray) -> np.ndarray:
        """Half of the gradient at a whole field."""

    @abstractmethod
    def metric(self, field: np.ndarray) -> Metric:
        """One that is good near a whole field."""

    @abstractmethod
    def dual_inverse(self, x: np.ndarray) -> Operator:
        """An approximate inverse of the certificate's matrix at x. Its results are zero at the roots."""

    @cached_property
    def scalar(self) -> Inverse:
        """The inverse of the Laplacian that has the rotations' weights, and nothing to transport."""
        return inverse(self.graph.scalar(), iterative=self.iterative, place=self.order)

    @cached_property
    def degree(self) -> np.ndarray:
        """How firmly each row of a whole field is held, ``[N, rows]``."""
        return np.einsum("nii->ni", self.whole.diagonal).real

    @cached_property
    def volume(self) -> np.ndarray:
        """Each component's sum of its frames' degrees, against which a cost is large or small."""
        return self.whole.total(self.degree[:, : self.graph.k].mean(1))

    def magnitude(self, field: np.ndarray) -> np.ndarray:
        """`volume` with a part for the positions, whose rounding grows with their distance from the root."""
        if not self.has_positions:
            return self.volume
        positions = field[:, -1:]
        return self.volume + _POSITIONS_SHARE * self.whole.total(self.degree[:, -1] * rowwise(positions, positions))

    @property
    def has_positions(self) -> bool:
        return self.whole.k > self.graph.k

    @cached_property
    def has_costly_metric(self) -> bool:
        """Whether a `metric` takes so long to make that an old one is worth some slower steps."""
        return self.has_positions and np.bincount(self.whole.component).max() > _MANY_NODES

    def origin(self) -> np.ndarray:
        """The whole field with the identity for each frame, and 0 for each position."""
        return np.tile(np.eye(self.whole.k, self.graph.k, dtype=self.whole.blocks.dtype), (len(self.whole), 1, 1))

    def cost(self, x: np.ndarray) -> np.ndarray:
        return self.whole.cost(self.complete(x))

    def evaluate(self, field: np.ndarray) -> tuple[np.ndarray, np.ndarray]:
        """Each component's cost, and the `pull`, as a certificate needs them."""
        return self.whole.cost(field), self.pull(field)

    def part(self, components: np.ndarray) -> tuple[np.ndarray, Self]:
        """The nodes of the components that a mask picks, and their objective."""
        nodes, whole = self.whole.part(components)
        return nodes, self if whole is self.whole else replace(self, whole=whole, order=None)


class Rotations(Objective):
    """Σ w ‖x_u - block x_v‖². In the world's frame, its Hessian and its dual are nearly the scalar Laplacian."""

    @property
    def graph(self) -> BlockGraph:
        return self.whole

    @property
    def place(self) -> np.ndarray | None:
        return self.scalar.place if self.order is None and not self.iterative else self.order

    def complete(self, x: np.ndarray) -> np.ndarray:
        return x

    def pull(self, field: np.ndarray) -> np.ndarray:
        return apply(self.whole.laplacian, field)

    def metric(self, field: np.ndarray) -> Metric:
        return self._hessian_inverse

    def dual_inverse(self, x: np.ndarray) -> Operator:
        back = np.ascontiguousarray(adjoint(x))

        def precondition(field: np.ndarray) -> np.ndarray:
            world = product(back, field)
            smooth = self.scalar(world.view(float).reshape(len(world), 1, -1))
            return product(x, smooth.view(world.dtype).reshape(world.shape))

        return precondition

    def reweighted(self, shares: np.ndarray) -> Self:
        return replace(self, whole=self.whole.reweighted(shares), order=self.place)

    def _hessian_inverse(self, x: np.ndarray) -> Operator:
        count, k, rank = x.shape
        if k < rank:
            smooth = self.dual_inverse(x)
            return lambda residual: tangent(x, smooth(residual))
        back = adjoint(x)
        if x.dtype.kind == "c":
            return lambda residual: x * (1j * self.scalar((back * residual).imag))
        basis = skew_basis(k).reshape(-1, k * k)

        def precondition(residual: np.ndarray) -> np.ndarray:
            torques = product(back, residual).reshape(count, -1) @ basis.T
            turns = self.scalar(torques[:, None])[:, 0] @ basis
            return product(x, turns.reshape(x.shape))

        return precondition


def skew_basis(k: int) -> np.ndarray:
    """An orthonormal basis of the skew-symmetric k×k matrices."""
    pairs = [row * k + column for row in range(k) for column in range(row)]
    lower = np.eye(k * k)[pairs].reshape(-1, k, k)
    return (lower - lower.mT) / 2**0.5
