"""The graph whose nodes are the views of one object."""

import functools

import numpy as np
import torch
from scipy.sparse.csgraph import minimum_spanning_tree
from torch import Tensor
from torch_geometric.data import Data

from .._options import check_count
from .._precision import matmul
from ._rigs import check_cameras


def view_graph(
    rotations: Tensor, image: Tensor | None = None, *, neighbors: int | None = None, posed: Tensor | None = None
) -> Data:
    """The view graph of some cameras, with ψ_uv = R_u R_vᵀ. The absolute poses are not kept.

    Args:
        rotations: World-to-camera rotations, shape ``[V, 3, 3]``.
        image: The cameras' pictures, shape ``[V, C, H, W]``.
        neighbors: Join each view to that many nearest, by viewing direction, and add the shortest edges that connect
            the graph. The default joins all pairs. Edges are stored in both directions.
        posed: Which cameras' rotations are known, as booleans ``[V]``. The others are not read, and get no edges.

    Returns:
        ``edge_index``, ``edge_psi``, ``sensor_frame`` (identities), ``num_nodes``, ``image`` and ``posed``.

    Example:
        >>> from torsor_pyg.render import camera_rig
        >>> data = view_graph(camera_rig("ring", 6), torch.rand(6, 1, 32, 32), neighbors=2)
        >>> data.edge_psi.shape  # Each view is joined to the next and to the last.
        torch.Size([12, 3, 3])
    """
    if posed is not None:
        if not isinstance(posed, Tensor) or posed.dtype != torch.bool or posed.shape != rotations.shape[:1]:
            raise ValueError(f"posed must be a tensor of {len(rotations)} booleans, one for each camera.")
        rotations = rotations.where(posed[:, None, None], torch.eye(3).to(rotations))
    check_cameras(rotations)
    check_neighbors(neighbors)
    if image is not None and (image.dim() != 4 or len(image) != len(rotations)):
        raise ValueError(f"image must be [{len(rotations)}, C, H, W], one picture per camera, got {list(image.shape)}.")
    return assemble(rotations, image, neighbors, posed)


def check_neighbors(neighbors: int | None) -> None:
    if neighbors is not None:
        check_count("neighbors", neighbors)


def assemble(rotations: Tensor, image: Tensor | None, neighbors: int | None, posed: Tensor | None = None) -> Data:
    """`view_graph` for arguments that are known to be valid."""
    count = len(rotations)
    known = np.arange(count) if posed is None else np.flatnonzero(posed.cpu().numpy())
    if neighbors is None or len(known) < 2:
        edges = _complete(len(known))
    else:
        edges = _nearest(rotations[:, 2].detach().cpu().double().numpy()[known], neighbors)
    edge_index = torch.tensor(known[edges], device=rotations.device)
    return Data(
        image=image,
        sensor_frame=torch.eye(3, dtype=rotations.dtype, device=rotations.device).repeat(count, 1, 1),
        edge_index=edge_index,
        edge_psi=matmul(rotations.index_select(0, edge_index[0]), rotations.index_select(0, edge_index[1]).mT),
        num_nodes=count,
        posed=posed,
    )


@functools.cache
def _complete(count: int) -> np.ndarray:
    return np.stack(np.nonzero(~np.eye(count, dtype=bool)))


def _nearest(directions: np.ndarray, neighbors: int) -> np.ndarray:
    # Ranks settle the ties of a regular rig by index and not by rounding, and none is 0, which would mean no edge.
    count = len(directions)
    distance = (-directions @ directions.T).round(4) + np.diag(np.full(count, np.inf))
    rank = distance.ravel().argsort(kind="stable").argsort().reshape(count, count) + 1
    joined = (rank.argsort(1).argsort(1) < neighbors) | (minimum_spanning_tree(rank).toarray() > 0)
    return np.stack(np.nonzero((joined | joined.T) & ~np.eye(count, dtype=bool)))
