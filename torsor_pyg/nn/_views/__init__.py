"""Encoders and losses for the views of an object."""

# ruff: noqa: F401
from ._density import RotationDensity, RotationDensityLoss
from ._regularizer import FrustrationRegularizer
from ._triplet import AlignedTripletLoss
from ._view_encoder import ViewEncoder
