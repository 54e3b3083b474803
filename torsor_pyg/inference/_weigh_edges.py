"""A trained model's weights for the edges of a pose graph."""

import copy
import os
import warnings

from torch_geometric.data import Data

from .._tasks import Synchronizing, is_rich_in_triangles, scores_of
from ._checkpoint import Checkpoint


def weigh_edges(run: str | os.PathLike[str], data: Data) -> Data:
    """What ``torsor sync FILE --model RUN`` does to a graph from `read_g2o`, before it is solved."""
    model = Checkpoint.load(run).model
    Synchronizing.require(model)
    if not is_rich_in_triangles(data):
        warnings.warn(
            "Most edges of this graph lie on no triangle, which is all that the model reads. It is solved without the "
            "model.",
            stacklevel=2,
        )
        return data
    if model.options["edge_dim"]:
        if "edge_weight" not in data:
            raise ValueError(f"The model of {run} reads the information matrices as scores. Leave out --no-weights.")
        data = copy.copy(data)
        data.edge_score = scores_of(data)
    return model.weigh(data)
