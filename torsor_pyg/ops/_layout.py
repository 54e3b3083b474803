"""Between e3nn's flat layout and the *packed* one: a tensor ``[N, dim, channels]`` for each term of a type.

Packed, the channels fill the vector lanes, and an equivariant linear map is one matrix product for each term.
"""

from collections.abc import Sequence
from typing import Any

import torch
from torch import Tensor

from ._runtime import backend, empty, has_cpu_kernels

# Below this many numbers, calling a custom op costs more than torch's strided copies.
_SMALL = 100_000


def pack(x: Tensor, dims: list[int], channels: list[int]) -> list[Tensor]:
    if _is_worth_it(x, x.numel()):
        return _pack(x, dims, channels)
    parts = x.split([dim * count for dim, count in zip(dims, channels, strict=True)], 1)
    return [
        part.unflatten(1, (count, dim)).mT.contiguous() for part, dim, count in zip(parts, dims, channels, strict=True)
    ]


def unpack(parts: Sequence[Tensor]) -> Tensor:
    if _is_worth_it(parts[0], sum([part.numel() for part in parts])):
        return _unpack(list(parts))
    return torch.cat([part.mT.flatten(1) for part in parts], 1)


def _is_worth_it(like: Tensor, size: int) -> bool:
    return not torch.compiler.is_compiling() and has_cpu_kernels(like) and size > _SMALL


@torch.library.custom_op("torsor_pyg::pack", mutates_args=(), device_types="cpu")
def _pack(x: Tensor, dims: list[int], channels: list[int]) -> list[Tensor]:
    parts = _empty_parts(x, dims, channels)
    backend(x).repack(x.contiguous(), parts, to_flat=False)
    return parts


@_pack.register_fake
def _empty_parts(x: Tensor, dims: list[int], channels: list[int]) -> list[Tensor]:
    return [empty(x, x.size(0), dim, count) for dim, count in zip(dims, channels, strict=True)]


@torch.library.custom_op("torsor_pyg::unpack", mutates_args=(), device_types="cpu")
def _unpack(parts: list[Tensor]) -> Tensor:
    x = _empty_flat(parts)
    backend(x).repack(x, [part.contiguous() for part in parts], to_flat=True)
    return x


@_unpack.register_fake
def _empty_flat(parts: list[Tensor]) -> Tensor:
    return empty(parts[0], parts[0].size(0), sum(part.size(1) * part.size(2) for part in parts))


def _save_shapes(ctx: Any, inputs: tuple[Any, ...], output: Tensor) -> None:
    ctx.shapes = [part.size(1) for part in inputs[0]], [part.size(2) for part in inputs[0]]


_pack.register_autograd(lambda ctx, grads: (_unpack(grads), None, None))
_unpack.register_autograd(lambda ctx, grad: (_pack(grad, *ctx.shapes),), setup_context=_save_shapes)
