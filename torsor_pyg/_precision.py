"""Geometry is computed in float32 at least: half precision loses a rotation, and linear algebra refuses it."""

import torch
from torch import Tensor


def working_dtype(x: Tensor) -> torch.dtype:
    return torch.promote_types(x.dtype, torch.float32)


def working_precision(x: Tensor) -> Tensor:
    return x.to(working_dtype(x))
