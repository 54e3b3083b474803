"""From images to typed features."""

import torch
from torch import Tensor

from ..._graphs import Check, Checker, check_frames
from ..._multiview import CellEncoder, Harmonics
from ..._options import check_count
from ...reps import Rep, RepLike
from ...reps._internal import Wigner

_MAX_DEGREE = 11  # The highest of e3nn's harmonics.


class ViewEncoder(torch.nn.Module):
    """Encodes each view's image as typed features in that view's gauge.

    A small CNN gives each cell of the image some coefficients. These weight the spherical harmonics of the cell's
    direction from the object's centre, and of its normal. The sum is in sensor axes, and ``sensor_frame`` then turns
    it into the node's gauge: an image does not change with the gauge, so this step makes the encoder equivariant.

    Args:
        irreps: The type of the output, a type of O(3) or SO(3).
        in_channels: The images' number of channels. Their background must be zero.
        depth: Whether the first channel is depth as `render_views` stores it. If not, cells are placed on a plane.
        encoder: A module from images to a feature map, in place of the small CNN.
        quarter_turns: Average the map over quarter turns of the image, so that rolling a camera is a change of gauge.
        check: When the values of ``sensor_frame`` are checked: on the ``"first"`` call, ``"always"`` or ``"never"``.
    """

    def __init__(
        self,
        irreps: RepLike,
        *,
        in_channels: int = 1,
        depth: bool = True,
        encoder: torch.nn.Module | None = None,
        quarter_turns: bool = False,
        check: Check = "first",
    ) -> None:
        super().__init__()
        check_count("in_channels", in_channels)
        self.irreps = Rep(irreps)
        self._degrees = [block.degree for _, block in self.irreps.terms if isinstance(block, Wigner)]
        if not self._degrees or max(self._degrees) > _MAX_DEGREE:
            raise ValueError(
                f"Cameras turn in 3D, so irreps must be a type like '16x0e+8x1o', of degree {_MAX_DEGREE} at most, "
                f"got '{irreps}'."
            )
        self._checker = Checker(check)
        degrees = sorted(set(self._degrees))
        self.cells = CellEncoder(in_channels, 64, depth=depth, backbone=encoder, quarter_turns=quarter_turns)
        self.harmonics = Harmonics(degrees, [degree for degree in degrees if degree])
        terms = zip(self.irreps.terms, self._degrees, strict=True)
        self._widths = [channels * self.harmonics.counts[degree] for (channels, _), degree in terms]
        self.coefficients = torch.nn.Linear(64, sum(self._widths))

    def reset_parameters(self) -> None:
        """Draw the weights afresh, but for those of an ``encoder`` that was given."""
        kept = {self} if self.cells.built_in else {self, *self.cells.backbone.modules()}
        for module in self.modules():
            if module not in kept and hasattr(module, "reset_parameters"):
                module.reset_parameters()  # type: ignore[operator]

    def forward(self, image: Tensor, sensor_frame: Tensor) -> Tensor:
        """Encode ``image``, ``[N, C, H, W]``, and turn the result by ``sensor_frame``, ``[N, 3, 3]``."""
        with self._checker.checking(image) as due:
            check_frames(sensor_frame, self.irreps.group, "sensor_frame", len(image), values=due)
        cells = self.cells(image)
        harmonics = cells.spread(self.harmonics(cells.position, cells.normal) * cells.share)
        by_degree = dict(zip(self.harmonics.counts, harmonics.split(self.harmonics.widths, -1), strict=True))
        coefficients = cells.spread(self.coefficients(cells.features)).split(self._widths, -1)
        parts = []
        for values, degree in zip(coefficients, self._degrees, strict=True):
            count = self.harmonics.counts[degree]
            rows = values.unflatten(-1, (count, -1)).flatten(1, 2)
            parts.append(rows.mT @ by_degree[degree].unflatten(-1, (count, -1)).flatten(1, 2))
        return self.irreps.act(sensor_frame, self.irreps.join(parts).to(image.dtype))

    def extra_repr(self) -> str:
        return repr(str(self.irreps))
