"""From typed features to numbers that no gauge can change."""

import numpy as np
import torch
from torch import Tensor

from ...ops import Constant
from ...reps import RepLike
from ...reps._internal import Block, equivariant_maps, require_lengths
from ._typed import NodeModule, norm


class Invariants(NodeModule):
    """Keeps the scalars, and takes the length of every other channel.

    Args:
        irreps: The type of the input.
        products: In place of lengths, give the invariant products of all pairs of channels within a term, which also
            hold the angles between them. Their number grows with the square of the channels.

    Attributes:
        out_channels: The width of the output, which any ordinary layer may follow.

    Shapes:
        ``[..., dim]`` to ``[..., out_channels]``.

    Example:
        >>> Invariants("1x0e+1x1o")(torch.tensor([[-2.0, 0, 3, 4]]))
        tensor([[-2.,  5.]])
    """

    def __init__(self, irreps: RepLike, *, products: bool = False) -> None:
        super().__init__(irreps)
        require_lengths(self.irreps_in, "Invariants")
        terms = self.irreps_in.terms
        self._forms = [_forms(n, block) if products and not block.trivial else None for n, block in terms]
        widths = zip(terms, self._forms, strict=True)
        self.out_channels = sum(channels if forms is None else len(forms[1]) for (channels, _), forms in widths)

    def _forward(self, parts: list[Tensor]) -> Tensor:
        out = []
        for part, (_, block), forms in zip(parts, self.irreps_in.terms, self._forms, strict=True):
            if forms is None:
                out.append(part[..., 0] if block.trivial else norm(part))
            else:
                rows = part.unsqueeze(-3)
                products = (rows @ forms[0].like(part) @ rows.mT).flatten(-3)
                out.append(products.index_select(-1, forms[1].like(part)))
        return torch.cat(out, -1)


def _forms(channels: int, block: Block) -> tuple[Constant, Constant]:
    """The invariant bilinear forms, and which of their values on pairs of channels are neither repeats nor zero."""
    maps = equivariant_maps((block,), block)
    distinct = np.stack([np.triu(np.ones((channels, channels)), int(np.allclose(form, -form.T))) for form in maps])
    return Constant(maps), Constant(np.flatnonzero(distinct))
