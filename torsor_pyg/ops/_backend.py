"""What a back end must do, and which one serves a tensor.

A new back end is one module with the functions of `Kernels`, and one case in `backend_for`. The operators around it
check shapes, dtypes and indices, and derive every gradient from these same functions. Where no back end serves, the
layers take their plain path, which is the paper's formula in torch.
"""

import functools
import importlib
import importlib.util
import os
import warnings
from typing import TYPE_CHECKING, NamedTuple, Protocol, cast

import torch
from torch import Tensor

from .._upstream import in_forward_ad, in_func_transform

if TYPE_CHECKING:
    from ._action import Action
    from ._couple import Coupling
    from ._edges import Edges

_TRITON = os.environ.get("TORSOR_TRITON", "")
_INTERPRETED = os.environ.get("TRITON_INTERPRET") == "1"
_OLDEST_GPU = (8, 0)  # The lowest compute capability that Triton supports.


class Kernels(Protocol):
    """The functions of a back end. Below, edge e leads from u to v, and A_e is the `Action`'s matrix for it.

    - Features are a list. It holds one flat tensor ``[N, dim]`` or, for a back end that `packs`, may hold a tensor
      ``[N, dim, channels]`` for each term. They are contiguous, and a result has its argument's form and dtype.
    - Matrices, weights and results per edge are in float32 at least, and so is every sum. A node with `HUB` edges or
      more is summed without drift, and must not hold up the others.
    - Indices are in range. There may be no nodes or no edges, and an offset may need 64 bits.
    - With sorted edges, every run gives the same bits.
    - After its first call for a type and a `Form`, a function neither reads from a device nor copies to one.
    """

    def sort(self, pointers: list[Tensor], links: list[Tensor], sender: Tensor, receiver: Tensor) -> None:
        """Fill the pointer and links of `Edges` by a stable sort, and those for the way back if there are two each."""

    def transport(
        self, x: list[Tensor], weight: Tensor | None, alone: Tensor | None, action: "Action", edges: "Edges"
    ) -> list[Tensor]:
        """For each receiver v, the sum of ``weight[e] * A_e @ x[u]``, plus ``x[v]`` where ``alone[v]``."""

    def edge_sum(self, y: list[Tensor], x: list[Tensor], subtract: bool, action: "Action", edges: "Edges") -> Tensor:
        """For each edge, the inner product of ``y[v]`` and ``A_e @ x[u]``, or their squared distance."""

    def outer(self, y: list[Tensor], x: list[Tensor], columns: int, action: "Action", edges: "Edges") -> Tensor:
        """The gradient of that inner product to the action's matrices, ``[E, columns]``."""

    def couple(self, a: Tensor, b: Tensor, coupling: "Coupling") -> Tensor:
        """``Cᵀ (a ⊗ b) C`` for each edge, where C is the coupling's table. The matrices may have any strides."""

    def wigner_table(self, g: Tensor, couplings: tuple["Coupling", ...]) -> Tensor:
        """Each 3×3 matrix of the contiguous ``g``, and beside it the result of each coupling in turn."""


class Backend(NamedTuple):
    """What the layers must know of a back end before its module is imported.

    Attributes:
        module: Its module in this package.
        dtypes: Those of the features that it takes.
        packs: Whether it takes packed features, and is faster on them.
        has_atomics: Whether it takes unsorted edges.
        largest_coupled: The size of the largest matrix that `couple` makes.
    """

    module: str
    dtypes: tuple[torch.dtype, ...]
    packs: bool
    has_atomics: bool
    largest_coupled: int


# The CPU's coupling is unrolled, so larger matrices would take seconds to compile.
_CPU = Backend("_cpu", (torch.float32, torch.float64), packs=True, has_atomics=False, largest_coupled=17)
_GPU = Backend(
    "_triton", (torch.float32, torch.bfloat16, torch.float16), packs=False, has_atomics=True, largest_coupled=65
)


def backend_for(x: Tensor) -> Backend | None:
    """The back end of ``x``'s device, whatever its dtype."""
    if x.is_cpu:  # Triton's interpreter serves CPU tensors, for the tests.
        return _GPU if _INTERPRETED and _TRITON == "1" else _CPU
    if x.is_cuda and (_TRITON == "1" or (_TRITON == "" and _triton_serves(x.device))):
        return _GPU
    return None


def can_fuse(x: Tensor) -> bool:
    """Whether the operators can compute with tensors like ``x``.

    They have no forward-mode rule, and torch answers such a request with zero tangents rather than an error. So they
    stand aside under `torch.func` and forward-mode AD. `torch.jit.trace` would fix their numbers of nodes.
    """
    backend = backend_for(x)
    stands_aside = in_forward_ad() or in_func_transform() or torch.jit.is_tracing()
    return backend is not None and x.dtype in backend.dtypes and not stands_aside


def prefers_packed(x: Tensor) -> bool:
    """Whether a back end that packs serves tensors like ``x``."""
    backend = backend_for(x)
    return backend is not None and backend.packs and can_fuse(x)


def kernels(x: Tensor) -> Kernels:
    """The functions for ``x``'s device. Their module is imported only when one first runs."""
    backend = backend_for(x)
    assert backend is not None
    return _load(backend.module)


def describe_cpu() -> str:
    """The processor that the kernels are compiled for."""
    from . import _cpu

    return _cpu.describe_cpu()


@functools.cache
def _load(module: str) -> Kernels:
    loaded = cast(Kernels, importlib.import_module(f".{module}", __package__))
    if module != _GPU.module:
        return loaded
    from ._self_check import SelfChecked

    return SelfChecked(loaded, required=_TRITON == "1")


@torch.compiler.assume_constant_result
def _triton_serves(device: torch.device) -> bool:
    return _try_triton(device)


@functools.cache
def _try_triton(device: torch.device) -> bool:
    if importlib.util.find_spec("triton") is None:
        return False
    if not torch.cuda.is_available():  # The tensors are fake, and no kernel will run.
        return True
    if torch.version.hip or (device.type == "cuda" and torch.cuda.get_device_capability(device) < _OLDEST_GPU):
        return False
    try:
        import triton

        triton.runtime.driver.active.get_current_target()  # This builds Triton's bridge to the driver, in C.
        _load(_GPU.module)
    except Exception as error:
        warnings.warn(
            f"Triton cannot start, so the layers take their slower plain path: {error} It needs a C compiler, "
            "Python's headers, and the version that torch asks for. Install those, or set TORSOR_TRITON=0.",
            stacklevel=2,
        )
        return False
    return True
