"""Thin parts, whose thickness can double while no point moves by the tolerance."""

import numpy as np

from ._motions import Motions
from ._surface import Surface, lengths

_STRICTNESS = 16  # A thickness may change by this many tolerances, as a share of itself: by 8%, at the default.
_NOISE = 0.25  # In tolerances, the largest uneven change of a thickness that is taken for noise.
_EVENNESS = 10  # A change is even if it is this many times its noise.
_ROUNDING = 1e-5
_SHARE = 0.2  # Of the surface. A change in less of it is a detail, which the tolerance alone judges.
_POINTS = 256


def thinning(own: Surface, other: Surface, motion: Motions) -> tuple[float, np.ndarray]:
    """The least tolerance at which the other's walls pass as no thinner than its own, and where they are thinnest.

    A wall is measured along the normal, so it may be curved, as in a tube or a bent wire, and may face either way. Its
    two sides go to their nearest points on the other surface, and come closer by as much as that wall is thinner.
    """
    # In a thicker wall, the tolerance on its two sides is the stricter rule.
    across = own.across(_POINTS, _ROUNDING, 2 / _STRICTNESS)
    is_wall = np.isfinite(across[:, 0])
    rank = int(_SHARE * _POINTS)
    if is_wall.sum() <= rank:
        return 0.0, own.samples[:0]
    near = own.samples[:_POINTS][is_wall]
    far = near + across[is_wall]
    sides = motion.move(np.concatenate([near, far])).reshape(2, -1, 3)
    offsets = other.offsets(sides)
    thickness = lengths(sides[1] - sides[0])
    loss = ((offsets[0] - offsets[1]) * (sides[1] - sides[0])).sum(1) / thickness

    needed = loss / (_STRICTNESS * thickness)
    if (enough := np.sort(needed)[-rank]) <= 0:
        return 0.0, own.samples[:0]
    typical = needed >= enough / 2
    # Noise makes the loss vary. Where it is larger than the wall, it puts the other surface outside the wall instead.
    variation = np.abs(loss - np.median(loss[typical]))
    outside = lengths(offsets).sum(0) - loss
    is_even = loss > max(_EVENNESS * np.quantile((variation + outside)[typical], 0.85), _ROUNDING)
    needed = np.where(is_even, needed, np.minimum(needed, loss / _NOISE))
    worst = needed.argsort()[-rank:]
    return float(needed[worst[0]]), np.stack([near[worst[rank // 2]], far[worst[rank // 2]]])
