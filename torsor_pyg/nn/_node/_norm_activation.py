"""The nonlinearity that changes lengths and keeps directions."""

from collections.abc import Callable

import torch
from torch import Tensor

from ...reps import RepLike
from ...reps._internal import require_lengths
from ._typed import NodeModule, norm


class NormActivation(NodeModule):
    """Scales each channel f by ``gate(‖f‖ + b)``, and each scalar s by ``gate(s + b)``.

    With the default gate this is SiLU of the length. Nothing is divided by a length, so gradients stay bounded at zero.

    Args:
        irreps: The type of the input and the output.
        gate: An elementwise function.
        bias: Learn b for each channel. Otherwise it is zero.
    """

    def __init__(self, irreps: RepLike, *, gate: Callable[[Tensor], Tensor] = torch.sigmoid, bias: bool = True) -> None:
        super().__init__(irreps)
        require_lengths(self.irreps_in, "NormActivation")
        self.gate = gate
        self._channels = [channels for channels, _ in self.irreps_in.terms]
        self.bias = torch.nn.Parameter(torch.zeros(sum(self._channels))) if bias else None

    def reset_parameters(self) -> None:
        if self.bias is not None:
            torch.nn.init.zeros_(self.bias)

    def _forward(self, parts: list[Tensor]) -> Tensor:
        terms = zip(parts, self.irreps_in.terms, strict=True)
        sizes = torch.cat([part[..., 0] if block.trivial else norm(part) for part, (_, block) in terms], -1)
        gates = self.gate(sizes if self.bias is None else sizes + self.bias.to(sizes.dtype)).split(self._channels, -1)
        return self.irreps_in.join([part * gate[..., None] for part, gate in zip(parts, gates, strict=True)])
