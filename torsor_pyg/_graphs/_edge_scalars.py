"""Scalar features of edges."""

import torch
from torch import Tensor

from .._precision import refuse_complex

RADIAL_FUNCTIONS = 8


def radial_basis(length: Tensor) -> Tensor:
    """Gaussians of ``length / (1 + length)``, from ``[E, 1]`` to ``[E, RADIAL_FUNCTIONS]``. They need no cutoff."""
    centres = torch.arange(RADIAL_FUNCTIONS, dtype=length.dtype, device=length.device) + 0.5
    return (RADIAL_FUNCTIONS * length / (1 + length) - centres).square().neg().exp()


def check_edge_attr(edge_attr: Tensor | None, edge_dim: int | None, count: int) -> Tensor | None:
    """Scalar edge features as ``[E, edge_dim]``, or None for a layer that takes none."""
    refuse_complex("edge_attr", edge_attr)
    if edge_attr is None and not edge_dim:
        return None
    if edge_attr is not None and edge_attr.dim() == 1:
        edge_attr = edge_attr[:, None]
    if edge_attr is None or edge_attr.shape != (count, edge_dim):
        got = None if edge_attr is None else list(edge_attr.shape)
        raise ValueError(
            f"The layer has edge_dim={edge_dim} and there are {count} edges, but edge_attr is {got}. Make them agree."
        )
    return edge_attr
