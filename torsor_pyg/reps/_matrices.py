"""Features that stand for whole matrices, laid out as holonomies are."""

import numpy as np
import torch
from torch import Tensor

from ..groups._internal import generating_set
from ._conjugation import Matrix, parts_of_elements
from ._properties import require_lengths
from ._rep import Rep


class Matrices:
    """Reads a type as several matrices. Each term holds the parts of the first matrix, then of the second, and so on.

    Attributes:
        count: The number of matrices.
        encoder: From a matrix's entries, row by row, to its coordinates: ``[d², width]``.
        decoder: The way back, ``[width, d²]``.
    """

    def __init__(self, rep: Rep) -> None:
        self._rep = rep
        parts = [parts_of_elements(block) for _, block in rep.terms]
        self._widths = [maps.shape[0] * maps.shape[1] for maps in parts]
        self.count = rep.dim // max(sum(self._widths), 1)
        self.encoder = np.concatenate([maps.reshape(-1, rep.group.dim**2) for maps in parts]).T
        self.decoder = np.linalg.pinv(self.encoder, 1e-9)

        elements = generating_set(rep.group).flatten(1).numpy()
        is_whole = np.allclose(elements @ self.encoder @ self.decoder, elements)
        is_even = all(channels == self.count * len(maps) for (channels, _), maps in zip(rep.terms, parts, strict=True))
        blocks = {block for _, block in rep.terms}
        has_trace = any(block.trivial or isinstance(block, Matrix) for block in blocks)
        if not (is_whole and is_even and has_trace and len(blocks) == len(parts)):
            raise ValueError(
                f"'{rep}' does not hold whole matrices. Write '{rep.group}:8xmatrix' for eight. Or take the type that "
                "Holonomy gives and multiply its counts: eight are 'SU2:8xtrivial+8xadjoint', "
                "'SU3:16xtrivial+16xadjoint' or 'SO3:8x0+8x1+8x2'."
            )
        if np.linalg.matrix_rank(self.encoder, 1e-9) < sum(self._widths):  # Then the decoder averages.
            require_lengths(rep, "Reading a matrix from parts that overlap")

    def split(self, x: Tensor) -> Tensor:
        """From flat features ``[..., dim]`` to each matrix's coordinates, ``[..., count, width]``."""
        return torch.cat([part.flatten(-2).unflatten(-1, (self.count, -1)) for part in self._rep.split(x)], -1)

    def join(self, coordinates: Tensor) -> Tensor:
        return torch.cat([part.flatten(-2) for part in coordinates.split(self._widths, -1)], -1)
