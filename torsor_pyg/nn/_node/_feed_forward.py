"""The part of a block that works on each node alone."""

import torch
from torch import Tensor

from ...ops import unpack
from ...reps import Rep
from ...reps._internal import from_terms
from ._linear import Linear, pack
from ._typed import NodeModule


class FeedForward(NodeModule):
    """An MLP reads the scalars and inner products of the other channels. It gives new scalars, and gates for those."""

    def __init__(self, rep: Rep) -> None:
        super().__init__(rep)
        self._channels = [channels for channels, _ in rep.terms]
        self._is_scalar = [block.trivial for _, block in rep.terms]
        turning = [term for term in rep.terms if not term.block.trivial]
        self.factors = self.mix = None
        if turning:
            self.factors = Linear(from_terms(rep, turning), from_terms(rep, turning))
            self.mix = Linear(from_terms(rep, turning), from_terms(rep, turning))
        width = sum(self._channels)
        self.first = torch.nn.Linear(width, 2 * width)
        self.second = torch.nn.Linear(2 * width, width)

    def _forward(self, parts: list[Tensor]) -> Tensor:
        x = self.irreps_in.join(parts)
        if self.factors is None or self.mix is None:
            return self._mlp(x)
        # Packed, the sums over components and the gates run along the channels, which is several times faster.
        packed = pack(self.irreps_in, x)
        turning = [part for part, is_scalar in zip(packed, self._is_scalar, strict=True) if not is_scalar]
        factors = self.factors.maps.apply(self.factors.weight, turning)
        products = [(part * factor).sum(1) for part, factor in zip(turning, factors, strict=True)]
        invariants = self._merge([part[:, 0] for part in packed], products)

        results = [result[:, None] for result in self._mlp(torch.cat(invariants, 1)).split(self._channels, 1)]
        gates = [result for result, is_scalar in zip(results, self._is_scalar, strict=True) if not is_scalar]
        gated = [factor * gate for factor, gate in zip(factors, gates, strict=True)]
        return unpack(self._merge(results, self.mix.maps.apply(self.mix.weight, gated)))

    def _merge(self, by_term: list[Tensor], turning: list[Tensor]) -> list[Tensor]:
        """The scalar terms of the first list, and between them the entries of the second."""
        others = iter(turning)
        return [part if is_scalar else next(others) for part, is_scalar in zip(by_term, self._is_scalar, strict=True)]

    def _mlp(self, x: Tensor) -> Tensor:
        return self.second(torch.nn.functional.silu(self.first(x.to(self.first.weight.dtype)))).to(x.dtype)
