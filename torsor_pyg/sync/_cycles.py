"""Judging each edge by the short cycles that it lies on."""

import numpy as np
import torch
from torch import Tensor
from torch_geometric.data import Data

from .._graphs import Measurements, Potential, short_cycles
from .._options import check_count
from .._precision import cast_like, working_precision
from ._edges import angle
from ._information import homogeneous
from ._synchronize import rotations_of
from ._triangles import cycle_misses

_LIMIT = 256
_CHUNK = 2**13


@torch.no_grad()
def cycle_errors(data: Data, max_length: int = 4, *, quantile: float = 0.0) -> Tensor:
    """For each edge, the angle by which its shortest cycles fail to close, in radians.

    No frames are solved for. Up to 256 cycles of an edge are tried.

    Args:
        data: A graph or a `Batch`, as for `synchronize`. Only rotations are compared.
        max_length: The longest cycle to look for, 3 or more. An edge that lies on none gets NaN.
        quantile: Which of an edge's cycles speaks for it, from 0 for the best to 1 for the worst. Real outliers agree
            with each other, so in a dense graph the best cycle excuses most of them. Use about 0.25 there.

    Returns:
        Shape ``[E]``, with no gradients.
    """
    check_count("max_length", max_length, 3)
    if not 0 <= quantile <= 1:
        raise ValueError(f"quantile must be from 0 to 1, got {quantile}.")
    potential = Potential.of(data)
    group = rotations_of(potential.group)
    edges = Measurements.of(potential)
    psi = homogeneous(edges.rotations(potential.psi[:, : group.dim, : group.dim], group), None)

    squares = np.full(len(psi), np.nan)
    for length in range(3, max_length + 1):
        for chosen in np.array_split(np.flatnonzero(np.isnan(squares)), np.clip(len(psi) // _CHUNK, 1, 32)):
            cycles = short_cycles(edges.u.numpy(), edges.v.numpy(), potential.num_nodes, length, _LIMIT, chosen)
            misses = cycle_misses(psi, cycles, has_translations=False)[0]
            owner = cycles[:, 0] % max(len(psi), 1)
            found, starts, counts = np.unique(owner, return_index=True, return_counts=True)
            squares[found] = 2 * misses[np.lexsort((misses, owner))[starts + (quantile * (counts - 1)).astype(int)]]
    return cast_like(angle(torch.from_numpy(squares))[edges.owner], working_precision(potential.psi[:0]))
