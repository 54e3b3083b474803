"""Weighted graphs with a matrix on each edge, in NumPy, and their Laplacians."""

import math
from dataclasses import dataclass, replace
from functools import cached_property
from typing import Self

import numpy as np
from scipy.sparse import bsr_array, csgraph, csr_array

# The largest factorisation of one component that is worth its cost, by estimates of its entries and its operations.
_MAX_ENTRIES = 4e7
_MAX_OPERATIONS = 2e10
# A matrix is cheaper dense if it has so few rows, or if its edges fill such a share of it.
_DENSE_ROWS = 200
_DENSE_SHARE = 0.2
# Products of matrices change their layout if they are so many, and take so few multiplications each.
_FEW_MATRICES = 100
_SMALL_PRODUCT = 50
_CHUNK = 2000  # So many fit the cache.


@dataclass(frozen=True)
class BlockGraph:
    """Edges (u, v), each listed once, that ask for x_u = block x_v. A field is an array ``[N, k, p]``.

    Attributes:
        blocks: ``[E, k, k]``, real or complex.
        weight: ``[E]`` for orthogonal blocks. For any others, ``[E, k]``: one for each row of x_u - block x_v.
        component: Each node's, numbered by their first nodes.
        roots: Each component's first node.
        links: Each node's neighbours, in the form that SciPy's searches take.
    """

    u: np.ndarray
    v: np.ndarray
    blocks: np.ndarray
    weight: np.ndarray
    component: np.ndarray
    roots: np.ndarray
    links: csr_array

    @classmethod
    def of(cls, u: np.ndarray, v: np.ndarray, blocks: np.ndarray, weight: np.ndarray, num_nodes: int) -> Self:
        links = _links(u, v, num_nodes)
        count, labels = csgraph.connected_components(links, connection="strong")
        roots = np.full(count, num_nodes)
        np.minimum.at(roots, labels, np.arange(num_nodes))
        return cls(u, v, blocks, weight, roots.argsort().argsort()[labels], np.sort(roots), links)

    def __len__(self) -> int:
        return len(self.component)

    @property
    def k(self) -> int:
        return self.blocks.shape[1]

    @property
    def row_weight(self) -> np.ndarray:
        """The weights, ready to multiply a block or a difference at each edge."""
        return self.weight[:, None, None] if self.weight.ndim == 1 else self.weight[:, :, None]

    @cached_property
    def owner(self) -> np.ndarray:
        """Each edge's component."""
        return self.component[self.u]

    @cached_property
    def degree(self) -> np.ndarray:
        return np.bincount(self.u, self.weight, len(self)) + np.bincount(self.v, self.weight, len(self))

    @cached_property
    def free(self) -> np.ndarray:
        """A mask of the nodes that are not roots."""
        return self.roots[self.component] != np.arange(len(self))

    @cached_property
    def diagonal(self) -> np.ndarray:
        """The Laplacian's diagonal blocks."""
        if self.weight.ndim == 1:
            return self.degree[:, None, None] * np.eye(self.k)
        at_u = sum_rows(self.u, self.weight, len(self))[:, :, None] * np.eye(self.k)
        return at_u + sum_rows(self.v, product(adjoint(self.blocks), self.row_weight * self.blocks), len(self))

    @cached_property
    def laplacian(self) -> bsr_array | np.ndarray:
        """The matrix L of the cost, tr(xᴴ L x)."""
        return self.dense(self.diagonal) if self.is_dense else self.matrix(self.diagonal)

    @property
    def is_dense(self) -> bool:
        is_full = 2 * len(self.u) > _DENSE_SHARE * len(self) ** 2
        return len(self.roots) == 1 and (is_full or len(self) * self.k <= _DENSE_ROWS)

    def scalar(self) -> Self:
        """The same graph with nothing to transport."""
        return replace(self, blocks=np.ones((len(self.u), 1, 1)))

    def reweighted(self, shares: np.ndarray) -> Self:
        """With each edge's one weight times its share."""
        return replace(self, weight=self.weight * shares)

    def part(self, components: np.ndarray) -> tuple[np.ndarray, Self]:
        """The nodes of the components that a mask picks, and their graph."""
        if components.all():
            return np.arange(len(self)), self
        kept = components[self.component]
        nodes = np.flatnonzero(kept)
        edges = kept[self.u]
        place = kept.cumsum() - 1
        u = place[self.u[edges]]
        v = place[self.v[edges]]
        return nodes, type(self)(
            u=u,
            v=v,
            blocks=self.blocks[edges],
            weight=self.weight[edges],
            component=(components.cumsum() - 1)[self.component[nodes]],
            roots=place[self.roots[components]],
            links=_links(u, v, len(nodes)),
        )

    def matrix(self, diagonal: np.ndarray, *, pinned: bool = False, place: np.ndarray | None = None) -> bsr_array:
        """The Laplacian with other diagonal blocks.

        Args:
            diagonal: ``[N, k, k]``.
            pinned: Give the roots the rows and columns of the identity.
            place: Each node's row, if not its number.
        """
        couplings, diagonal = self._entries(diagonal, pinned)
        nodes = np.arange(len(self))
        rows = np.concatenate([self.u, self.v, nodes])
        columns = np.concatenate([self.v, self.u, nodes])
        if place is not None:
            rows = place[rows]
            columns = place[columns]
        order = np.argsort(rows * len(self) + columns)
        starts = np.bincount(rows + 1, minlength=len(self) + 1).cumsum()
        entries = np.concatenate([couplings, adjoint(couplings), diagonal]).take(order, 0)
        return bsr_array((entries, columns[order].astype(np.int32), starts.astype(np.int32)), (len(self) * self.k,) * 2)

    def dense(self, diagonal: np.ndarray, *, pinned: bool = False) -> np.ndarray:
        """`matrix` as a plain array."""
        couplings, diagonal = self._entries(diagonal, pinned)
        count = len(self)
        blocks = sum_rows(self.u * count + self.v, couplings, count**2).reshape(count, count, self.k, self.k)
        blocks[np.diag_indices(count)] += diagonal / 2
        half = blocks.swapaxes(1, 2).reshape(count * self.k, -1)
        return half + adjoint(half)

    def band_width(self, place: np.ndarray) -> int:
        """The number of diagonals of blocks, the main one and those below it, that `matrix` has in that order."""
        return abs(place[self.u] - place[self.v]).max(initial=0) + 1

    def band(self, diagonal: np.ndarray, *, pinned: bool, place: np.ndarray) -> np.ndarray:
        """`matrix` as LAPACK stores a lower band: entry (i, j) lies at (i - j, j)."""
        couplings, diagonal = self._entries(diagonal, pinned)
        k = self.k
        width = k * self.band_width(place)
        rows = k * place[self.u]
        columns = k * place[self.v]
        is_upper = rows < columns
        couplings[is_upper] = adjoint(couplings[is_upper])

        # In memory, entry (i, j) is the number i + j (width - 1).
        offsets = np.arange(k)[:, None] + np.arange(k) * (width - 1)
        corners = np.maximum(rows, columns) + np.minimum(rows, columns) * (width - 1)
        is_lower = np.tri(k, dtype=bool)
        entries = np.zeros(len(self) * k * width, couplings.dtype)
        entries[(k * width * place)[:, None] + offsets[is_lower]] = diagonal[:, is_lower]
        np.add.at(entries, (corners[:, None] + offsets.ravel()).ravel(), couplings.ravel())
        return entries.reshape(-1, width).T

    def _entries(self, diagonal: np.ndarray, pinned: bool) -> tuple[np.ndarray, np.ndarray]:
        """The Laplacian's blocks at (u, v), and the diagonal ones."""
        if not pinned:
            return self.blocks * -self.row_weight, diagonal
        is_free = self.free[self.u] & self.free[self.v]
        diagonal = diagonal.copy()
        diagonal[self.roots] = np.eye(self.k)
        return self.blocks * (-self.row_weight * is_free[:, None, None]), diagonal

    def terms(self, x: np.ndarray) -> np.ndarray:
        """The weighted square of x_u - block x_v, for each edge."""
        difference = x.take(self.u, 0) - product(self.blocks, x.take(self.v, 0))
        return rowwise(difference, self.row_weight * difference)

    def pull(self, x: np.ndarray) -> np.ndarray:
        """The Laplacian times x, edge by edge.

        That is slower than the matrix, but its rounding errors balance at the two ends of each edge. The matrix's are
        loads as large as ε x, under which a long chain bends by far more.
        """
        forces = self.row_weight * (x.take(self.u, 0) - product(self.blocks, x.take(self.v, 0)))
        reactions = product(adjoint(self.blocks), forces)
        return sum_rows(self.u, forces, len(self)) - sum_rows(self.v, reactions, len(self))

    def cost(self, x: np.ndarray) -> np.ndarray:
        """Each component's sum of `terms`."""
        return np.bincount(self.owner, self.terms(x), len(self.roots))

    def total(self, values: np.ndarray) -> np.ndarray:
        """Each component's sum of a number at each node."""
        return np.bincount(self.component, values, len(self.roots))

    def inner(self, a: np.ndarray, b: np.ndarray) -> np.ndarray:
        """Each component's real inner product of two fields."""
        return np.vdot(a, b).real[None] if len(self.roots) == 1 else self.total(rowwise(a, b))

    def spread(self, values: np.ndarray) -> np.ndarray:
        """A number for each component, ready to multiply a field."""
        return (values if len(self.roots) == 1 else values[self.component])[:, None, None]

    def fills_in(self) -> np.ndarray:
        """The components that are too costly to factorise. The nodes at one depth are a separator, which fills in."""
        if (self.k * np.bincount(self.component).max(initial=0)) ** 3.0 < _MAX_OPERATIONS:
            return np.zeros(len(self.roots), bool)
        count = len(self.roots)
        depth = csgraph.dijkstra(self.links, indices=self.roots, unweighted=True, min_only=True)
        levels, width = np.unique(self.component * len(self) + depth.astype(int), return_counts=True)
        owner = levels // len(self)
        cycles = np.bincount(self.owner, minlength=count) - np.bincount(self.component) + 1
        width = self.k * np.minimum(width, 2.0 * cycles[owner])
        return (np.bincount(owner, width**2) > _MAX_ENTRIES) | (np.bincount(owner, width**3) > _MAX_OPERATIONS)


