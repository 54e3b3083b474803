"""Decompositions of more matrices than a GPU takes at once."""

from collections.abc import Callable
from typing import Any

import torch
from torch import Tensor

# cuSOLVER's batched `eigh` has refused 40,000 matrices, and taken this many. Its limits are not documented.
_MOST = 16_000


def in_batches(decompose: Callable[..., Any], matrices: Tensor, **options: Any) -> Any:
    """``decompose(matrices, **options)``, for one like `eigh`, `svd` or `pinv` that gives a tensor or a tuple."""
    batch = matrices.shape[:-2]
    if not matrices.is_cuda or batch.numel() <= _MOST:
        return decompose(matrices, **options)
    results = [decompose(part, **options) for part in matrices.flatten(0, -3).split(_MOST)]
    if isinstance(results[0], Tensor):
        return torch.cat(results).unflatten(0, batch)
    return tuple(torch.cat(parts).unflatten(0, batch) for parts in zip(*results, strict=True))
