"""What the U-Net reads from ``pos`` and ``basis``. It is the same in any world axes and any unit of length."""

from typing import NamedTuple

import torch
from torch import Tensor
from torch.nn import functional as F
from torch_geometric.data import Data

from .._graphs import RADIAL_FUNCTIONS, radial_basis
from .._precision import working_precision
from ..groups import Group
from ..groups._internal import generating_set, orientation
from ..ops import add_up, take
from ..reps import Rep
from ..reps._internal import vector_type


class Geometry(NamedTuple):
    """For each edge, a constant and the direction to its source in its target's frame; and its invariants."""

    edge_dir: Tensor
    edge_attr: Tensor


class EdgeGeometry:
    """Measures the edges of graphs whose frames have the axes that ``group`` turns.

    Attributes:
        irreps: The type of ``edge_dir``.
        width: That of ``edge_attr``.
    """

    def __init__(self, group: Group) -> None:
        vector = vector_type(group)
        self.irreps = Rep("1xtrivial", group=group) + vector
        self._axes = vector.dim
        self._columns = group.dim
        self._reflects = bool((orientation(generating_set(group)) < 0).any())
        self.width = RADIAL_FUNCTIONS + (4 if self._axes == 2 else 0)

    def check(self, data: Data, count: int) -> None:
        if "pos" not in data or "basis" not in data:
            raise ValueError(
                "TorsorUNet reads the edges' directions from pos and basis. Apply TangentFrames to a surface, or pass "
                "geometry=False for a graph without them."
            )
        pos, basis = data.pos, data.basis
        space = pos.size(-1)
        spaces = (2, 3) if self._axes == 2 else (self._axes,)
        shapes = [(count, space, self._columns), (count, space + 1, space + 1)][: 1 + (space == self._axes)]
        if pos.shape != (count, space) or space not in spaces or basis.shape not in shapes:
            raise ValueError(
                f"These types need pos [{count}, D] and basis [{count}, D, {self._axes}], or rigid poses, with D = "
                f"{' or '.join(map(str, spaces))}. Got {list(pos.shape)} and {list(basis.shape)}."
            )

    def __call__(self, graph: Data, batch: Tensor, batch_size: int) -> Geometry:
        source, target = graph.edge_index.long()
        pos = working_precision(graph.pos)
        axes = graph.basis[:, : pos.size(1), : self._axes].to(pos.dtype)
        offset = take(pos, source) - take(pos, target)
        square = offset.square().sum(1)
        divisor = square.masked_fill(square == 0, 1).sqrt()
        length = divisor.masked_fill(square == 0, 0)
        along = offset / divisor[:, None]
        # In a tangent plane this is not made a unit again, which would turn wildly on an edge along the normal.
        direction = (take(axes, target) * along[:, :, None]).sum(1)

        owner = batch.index_select(0, target)
        total = add_up(length, owner, batch_size)
        count = add_up(torch.ones_like(length), owner, batch_size)
        scalars = [radial_basis((length * take(count / total.masked_fill(total == 0, 1), owner))[:, None])]
        if self._axes == 2:
            scalars.append(self._bending(axes, along, source, target))
        return Geometry(F.pad(direction, (1, 0), value=1.0), torch.cat(scalars, 1))

    def _bending(self, axes: Tensor, along: Tensor, source: Tensor, target: Tensor) -> Tensor:
        """With the length, these are all the invariants of two points with normals."""
        if axes.size(1) == 2:
            return along.new_zeros(along.size(0), 4)
        normal = torch.linalg.cross(axes[:, :, 0], axes[:, :, 1])
        here, there = take(normal, target), take(normal, source)
        products = [here * along, there * along, here * there, torch.linalg.cross(here, there) * along]
        bending = 2 * torch.stack(products, 1).sum(2)
        return bending.abs() if self._reflects else bending  # A reflected frame has the opposite normal.
