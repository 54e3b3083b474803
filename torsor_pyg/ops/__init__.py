"""The transport kernels and their back ends. Internal: nothing here is part of the public API."""

# ruff: noqa: F401
from ._action import Action, Kind, act
from ._backend import can_fuse, describe_cpu, prefers_packed
from ._constant import Constant
from ._couple import clebsch_gordan, couple, wigner_table
from ._distance import distance
from ._edges import Edges, check_indices
from ._fan import transport_fan
from ._layer import Layer, LayerGraph, Path, convolve, runs_layers, sort_for_layer
from ._layout import pack, unpack
from ._nearest import nearest
from ._require import require
from ._runtime import can_read, empty, full_precision, is_free_to_read, serves_any_size
from ._sums import add_up, softmax, take
from ._transport import edge_sum, transport, transport_packed
