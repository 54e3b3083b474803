"""The aligned triplet loss."""

import math
from typing import Literal

import torch
from torch import Tensor
from torch.nn import functional as F

from ..._graphs import Check, check_batch
from ..._options import choose
from ..._precision import working_precision
from ...ops import full_precision, require
from ...reps import Rep, RepLike
from ...reps._internal import check_features
from .._edges import FrustrationLoss
from .._node import Invariants

Positives = Literal["object", "class"]


class AlignedTripletLoss(torch.nn.Module):
    r"""Appendix C's triplet loss on unit view features, with each view's hardest positive and negative in the batch.

    .. math::
        \operatorname{mean}_a \max(0, \max_p d(a, p)^2 - \min_n d(a, n)^2 + \alpha)

    Views that an edge joins are compared after transport: :math:`d = \lVert f_a - \rho(\psi_{ap}) f_p \rVert`. Two
    objects share no potential, so their views are compared by `Invariants`. That is the least distance that turning
    each channel could leave, so no choice of the paper's :math:`\psi_{an}` gives a nearer negative. Views that lack a
    positive or a negative are left out, and the loss is 0 if all do.

    Args:
        irreps: The type of the features.
        margin: α. Squared distances lie between 0 and 4.
        positives: ``"object"`` takes an anchor's neighbours; ``"class"`` also takes the other objects of its class.
        check: When the values of ``edge_psi`` are checked: on the ``"first"`` call, ``"always"`` or ``"never"``.
    """

    def __init__(
        self, irreps: RepLike, *, margin: float = 0.2, positives: Positives = "object", check: Check = "first"
    ) -> None:
        super().__init__()
        choose("positives", positives, Positives)
        if not 0 <= margin < math.inf:
            raise ValueError(f"margin must be 0 or more, got {margin}.")
        self.irreps, self.margin, self.positives = Rep(irreps), margin, positives
        self.residuals, self.invariants = FrustrationLoss(irreps, reduction="none", check=check), Invariants(irreps)

    def forward(
        self, x: Tensor, edge_index: Tensor, edge_psi: Tensor, batch: Tensor, y: Tensor | None = None
    ) -> Tensor:
        """Mine the triplets, and average their losses.

        Args:
            x: Features, shape ``[N, dim]``. Each row is scaled to length 1.
            edge_index: Edges ``(u, v)``, shape ``[2, E]``.
            edge_psi: ψ_uv, shape ``[E, d, d]``.
            batch: Each view's object, shape ``[N]``.
            y: Each object's class, shape ``[B]``. Negatives are of other classes or, without it, any other object.
        """
        check_features(self.irreps, x)
        if batch is None or (y is None and self.positives == "class"):
            raise ValueError("Triplets need batch, of several objects, and for positives='class' also their classes y.")
        check_batch(x, batch)
        if y is not None:
            advice = "y must hold one class for each object of the batch"
            if y.dim() != 1:
                raise ValueError(f"{advice}, got shape {list(y.shape)}.")
            if len(batch):
                require(batch.max() + 1 == y.size(0), f"{advice}. Pass data.y and data.batch.")
        if not len(x):
            return x.sum()
        with full_precision(x):
            unit, label = F.normalize(working_precision(x)), batch if y is None else y[batch]
            residuals = self.residuals(unit, edge_index, edge_psi, batch=batch)
            # -1 is left where there is no positive, as at a view with nothing but a loop.
            residuals = residuals.masked_fill(edge_index[0] == edge_index[1], -1)
            ends = edge_index.flatten().long()
            positive = unit.new_full((x.size(0),), -1).scatter_reduce(0, ends, residuals.repeat(2), "amax")
            lengths = self.invariants(unit)
            sizes = lengths.square().sum(1)
            apart, same = (sizes[:, None] + sizes - 2 * lengths @ lengths.T).clamp_min(0), label[:, None] == label
            if self.positives == "class":
                positive = positive.maximum(apart.masked_fill(~same | (batch[:, None] == batch), -1).amax(1))
            anchors = (positive >= 0) & ~same.all(1)
            losses = (positive - apart.masked_fill(same, 8).amin(1) + self.margin).relu()
            return ((losses * anchors).sum() / anchors.sum().clamp_min(1)).to(x.dtype)

    def extra_repr(self) -> str:
        return f"'{self.irreps}', margin={self.margin}, positives={self.positives!r}"
