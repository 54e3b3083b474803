"""The functions of a cell's geometry that lift its features to irreps."""

from collections.abc import Sequence

import torch
from e3nn import o3
from torch import Tensor, nn

_POSITION, _NORMAL, _SHELL = range(3)


class Harmonics(nn.Module):
    """Spherical harmonics of the cells' positions and normals, by ascending degree.

    Those of ``shell_degrees`` are of the position again, with a second radial profile that tells inner from outer.

    Attributes:
        counts: For each degree that occurs, how many of the three kinds have it.
    """

    def __init__(
        self, position_degrees: Sequence[int], normal_degrees: Sequence[int], shell_degrees: Sequence[int] = ()
    ) -> None:
        super().__init__()
        kinds = {_POSITION: position_degrees, _NORMAL: normal_degrees, _SHELL: shell_degrees}
        self.sets = sorted((degree, kind) for kind, degrees in kinds.items() for degree in degrees)
        self.counts = {degree: sum(d == degree for d, _ in self.sets) for degree, _ in self.sets}
        self.widths = [count * (2 * degree + 1) for degree, count in self.counts.items()]
        degrees = list(range(self.sets[-1][0] + 1))
        self.evaluate = o3.SphericalHarmonics(degrees, normalize=True, normalization="component")

    def forward(self, position: Tensor, normal: Tensor) -> Tensor:
        of_position, of_normal = self.evaluate(torch.stack([position, normal]))
        # Fading towards the centre, where direction means nothing, keeps the harmonics continuous.
        radius = 1.6 * position.norm(dim=1, keepdim=True)
        values = {
            _POSITION: of_position * radius,
            _NORMAL: of_normal,
            _SHELL: of_position * (3 * radius * (radius - 1)),
        }
        parts = [
            (of_position if (degree, kind) == (0, _POSITION) else values[kind])[:, degree**2 : (degree + 1) ** 2]
            for degree, kind in self.sets
        ]
        return torch.cat(parts, 1)
