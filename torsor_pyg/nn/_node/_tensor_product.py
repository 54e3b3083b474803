"""The quadratic nonlinearity, by which one kind of feature becomes another."""

from itertools import product

import torch
from torch import Tensor

from ..._options import check_count
from ...ops import Constant
from ...reps import Rep, RepLike
from ...reps._internal import equivariant_maps, from_terms
from ._linear import Intertwiners, Linear
from ._typed import NodeModule


class TensorProductActivation(NodeModule):
    """``L(x, Ax ⊗ Bx)``: every equivariant product of two learned mixtures of the input, beside the input itself.

    Two vectors, for example, give a scalar, a pseudovector and a tensor of degree 2. No linear layer can do that.

    Args:
        irreps_in: The type of the input.
        irreps_out: The type of the output. The default is the input's.
        channels: How many pairs are multiplied for each two kinds of input.
    """

    def __init__(self, irreps_in: RepLike, irreps_out: RepLike | None = None, *, channels: int = 8) -> None:
        super().__init__(irreps_in)
        rep_in = self.irreps_in
        self.irreps_out = rep_out = rep_in if irreps_out is None else Rep(irreps_out)
        check_count("channels", channels)
        linear = Intertwiners(rep_in, rep_out)
        factors, results = (list(dict.fromkeys(block for _, block in rep.terms)) for rep in (rep_in, rep_out))

        self._tables: list[tuple[int, int, Constant]] = []
        made = []
        for result, (i, a), (j, b) in product(results, enumerate(factors), enumerate(factors)):
            if i <= j and len(maps := equivariant_maps((a, b), result)):
                self._tables.append((i, j, Constant(maps)))
                made.append((channels * len(maps), result))
        for (_, block), fan_in in zip(rep_out.terms, linear.fan_in, strict=True):
            if not fan_in and all(block != result for _, result in made):
                raise ValueError(
                    f"No product of two features of '{rep_in}' gives '{block.name}', so that output would always be "
                    "zero. Drop it, or reach it in several steps."
                )
        self.factors = Linear(rep_in, from_terms(rep_in, [(2 * channels, block) for block in factors]))
        self.lin = Linear(from_terms(rep_in, [*rep_in.terms, *made]), rep_out)

    def _forward(self, parts: list[Tensor]) -> Tensor:
        x = self.irreps_in.join(parts)
        halves = [part.chunk(2, -2) for part in self.factors.irreps_out.split(self.factors(x))]
        out = [x]
        for i, j, table in self._tables:
            outer = (halves[i][0][..., :, None] * halves[j][1][..., None, :]).flatten(-2)
            out.append((outer @ table.like(x).flatten(0, 1).T).flatten(-2))
        return self.lin(torch.cat(out, -1))

    def extra_repr(self) -> str:
        return f"'{self.irreps_in}', '{self.irreps_out}'"
