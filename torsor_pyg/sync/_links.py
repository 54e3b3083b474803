"""One graph's measurements as the robust mode sees them: in NumPy, and in an order that owes nothing to the file's."""

from typing import NamedTuple, Self

import numpy as np

from ..groups._internal import Orthogonal
from ._motions import invert, levers


class Links(NamedTuple):
    """Edges of some weight, without loops.

    Attributes:
        psi: Homogeneous matrices, ``[E, d + 1, d + 1]``. Without translations, those are zero.
        weight: κ and τ or, with information matrices, `Information.confidence`. ``[E, 2]``.
        whitening: That of a `PoseGraph`, if the edges have information matrices.
        rotations: The group of ψ's rotations.
    """

    u: np.ndarray
    v: np.ndarray
    psi: np.ndarray
    weight: np.ndarray
    whitening: np.ndarray | None
    num_nodes: int
    rotations: Orthogonal
    has_translations: bool

    @property
    def is_rigid(self) -> bool:
        """Whether these are motions of the plane or of space, which a `PoseGraph` can hold."""
        return self.rotations.special and self.rotations.dim in (2, 3)

    def select(self, edges: np.ndarray) -> Self:
        whitening = None if self.whitening is None else self.whitening[edges]
        return self._replace(
            u=self.u[edges], v=self.v[edges], psi=self.psi[edges], weight=self.weight[edges], whitening=whitening
        )

    def ordered(self) -> tuple[Self, np.ndarray]:
        """Each from its lower node to its higher one and sorted by those, and the edges' old numbers."""
        is_reversed = self.u > self.v
        psi = self.psi.copy()
        psi[is_reversed] = invert(psi[is_reversed])
        whitening = self.whitening
        if whitening is not None:
            whitening = whitening.copy()
            whitening[is_reversed] @= levers(psi[is_reversed])
        u = np.minimum(self.u, self.v)
        v = np.maximum(self.u, self.v)
        order = np.lexsort((psi[:, 0, -1], psi[:, 0, -2].round(6), v, u))
        return self._replace(u=u, v=v, psi=psi, whitening=whitening).select(order), order

    def typical_length(self) -> float:
        """The upper quartile. A robot that stands still or comes back adds many edges of almost no length."""
        lengths = np.linalg.norm(self.psi[:, :-1, -1], axis=1)
        return float(np.quantile(lengths[lengths > 0], 0.75)) if lengths.any() else 1.0

    def misses(self, poses: np.ndarray) -> np.ndarray:
        """How far each edge is from some poses, ``[E, 2]``: 2 sin(θ/2) of the turn, and the distance."""
        gap = poses[self.u] @ self.psi - poses[self.v]
        squares = [(gap[:, :-1, :-1] ** 2).sum((1, 2)) / 2, (gap[:, :-1, -1] ** 2).sum(1)]
        return np.sqrt(np.column_stack(squares))
