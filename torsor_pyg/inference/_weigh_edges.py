"""A trained model's weights for the edges of a pose graph."""

import copy
import os
import warnings

from torch_geometric.data import Data

from .._tasks import Synchronizing, is_rich_in_triangles, scores_of
from ..sync import synchronize
from ._checkpoint import Checkpoint


def weigh_edges(run: str | os.PathLike[str], data: Data) -> Data:
    """What ``torsor sync FILE --model RUN`` does to a graph from `read_g2o`, before it is solved."""
    model = Checkpoint.load(run).model
    Synchronizing.require(model)
    if reason := _reason_to_abstain(data):
        warnings.warn(f"{reason} It is solved without the model.", stacklevel=2)
        return data
    if model.options["edge_dim"]:
        if "edge_weight" not in data:
            raise ValueError(f"The model of {run} reads the information matrices as scores. Leave out --no-weights.")
        data = copy.copy(data)
        data.edge_score = scores_of(data)
    return model.weigh(data)


def _reason_to_abstain(data: Data) -> str | None:
    if not is_rich_in_triangles(data):
        return "Most edges of this graph lie on no triangle, which is all that the model reads."
    # The solver judges closures against the odometry, so there the model's steep weights could only bend the map.
    trusted = synchronize(data, robust=True, certify=False).trusted
    if trusted is not None and trusted.any():
        return "This graph is a trajectory with few triangles, whose odometry judges its edges better than they do."
    return None
