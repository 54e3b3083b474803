"""The lowest modes of a Laplacian, in a form that does not depend on the solver."""

import functools
import math
from collections.abc import Callable
from itertools import pairwise

import numpy as np
from scipy import linalg, sparse
from scipy.sparse.linalg import splu
from threadpoolctl import ThreadpoolController

_DENSE = 300  # Up to this size, or five times the number of modes, all of them are computed.
_FADE = 0.1  # The share of the spectrum, below the cut, over which the modes fade out.
_BLOCK = 8  # The vectors that Lanczos advances at once.
_TOLERANCE = 1e-7  # On a mode's residual, relative to its eigenvalue.


def lowest_modes(
    laplacian: sparse.csr_array, mass: np.ndarray, piece: np.ndarray, count: int, *, skip: int = 0
) -> tuple[np.ndarray, np.ndarray]:
    """``count`` eigenvalues and eigenvectors of L φ = λ M φ, with zeros in place of any that do not exist.

    A cut through a repeated eigenvalue would keep an arbitrary part of its space. So the vectors, which are otherwise
    orthonormal under M, fade to zero towards the first eigenvalue that is left out.

    Args:
        laplacian: L.
        mass: The diagonal of M, all above zero.
        piece: Each row's connected piece. They are solved apart, so the cost is linear in their number.
        count: How many modes are returned.
        skip: So many of each piece's lowest modes are passed over.
    """
    order = piece.argsort(stable=True)
    totals = np.bincount(piece, mass)
    root = np.sqrt(mass / totals[piece])[order]
    # A piece's lowest modes are the highest of this matrix's inverse, whose eigenvalues are 1 / (1 + λ Σ M).
    shifted = sparse.csr_array(laplacian[order][:, order] + sparse.diags_array(root**2))
    spans = [slice(*ends) for ends in pairwise([0, *np.bincount(piece).cumsum()])]
    # NumPy and SciPy each have a pool of threads. Called in turn on such small products, they fight over the cores.
    with _pools().limit(limits=1, user_api="blas"):
        found = [_solve_piece(shifted[span, span], root[span], count + 1 + skip) for span in spans]

    places = [(owner, row) for owner, (inverses, _) in enumerate(found) for row in range(skip, len(inverses))]
    values = 1 / np.concatenate([inverses[skip:] for inverses, _ in found]).clip(1e-12) - 1
    values = np.where(values > 1e-7, values, 0) / totals[[owner for owner, _ in places]]
    best = values.argsort(stable=True)[: count + 1]
    values = values[best]
    fade = np.ones(len(values))
    if len(values) > count:
        fade = np.sqrt(((values[count] - values) / (_FADE * values[count] or 1) - 1e-5).clip(0, 1))

    vectors = np.zeros((count, len(mass)))
    for mode, place in enumerate(best[:count]):
        owner, row = places[place]
        vectors[mode, order[spans[owner]]] = fade[mode] * found[owner][1][row]
    values = values[:count]
    return np.pad(values, (0, count - len(values))), np.ascontiguousarray((vectors / np.sqrt(mass)).T)


@functools.cache
def _pools() -> ThreadpoolController:
    return ThreadpoolController()


def _solve_piece(shifted: sparse.csr_array, root: np.ndarray, count: int) -> tuple[np.ndarray, np.ndarray]:
    """The highest eigenvalues of the inverse, in descending order, and a row for each one's vector."""
    if len(root) > max(_DENSE, 5 * count):
        factors = splu(sparse.csc_array(shifted), "MMD_AT_PLUS_A", 0.0, options={"SymmetricMode": True})
        block = _BLOCK
        while 8 * block < len(root):
            values, vectors = _lanczos(lambda rows: root * factors.solve((root * rows).T).T, len(root), count, block)
            # A block finds no more copies of an eigenvalue than it has vectors. Those at the cut fade to nothing.
            is_full = values[block - 1 :] > (1 - 1e-6) * values[: max(len(values) - block + 1, 0)]
            if len(values) and not is_full[:-1].any():
                return values, vectors
            block *= 4
    values, vectors = np.linalg.eigh(root[:, None] * np.linalg.solve(shifted.toarray(), np.diag(root)))
    return values[::-1][:count], vectors.T[::-1][:count].copy()


def _lanczos(
    apply: Callable[[np.ndarray], np.ndarray], size: int, count: int, block: int
) -> tuple[np.ndarray, np.ndarray]:
    """Block Lanczos on rows. It gives no modes if the space runs out first.

    ARPACK advances one vector at a time, so it misses copies of an eigenvalue, and waits for memory on a large mesh.
    """
    basis = np.empty((0, size))
    projected = np.empty((0, 0))
    rows = linalg.qr(np.random.default_rng(0).normal(size=(block, size)).T, mode="economic")[0].T
    next_check = 3 * count
    for end in range(block, size - block, block):
        if end > len(basis):
            room = 4 * count + 16 * block
            basis = np.concatenate([basis, np.empty((room, size))]) if len(basis) else np.empty((room, size))
            projected = np.pad(projected, (0, room))
        basis[end - block : end] = rows
        image = apply(rows)

        # But for rounding, the image overlaps only the last two blocks.
        recent = slice(max(end - 2 * block, 0), end)
        projected[end - block : end, recent] = image @ basis[recent].T
        image -= projected[end - block : end, recent] @ basis[recent]
        rows, step = _orthonormal(image)
        rows, correction = _orthonormal(rows - (rows @ basis[:end].T) @ basis[:end])

        if end >= next_check:
            values, mixing = np.linalg.eigh(projected[:end, :end])
            values = values[::-1][:count]
            mixing = mixing[:, ::-1][:, :count]
            if (np.linalg.norm(correction @ step @ mixing[-block:], axis=0) <= _TOLERANCE * values + 1e-15).all():
                return values, mixing.T @ basis[:end]
            next_check = math.ceil(1.12 * end)
    return np.empty(0), np.empty((0, size))


def _orthonormal(rows: np.ndarray) -> tuple[np.ndarray, np.ndarray]:
    columns, triangle = linalg.qr(rows.T, mode="economic", check_finite=False)
    return columns.T, triangle
