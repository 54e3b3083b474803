"""Whole networks. `HeatNet` takes surfaces, `TorsorUNet` any coarsened graph, and the others graphs of views."""

from .._multiview import Encoding, Prediction
from ._base import Model
from ._cell_model import CellModel as CellModel
from ._declaration import (
    built_in_models as built_in_models,
    find_model as find_model,
    model_arguments as model_arguments,
    model_identity as model_identity,
    model_options as model_options,
)
from ._edge_judge import EdgeJudge
from ._emvn import EMVN
from ._heat_net import HeatNet
from ._mvcnn import MVCNN
from ._pretrained import PretrainedEncoder, encoder_arguments as encoder_arguments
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
