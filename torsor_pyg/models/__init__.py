"""Whole networks for multi-view recognition and retrieval. Each takes a view graph, or a batch of them."""

from ._head import Prediction
from ._mvcnn import MVCNN
from ._torsor_cnn import TorsorCNN

__all__ = ["MVCNN", "Prediction", "TorsorCNN"]
