"""No Triton kernel serves a call before it has matched its plain twin on a small one of the same form.

This happens inside the operators, which tracing and fake tensors never enter. A backward pass calls the same operators,
so its kernels are tried as well.
"""

import threading
import warnings
from collections.abc import Hashable
from typing import NamedTuple

import torch
from torch import Tensor

from . import _plain
from ._action import Action
from ._backend import Kernels
from ._couple import Coupling
from ._edges import Edges
from ._samples import Form, Samples

_TOLERANCE = 1e-4  # As a share of the largest result. Another order of summing moves it by about 1e-6.


class _Case(NamedTuple):
    """A function of `Kernels`, and what `Samples` needs to make its arguments."""

    name: str
    device: torch.device
    dtype: torch.dtype
    details: tuple[Hashable, ...]


class SelfChecked:
    """A back end's `Kernels`. Once one has failed on a device, none is trusted there, and the twins serve.

    Args:
        kernels: The back end.
        required: Raise an error, in place of using the twins.
    """

    def __init__(self, kernels: Kernels, *, required: bool) -> None:
        self._kernels = kernels
        self._required = required
        self._tried: set[_Case] = set()
        self._failed: set[torch.device] = set()
        self.sort = kernels.sort

    def transport(
        self, x: list[Tensor], weight: Tensor | None, alone: Tensor | None, action: Action, edges: Edges
    ) -> list[Tensor]:
        kernels = self._serving("transport", x[0], Form.of(action, edges), weight is not None, alone is not None)
        return kernels.transport(x, weight, alone, action, edges)

    def edge_sum(self, y: list[Tensor], x: list[Tensor], subtract: bool, action: Action, edges: Edges) -> Tensor:
        return self._serving("edge_sum", x[0], Form.of(action, edges), subtract).edge_sum(y, x, subtract, action, edges)

    def outer(self, y: list[Tensor], x: list[Tensor], columns: int, action: Action, edges: Edges) -> Tensor:
        return self._serving("outer", x[0], Form.of(action, edges), columns).outer(y, x, columns, action, edges)

    def couple(self, a: Tensor, b: Tensor, coupling: Coupling) -> Tensor:
        return self._serving("couple", a, coupling).couple(a, b, coupling)

    def wigner_table(self, g: Tensor, couplings: tuple[Coupling, ...]) -> Tensor:
        return self._serving("wigner_table", g, couplings).wigner_table(g, couplings)

    def _serving(self, name: str, like: Tensor, *details: Hashable) -> Kernels:
        case = _Case(name, like.device, like.dtype, details)
        if case not in self._tried:
            if _is_capturing(case.device):
                self._give_way(
                    "Triton's kernels cannot be checked while a CUDA graph is captured",
                    "Run the same step once before you capture it.",
                )
                return _plain
            self._try(case)
        return _plain if case.device in self._failed else self._kernels

    def _try(self, case: _Case) -> None:
        fault = self._find_fault(case)
        if isinstance(fault, torch.OutOfMemoryError):  # That says nothing of the kernel.
            raise fault
        if fault is not None and case.device not in self._failed:
            if not self._required:
                self._failed.add(case.device)
            self._give_way(
                f"Triton's kernels failed their check on {case.device}, at {case.name} in {case.dtype} ({fault!r})",
                "Please report it with your GPU and versions. TORSOR_TRITON=0 skips the kernels.",
            )
        self._tried.add(case)

    def _find_fault(self, case: _Case) -> Exception | None:
        """Compare in a new thread, which has none of the caller's modes, autocast or stream.

        Nor does it allocate from the pool of a CUDA graph that `torch.compile` is warming up. Nothing may outlive a
        step there, and this is where the kernels' tables, and the twins', are copied to the device for good.
        """
        faults = []

        def compare() -> None:
            try:
                arguments = getattr(Samples(case.device, case.dtype), case.name)(*case.details)
                expected = getattr(_plain, case.name)(*arguments)
                if case.device not in self._failed:
                    _assert_close(getattr(self._kernels, case.name)(*arguments), expected)
            except Exception as error:
                faults.append(error)

        thread = threading.Thread(target=compare, name="torsor-self-check")
        thread.start()
        thread.join()
        return faults[0] if faults else None

    def _give_way(self, problem: str, advice: str) -> None:
        if self._required:
            raise RuntimeError(f"{problem}, and TORSOR_TRITON=1 forbids the plain path. {advice}")
        warnings.warn(f"{problem}, so slower plain torch takes their place. {advice}", stacklevel=2)


def _is_capturing(device: torch.device) -> bool:
    return device.type == "cuda" and torch.cuda.is_current_stream_capturing()


def _assert_close(got: Tensor | list[Tensor], expected: Tensor | list[Tensor]) -> None:
    got, expected = (result[0] if isinstance(result, list) else result for result in (got, expected))
    if not expected.numel():
        return
    size = float(expected.abs().max())
    rounding = 2 * torch.finfo(expected.dtype).eps
    if got.shape != expected.shape or not torch.allclose(got, expected, rounding, _TOLERANCE * size):
        raise ArithmeticError(f"off by {float((got - expected).abs().max()):.2g} in results of up to {size:.2g}")
