"""Modules that work on one node's features at a time."""

# ruff: noqa: F401
from ._batch_norm import BatchNorm
from ._dense_maps import DenseMaps
from ._dropout import Dropout
from ._feed_forward import FeedForward
from ._gated_activation import GatedActivation
from ._invariants import Invariants
from ._layer_norm import LayerNorm
from ._linear import Intertwiners, Linear, check_reachable, pack
from ._matrix_product import MatrixProduct
from ._norm_activation import NormActivation
from ._pointwise_activation import PointwiseActivation
from ._tensor_product import TensorProductActivation
