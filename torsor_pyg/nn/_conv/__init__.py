"""The convolutions."""

# ruff: noqa: F401
from ._attention import TorsorAttention
from ._biequivariant_conv import BiequivariantConv
from ._block import TorsorBlock
from ._convolution import Convolution
from ._relational_conv import RelationalConv
from ._steerable_conv import SteerableConv
from ._torsor_conv import TorsorConv
