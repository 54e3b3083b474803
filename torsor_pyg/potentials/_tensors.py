"""Bringing the tensors that users pass into the form that the algorithms expect."""

import torch
from torch import Tensor

# Edges handled at once, so that temporaries stay in the cache.
CHUNK = 65_536


def plain_index(edge_index: Tensor) -> Tensor:
    """An ordinary int64 tensor. An `EdgeIndex` would carry its claims about order into every result."""
    return (edge_index.as_tensor() if hasattr(edge_index, "as_tensor") else edge_index).long()


def working_precision(psi: Tensor) -> Tensor:
    """Matrices in a dtype that linear algebra supports."""
    return psi.to(torch.promote_types(psi.dtype, torch.float32))
