"""Layers, pooling and losses. Features are flat ``[N, dim]`` tensors, and each module owns their type."""

from ._aligned_pool import AlignedPool
from ._attention import TorsorAttention
from ._batch_norm import BatchNorm
from ._biequivariant_conv import BiequivariantConv
from ._dropout import Dropout
from ._frustration import FrustrationLoss
from ._gated_activation import GatedActivation
from ._invariants import Invariants
from ._learned_potential import LearnedPotential
from ._linear import Linear
from ._norm_activation import NormActivation
from ._pointwise_activation import PointwiseActivation
from ._prepared_graph import PreparedGraph
from ._regularizer import FrustrationRegularizer
from ._steerable_conv import SteerableConv
from ._tensor_product import TensorProductActivation
from ._torsor_conv import TorsorConv
from ._triplet import AlignedTripletLoss
from ._view_encoder import ViewEncoder

__all__ = [
    "AlignedPool",
    "AlignedTripletLoss",
    "BatchNorm",
    "BiequivariantConv",
    "Dropout",
    "FrustrationLoss",
    "FrustrationRegularizer",
    "GatedActivation",
    "Invariants",
    "LearnedPotential",
    "Linear",
    "NormActivation",
    "PointwiseActivation",
    "PreparedGraph",
    "SteerableConv",
    "TensorProductActivation",
    "TorsorAttention",
    "TorsorConv",
    "ViewEncoder",
]
