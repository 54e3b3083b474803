"""Heat flow and gradients on a surface."""

import math

import torch
from torch import Tensor
from torch_geometric.data import Data

from ..._graphs import Modes, check_batch
from ..._precision import working_precision
from ...ops import full_precision
from ...reps import Rep, RepLike
from ...reps._internal import check_features, turns


class Diffusion(torch.nn.Module):
    r"""Lets each channel spread over the surface for a time of its own, which is learned: :math:`e^{-t \Delta} f`.

    Vectors are transported as they spread. It works in the modes of `SurfaceLaplacian`, so its cost does not depend on
    the time, and detail finer than those modes is lost. Time is measured in the surface's whole area, so the unit of
    length does not matter: in a time t, heat travels about 2√t times the root of that area.

    Args:
        irreps: The type of the input and the output.

    Attributes:
        log_time: The logarithm of each channel's time. Each term's times start spread between 0.001 and 0.1.
    """

    def __init__(self, irreps: RepLike) -> None:
        super().__init__()
        self.irreps = Rep(irreps)
        self._channels = [channels for channels, _ in self.irreps.terms]
        self.log_time = torch.nn.Parameter(torch.empty(sum(self._channels)))
        self.reset_parameters()

    @torch.no_grad()
    def reset_parameters(self) -> None:
        for times in self.log_time.split(self._channels):
            times.copy_(torch.linspace(math.log(1e-3), math.log(1e-1), 2 * len(times) + 1)[1::2])

    def forward(self, x: Tensor, data: Data) -> Tensor:
        """Diffuse ``x``, ``[N, dim]``, on a `Data` or a `Batch` that has been through `SurfaceLaplacian`."""
        precise = working_precision(_checked(self.irreps, x, data))
        modes = Modes(data, precise.dtype, f"SurfaceLaplacian('{self.irreps}')")
        times = self.log_time.to(precise.dtype).exp().split(self._channels)
        out = []
        with full_precision(precise):
            for part, time, (_, block) in zip(self.irreps.split(precise), times, self.irreps.terms, strict=True):
                out.append(modes.pages.collect(modes.diffuse(modes.pages.spread(part.mT), block, time)).mT)
        return self.irreps.join(out).to(x.dtype)

    def extra_repr(self) -> str:
        return f"'{self.irreps}'"


class Gradient(torch.nn.Module):
    """Turns each scalar channel into its gradient along the surface, a tangent vector in each vertex's frame.

    It works in the modes of `PrepareSurface`, so the mesh hardly matters, and detail finer than those modes is lost.
    The result is per unit of ``pos``. It has no weights.

    Args:
        irreps: The type of the input: scalars, with the surface's prefix, as in ``"SO2:4x0"``.

    Attributes:
        irreps_out: As many vectors.

    Example:
        >>> import trimesh
        >>> from torsor_pyg.transforms import PrepareSurface
        >>> ball = trimesh.creation.icosphere(2)
        >>> mesh = PrepareSurface(modes=9)(Data(pos=torch.tensor(ball.vertices), face=torch.tensor(ball.faces).T))
        >>> uphill = Gradient("SO2:1x0")(mesh.pos[:, 2:], mesh)
        >>> round(uphill.norm(dim=1).max().item(), 1)  # The height is steepest at the equator.
        1.0
    """

    def __init__(self, irreps: RepLike) -> None:
        super().__init__()
        self.irreps = Rep(irreps)
        if turns(self.irreps) or self.irreps.group.dim != 2 or not self.irreps.dim:
            raise ValueError(f"Gradient takes scalars on a surface, as in 'SO2:4x0' or 'O2:4x0'. Got '{self.irreps}'.")
        self.irreps_out = Rep(f"{self.irreps.dim}xstandard", group=self.irreps.group)

    def forward(self, x: Tensor, data: Data) -> Tensor:
        """From ``[N, C]`` to ``[N, 2 C]``, on a `Data` or a `Batch` that has been through `PrepareSurface`."""
        precise = working_precision(_checked(self.irreps, x, data))
        modes = Modes(data, precise.dtype, "PrepareSurface()")
        with full_precision(precise):
            amounts = modes.amounts(modes.pages.spread(precise[:, None]), self.irreps.terms[0].block)
            return modes.pages.collect(modes.slopes(amounts)).mT.flatten(1).to(x.dtype)

    def extra_repr(self) -> str:
        return f"'{self.irreps}'"


def _checked(irreps: Rep, x: Tensor, data: Data) -> Tensor:
    check_features(irreps, x)
    check_batch(x, None)
    if isinstance(data, Data) and "modes" in data and x.size(0) != data.modes.size(0):
        raise ValueError(f"x has {x.size(0)} rows, and the graph {data.modes.size(0)} nodes. Give a row for each node.")
    return x
