"""Layers, pooling and losses. Features are flat ``[N, dim]`` tensors, and each module owns their type."""

from ._conv import BiequivariantConv, RelationalConv, SteerableConv, TorsorAttention, TorsorBlock, TorsorConv
from ._edges import (
    AlignedPool,
    CoarsePool,
    CoarseUnpool,
    CompleteGraphs as CompleteGraphs,
    CycleConv,
    Diffusion,
    FrustrationLoss,
    Gradient,
    Holonomy,
    LearnedPotential,
    PreparedGraph,
)
from ._node import (
    BatchNorm,
    Dropout,
    GatedActivation,
    Invariants,
    LayerNorm,
    Linear,
    MatrixProduct,
    NormActivation,
    PointwiseActivation,
    TensorProductActivation,
)
from ._views import AlignedTripletLoss, FrustrationRegularizer, RotationDensity, RotationDensityLoss, ViewEncoder
from ._weights import weight_matrices as weight_matrices

__all__ = [
    "AlignedPool",
    "AlignedTripletLoss",
    "BatchNorm",
    "BiequivariantConv",
    "CoarsePool",
    "CoarseUnpool",
    "CycleConv",
    "Diffusion",
    "Dropout",
    "FrustrationLoss",
    "FrustrationRegularizer",
    "GatedActivation",
    "Gradient",
    "Holonomy",
    "Invariants",
    "LayerNorm",
    "LearnedPotential",
    "Linear",
    "MatrixProduct",
    "NormActivation",
    "PointwiseActivation",
    "PreparedGraph",
    "RelationalConv",
    "RotationDensity",
    "RotationDensityLoss",
    "SteerableConv",
    "TensorProductActivation",
    "TorsorAttention",
    "TorsorBlock",
    "TorsorConv",
    "ViewEncoder",
]