def _links(u: np.ndarray, v: np.ndarray, count: int) -> csr_array:
    """Both directions of each pair of neighbours, once."""
    keys = np.sort(np.concatenate([u * count + v, v * count + u]))
    rows, columns = np.divmod(keys[np.diff(keys, prepend=-1) > 0], max(count, 1))
    starts = np.bincount(rows + 1, minlength=count + 1).cumsum()
    return csr_array((np.ones(len(rows)), columns.astype(np.int32), starts.astype(np.int32)), (count, count))


def sum_rows(index: np.ndarray, values: np.ndarray, count: int) -> np.ndarray:
    """For each number below ``count``, the sum of the values that have it as their index."""
    width = math.prod(values.shape[1:])
    total = np.zeros(count * width, values.dtype)
    np.add.at(total, (index[:, None] * width + np.arange(width)).ravel(), values.ravel())  # Only flat is it fast.
    return total.reshape(count, *values.shape[1:])


def apply(matrix: bsr_array | csr_array | np.ndarray, x: np.ndarray) -> np.ndarray:
    """A matrix times a field, with the rows of the result again in blocks."""
    return (matrix @ x.reshape(-1, x.shape[2])).reshape(-1, *x.shape[1:])


def adjoint(x: np.ndarray) -> np.ndarray:
    return x.mT.conj() if x.dtype.kind == "c" else x.mT


def product(a: np.ndarray, b: np.ndarray) -> np.ndarray:
    """``a @ b`` for many small matrices. With the long axis innermost, that is several times as fast."""
    if a.shape[2] == 1:
        return a * b
    if len(a) < _FEW_MATRICES or a.shape[1] * a.shape[2] * b.shape[2] > _SMALL_PRODUCT:
        return a @ b
    out = np.empty((len(a), a.shape[1], b.shape[2]), np.result_type(a, b))
    for start in range(0, len(a), _CHUNK):
        rows = slice(start, start + _CHUNK)
        left = a[rows].transpose(1, 2, 0).copy()
        right = b[rows].transpose(1, 2, 0).copy()
        out[rows] = np.einsum("ijn,jkn->ikn", left, right).transpose(2, 0, 1)
    return out


def rowwise(a: np.ndarray, b: np.ndarray) -> np.ndarray:
    """The real inner product of each pair of blocks."""
    return np.einsum("nij,nij->n", a.conj() if a.dtype.kind == "c" else a, b).real
