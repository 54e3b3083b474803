"""What a training step sees of a labelled surface."""

from collections.abc import Sequence
from typing import NamedTuple

import numpy as np
import torch
from scipy.spatial import KDTree
from torch import Tensor
from torch.nn import functional as F
from torch_geometric.data import Data

_ROWS = ("modes", "slopes", "cues", "outline", "world_axes")  # All that the model reads of a node, but for its area.
_SETTINGS = ("group", "modes_irreps")
_SMOOTH_MODES = 16


class _Plan(NamedTuple):
    """One surface's targets, and how its nodes are drawn.

    Attributes:
        node: For each target, its node. A node has one for each class of the elements that meet there.
        y: Each target's class.
        weight: How many of those elements it stands for.
        order: The nodes, with neighbours in space near each other.
        chance: That of drawing each of those.
    """

    node: Tensor
    y: Tensor
    weight: Tensor
    order: Tensor
    chance: Tensor


class Sampler:
    """Draws training surfaces, each once before any comes again.

    The model reads a surface only through integrals, and an even sample of the nodes estimates those. So a step costs
    the same on any mesh.
    """

    def __init__(self, meshes: Sequence[Data], vertices: int, stretch: float, jitter: float) -> None:
        self._meshes = meshes
        self._vertices = vertices
        self._stretch = stretch
        self._jitter = jitter
        self._plans: dict[int, _Plan] = {}

    def draw(self, number: int, seed: int) -> Data:
        """The sample with that number in the run. Its ``y`` labels the nodes ``target_index``, by ``target_weight``."""
        turn, place = divmod(number, len(self._meshes))
        index = int(np.random.default_rng([seed, turn]).permutation(len(self._meshes))[place])
        mesh = self._meshes[index]
        if index not in self._plans:
            self._plans[index] = _plan(mesh, self._vertices)
        plan = self._plans[index]
        sample = _whole(mesh, plan) if mesh.num_nodes <= self._vertices else _part(mesh, plan)
        sample.update({name: mesh[name] for name in _SETTINGS})
        sample.num_nodes = len(sample.area)
        if self._stretch:
            sample.outline = _stretched(sample.outline, self._stretch)
        if self._jitter:
            _shake(sample, self._jitter)
        return sample


def _plan(mesh: Data, vertices: int) -> _Plan:
    classes = int(mesh.y.max()) + 1
    pairs, counts = (mesh.label_index * classes + mesh.y).unique(return_counts=True)
    node = pairs // classes
    weight = counts / counts.sum()
    order = torch.from_numpy(KDTree(mesh.outline[:, :3].numpy()).indices)
    # Half by area, for the integrals, and half by the labels, for the loss.
    need = mesh.area.double() / mesh.area.sum() + node.bincount(weight, mesh.num_nodes)
    return _Plan(node, pairs % classes, weight, order, (vertices / 2 * need[order]).clamp_max(1))


def _whole(mesh: Data, plan: _Plan) -> Data:
    laplacian = {name: mesh.laplacian[name] for name in ("eigenvalues", "diagonal", "piece_index")}
    sample = Data(area=mesh.area, laplacian=laplacian, **{name: mesh[name] for name in _ROWS})
    return sample.update({"target_index": plan.node, "y": plan.y, "target_weight": plan.weight})


def _part(mesh: Data, plan: _Plan) -> Data:
    """Systematic sampling along an order in space, which leaves no clumps or gaps."""
    marks = (plan.chance.cumsum(0) + torch.rand(())).floor()
    is_drawn = marks.diff(prepend=marks.new_zeros(1)) > 0
    nodes = plan.order[is_drawn]
    gain = plan.chance[is_drawn].reciprocal().float()
    place = torch.full((mesh.num_nodes,), -1).index_copy(0, nodes, torch.arange(len(nodes)))

    pieces = mesh.laplacian["piece_index"]
    if pieces.size(1):
        pieces = torch.stack([place[nodes], pieces[1, nodes].unique(return_inverse=True)[1]])
    laplacian = {"eigenvalues": mesh.laplacian["eigenvalues"], "diagonal": gain, "piece_index": pieces}
    sample = Data(area=mesh.area[nodes] * gain, laplacian=laplacian)
    sample.update({name: mesh[name].index_select(0, nodes) for name in _ROWS})
    is_seen = place[plan.node] >= 0
    target = place[plan.node[is_seen]]
    weight = plan.weight[is_seen] * gain[target]
    return sample.update({"target_index": target, "y": plan.y[is_seen], "target_weight": weight})


def _stretched(outline: Tensor, amount: float) -> Tensor:
    """Positions and normals under a random stretch. The modes stay, since finding them again would take too long."""
    noise = torch.randn(3, 3)
    logarithm = 0.4 * amount * (noise + noise.T)
    pos, normal = outline.chunk(2, 1)
    return torch.cat([pos @ logarithm.matrix_exp(), F.normalize(normal @ (-logarithm).matrix_exp())], 1)


def _shake(sample: Data, amount: float) -> None:
    """Stand in for what other proportions would do to heat flow: change the cues smoothly, and the pace of time."""
    modes = sample.modes[:, :_SMOOTH_MODES]
    drift = modes @ (torch.randn(modes.size(1), sample.cues.size(1)) * (sample.area.sum() / _SMOOTH_MODES).sqrt())
    sample.cues = sample.cues * (amount * torch.randn(sample.cues.size(1))).exp() + amount * drift.clamp(-4, 4)
    sample.laplacian["eigenvalues"] = sample.laplacian["eigenvalues"] * (amount * torch.randn(())).exp()
