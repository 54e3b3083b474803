"""Whole networks. `HeatNet` takes surfaces, `TorsorUNet` any coarsened graph, and the others graphs of views."""

from .._multiview import Encoding, Prediction
from ._base import Model
from ._edge_judge import EdgeJudge
from ._emvn import EMVN
from ._heat_net import HeatNet
from ._mvcnn import MVCNN
from ._pretrained import PretrainedEncoder
from ._torsor_cnn import TorsorCNN
from ._unet import TorsorUNet

__all__ = [
    "EMVN",
    "MVCNN",
    "EdgeJudge",
    "Encoding",
    "HeatNet",
    "Model",
    "Prediction",
    "PretrainedEncoder",
    "TorsorCNN",
    "TorsorUNet",
]
