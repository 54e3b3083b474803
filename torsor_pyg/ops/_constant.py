"""Constant tables that reach each device once."""

import hashlib
import weakref
from typing import Any

import numpy as np
import torch
from numpy.typing import ArrayLike
from torch import Tensor

from .._upstream import active_fake_mode, in_func_transform

# Compiled code names a constant by a digest of its values, and finds it here.
_LIVING: weakref.WeakValueDictionary[str, "Constant"] = weakref.WeakValueDictionary()


class Constant:
    """A table of fixed numbers, which is copied to a device only the first time that it is needed there.

    It is no buffer: it stays out of ``state_dict``, and ``.half()`` or ``.float()`` on its module rounds nothing for
    good. Make it in ``__init__`` or at import, and never write to the tensors that it hands out.

    Args:
        values: Numbers, an array or a CPU tensor. Real ones are kept in float64, and whole ones keep their dtype.

    Attributes:
        name: A digest of the values.
    """

    name: str
    _array: np.ndarray
    _copies: dict[tuple[torch.device, torch.dtype], Tensor]
    _fakes: dict[tuple[torch.device, torch.dtype], Tensor]
    _fake_mode: object
    _whole_dtype: torch.dtype | None

    def __new__(cls, values: ArrayLike | Tensor) -> "Constant":
        array = np.array(values.detach().numpy() if isinstance(values, Tensor) else values, order="C")
        is_real = array.dtype.kind == "f"
        array = array.astype(np.float64) if is_real else array
        digest = hashlib.sha256(f"{array.dtype}{array.shape}".encode() + array.tobytes()).hexdigest()[:24]
        if (known := _LIVING.get(digest)) is not None:
            return known

        self = super().__new__(cls)
        self._array = array
        self.name = digest
        self._whole_dtype = None if is_real else getattr(torch, array.dtype.name)
        self._copies = {}
        self._fakes = {}
        self._fake_mode = None
        _LIVING[digest] = self
        return self

    def __reduce__(self) -> tuple[Any, ...]:
        return Constant, (self._array,)

    def __len__(self) -> int:
        return len(self._array)

    def like(self, x: Tensor) -> Tensor:
        """The table on ``x``'s device. Real numbers also take ``x``'s dtype."""
        return self.on(x.device, self._whole_dtype or x.dtype)

    def on(self, device: torch.device, dtype: torch.dtype) -> Tensor:
        """The table on that device, in that dtype."""
        if torch.jit.is_tracing():  # A kept copy would make a second trace differ from the first.
            return torch.from_numpy(self._array).to(device, dtype)
        if not torch.compiler.is_compiling():
            return self._kept(device, dtype)
        if torch.compiler.is_exporting():  # The program must carry its own values.
            return torch.tensor(_values(self.name), dtype=dtype, device=device)
        _copy_ahead(self.name, device, dtype)
        return _constant(self.name, device, dtype)

    def _kept(self, device: torch.device, dtype: torch.dtype) -> Tensor:
        copies = self._copies
        if (mode := active_fake_mode()) is not None:  # Fake tensors serve only the mode that made them.
            if mode is not self._fake_mode:
                self._fake_mode = mode
                self._fakes = {}
            copies = self._fakes
        if (copy := copies.get((device, dtype))) is None:
            with torch.inference_mode(False):  # Autograd refuses tensors that were made in inference mode.
                copy = torch.from_numpy(self._array).to(dtype).to(device)
            if not in_func_transform():  # There it would be wrapped for that one transform.
                copies[device, dtype] = copy
        return copy


def constant_named(name: str, like: Tensor) -> Tensor:
    """`Constant.like` for a table of real numbers that was made while compiling, where only its name can be held."""
    if not torch.compiler.is_compiling():
        return _LIVING[name].like(like)
    if torch.compiler.is_exporting():
        return torch.tensor(_values(name), dtype=like.dtype, device=like.device)
    _copy_ahead(name, like.device, like.dtype)
    return _constant(name, like.device, like.dtype)


@torch.compiler.assume_constant_result
def _values(name: str) -> list[Any]:
    return _LIVING[name]._array.tolist()


@torch.compiler.assume_constant_result
def _copy_ahead(digest: str, device: torch.device, dtype: torch.dtype) -> None:
    """Copy while tracing. The first run may allocate from a CUDA graph's pool, which nothing may outlive."""
    if device.type == "cuda" and torch.cuda.is_available():
        _LIVING[digest]._kept(device, dtype)


@torch.library.custom_op("torsor_pyg::constant", mutates_args=())
def _constant(digest: str, device: torch.device, dtype: torch.dtype) -> Tensor:
    return _LIVING[digest]._kept(device, dtype).clone()  # Compiled code reuses the memory of what it is given.


@_constant.register_fake
def _(digest: str, device: torch.device, dtype: torch.dtype) -> Tensor:
    return torch.empty(_LIVING[digest]._array.shape, device=device, dtype=dtype)
