"""Factors of a Hermitian matrix on a graph, which solve its systems and tell whether it is positive definite."""

import numpy as np
from scipy.linalg import get_lapack_funcs
from scipy.sparse import csc_array, csgraph, csr_array
from scipy.sparse.linalg import SuperLU, splu

from ._graph import BlockGraph

# A band beats a sparse factor while no edge spans more nodes, and its blocks are few and small enough to store.
_BAND_WIDTH = 64
_BAND_BLOCKS = 5e5
_BAND_BLOCK_SIZE = 6


class SparseFactor:
    """LU factors that were found with no pivoting, so that the pivots tell the matrix's inertia."""

    def __init__(self, graph: BlockGraph, diagonal: np.ndarray, *, pinned: bool, place: np.ndarray | None) -> None:
        self._graph = graph
        self._pinned = pinned
        self._place = place
        self._order = None if place is None else np.argsort(place)
        self._lu = sparse_lu(graph.matrix(diagonal, pinned=pinned, place=place).tocsr(), ordered=place is not None)
        self.place = self._lu.perm_c.astype(np.int64) if place is None else place

    def __call__(self, b: np.ndarray) -> np.ndarray:
        right = b if self._order is None else b.take(self._order, 0)
        # For one column, SuperLU's transposed solve is the faster, and the matrix is its own adjoint.
        x = self._lu.solve(right.reshape(-1, b.shape[2]), "H" if b.shape[2] == 1 else "N").reshape(b.shape)
        x = np.ascontiguousarray(x) if self._place is None else x.take(self._place, 0)
        if self._pinned:
            x[self._graph.roots] = 0
        return x

    def operations(self) -> float:
        """About how many multiplications it took."""
        return float((np.diff(self._lu.L.indptr) ** 2.0).sum())

    def definite(self) -> np.ndarray:
        """Whether each component's part of the matrix is positive definite."""
        lu = self._lu
        is_positive = (lu.U.diagonal().real[lu.perm_c] > 0) & (lu.perm_r == lu.perm_c)
        good = is_positive.reshape(len(self._graph), -1).all(1)
        return self._graph.total(~(good if self._place is None else good[self._place])) == 0


class DenseFactor:
    """Cholesky's factor, for one component. It exists only if the matrix is positive definite."""

    place = None

    def __init__(self, graph: BlockGraph, diagonal: np.ndarray, *, pinned: bool) -> None:
        self._pinned = pinned
        # LAPACK reads by columns, and the rows of a Hermitian matrix are its conjugate's columns.
        self._cholesky = _Cholesky("po", graph.dense(diagonal, pinned=pinned).conj().T)

    def __call__(self, b: np.ndarray) -> np.ndarray:
        x = np.ascontiguousarray(self._cholesky.solve(b))
        if self._pinned:
            x[0] = 0
        return x

    def definite(self) -> np.ndarray:
        return np.ones(1, bool)


class BandFactor:
    """The same for a long and narrow component, such as a robot's path, whose edges all join nearby places."""

    def __init__(self, graph: BlockGraph, diagonal: np.ndarray, *, pinned: bool, place: np.ndarray) -> None:
        self._pinned = pinned
        self._order = np.argsort(place)
        self._cholesky = _Cholesky("pb", graph.band(diagonal, pinned=pinned, place=place))
        self.place = place

    def __call__(self, b: np.ndarray) -> np.ndarray:
        x = self._cholesky.solve(b.take(self._order, 0)).take(self.place, 0)
        if self._pinned:
            x[0] = 0
        return x

    def definite(self) -> np.ndarray:
        return np.ones(1, bool)


class _Cholesky:
    """LAPACK's routines for one storage of a lower triangle. SciPy's wrappers take longer than a small solve."""

    def __init__(self, storage: str, matrix: np.ndarray) -> None:
        decompose, self._substitute = get_lapack_funcs((f"{storage}trf", f"{storage}trs"), (matrix,))
        overwrite = {"overwrite_a" if storage == "po" else "overwrite_ab": True}
        self._factor, failure = decompose(matrix, lower=True, **overwrite)
        if failure:
            raise np.linalg.LinAlgError("The matrix is not positive definite.")

    def solve(self, b: np.ndarray) -> np.ndarray:
        return self._substitute(self._factor, b.reshape(-1, b.shape[2]), lower=True)[0].reshape(b.shape)


Factor = SparseFactor | DenseFactor | BandFactor


def factorise(graph: BlockGraph, diagonal: np.ndarray, *, pinned: bool, place: np.ndarray | None) -> Factor | None:
    """The factors of `BlockGraph.matrix`, or None if they break down, which a definite matrix's do not.

    Args:
        graph: The graph.
        diagonal: As for `BlockGraph.matrix`.
        pinned: As for `BlockGraph.matrix`. Solutions are then zero at the roots.
        place: That of an earlier factor with k = 1, to spare the search for an order that keeps the factors sparse.
    """
    try:
        if graph.is_dense:
            return DenseFactor(graph, diagonal, pinned=pinned)
        if (narrow := _narrow_places(graph, place)) is not None:
            return BandFactor(graph, diagonal, pinned=pinned, place=narrow)
        return SparseFactor(graph, diagonal, pinned=pinned, place=place)
    except (RuntimeError, np.linalg.LinAlgError):
        return None


def _narrow_places(graph: BlockGraph, place: np.ndarray | None) -> np.ndarray | None:
    """The given places, or else Cuthill and McKee's, if they put the matrix in a narrow band."""
    if len(graph.roots) != 1 or graph.k > _BAND_BLOCK_SIZE:
        return None
    if place is None:
        place = np.argsort(csgraph.reverse_cuthill_mckee(graph.links, symmetric_mode=True))
    width = graph.band_width(place)
    return place if width <= _BAND_WIDTH and width * len(graph) <= _BAND_BLOCKS else None


def sparse_lu(matrix: csr_array, *, ordered: bool) -> SuperLU:
    # The rows of a Hermitian matrix are its conjugate's columns.
    columns = csc_array((matrix.data.conj(), matrix.indices, matrix.indptr), matrix.shape)
    ordering = "NATURAL" if ordered else "MMD_AT_PLUS_A"
    return splu(columns, ordering, diag_pivot_thresh=0, relax=1, panel_size=3, options={"SymmetricMode": True})
