"""What bodies and RNA share."""

import torch
from torch import Tensor
from torch_geometric.data import Data

from benchmarks.surfaces.unet.problem import Problem
from torsor_pyg.groups import get_group
from torsor_pyg.transforms import TangentFrames


class Surfaces(Problem):
    """The input is the shape alone. Every arm reads all the invariants of an edge between two points with normals."""

    group = "SO2"

    def distortion(self, noise: float) -> Tensor:
        """A random rotation, with a stretch along random axes."""
        turn, back = get_group("SO3").sample(2)
        return turn * (noise * torch.randn(3)).exp() @ back

    def with_frames(self, data: Data) -> Data:
        data = TangentFrames("SO2", k=self.recipe.neighbors)(data)
        inputs = [torch.ones(data.num_nodes)]
        if self.recipe.radial:
            offset = data.pos - data.pos.mean(0)
            offset = offset / offset.norm(dim=1).mean()
            inputs += [2 * (offset.norm(dim=1) - 1), (offset * data.normal).sum(1)]
        data.x = torch.stack(inputs, 1)
        data.x_irreps = f"SO2:{len(inputs)}x0"
        return data
