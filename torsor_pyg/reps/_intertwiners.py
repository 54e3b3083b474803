"""Complete bases of the equivariant linear and bilinear maps between blocks."""

import functools

import numpy as np

from ..groups._internal import generating_set
from ._block import Block, Product

# The most entries of a map that is solved for. The work grows with their cube.
MAX_ENTRIES = 4096


@functools.cache
def equivariant_maps(inputs: tuple[Block, ...], output: Block) -> np.ndarray:
    """A basis ``[n, output.dim, product of the inputs' dims]`` of the maps K with K ρ_in(g) = ρ_out(g) K.

    The maps are orthogonal to each other, and scaled like the identity. Stored weights are coordinates in this basis,
    so it depends on the space alone and not on the solver.
    """
    inputs = tuple(factor for block in inputs for factor in (block.factors if isinstance(block, Product) else [block]))
    size = output.dim * int(np.prod([block.dim for block in inputs]))
    if len(inputs) == 1 or size <= MAX_ENTRIES or not output.permutes:
        known = output.known_maps(inputs)
        if known is not None:
            return known
    if size > MAX_ENTRIES:
        raise ValueError(
            f"A map from {' ⊗ '.join(block.name for block in inputs)} to {output.name} of {output.group} has {size} "
            f"entries, and the limit is {MAX_ENTRIES}. Use smaller representations, PointwiseActivation on regular "
            "ones, or MatrixProduct on matrices."
        )
    g = generating_set(output.group)
    factors = [output.matrix(g, {}), *(block.matrix(output.group.inverse(g), {}).mT for block in inputs)]
    gram = len(g) * np.eye(size)
    for matrices in zip(*factors, strict=True):
        # (A - I)ᵀ (A - I), where AᵀA is a Kronecker product too. That spares a product of large matrices.
        action = functools.reduce(np.kron, [matrix.numpy() for matrix in matrices])
        gram += functools.reduce(np.kron, [(matrix.T @ matrix).numpy() for matrix in matrices])
        gram -= action + action.T
    values, vectors = np.linalg.eigh(gram)
    null = vectors[:, values < 1e-9]
    return _canonical(null @ null.T).reshape(-1, output.dim, size // output.dim) * output.dim**0.5


def _canonical(projector: np.ndarray) -> np.ndarray:
    """Gram-Schmidt on the projector's rows, in order."""
    basis = np.zeros((0, len(projector)))
    for row in projector:
        row = row - basis.T @ (basis @ row)
        if (norm := np.linalg.norm(row)) > 1e-4:
            basis = np.vstack([basis, row / norm])
    return np.where(abs(basis) > 1e-13, basis, 0.0)
