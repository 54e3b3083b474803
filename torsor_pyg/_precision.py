"""Geometry is computed in true float32 at least. Half precision and TF32 lose a rotation."""

import torch
from torch import Tensor

SHORT = 4  # The longest sum that is written out. Poses in space are 4×4.
FEW = 2048  # Up to this many products, calls cost the CPU more than arithmetic does.
CHUNK = 8192  # So many small products fit the CPU's cache.
ROOM = 2**24  # The most terms that a GPU holds at once.


def working_dtype(x: Tensor) -> torch.dtype:
    return torch.promote_types(x.dtype, torch.float32)


def working_precision(x: Tensor) -> Tensor:
    return x.to(working_dtype(x))


def refuse_complex(name: str, value: object) -> None:
    """A cast would drop the imaginary part."""
    if isinstance(value, Tensor) and value.is_complex():
        raise ValueError(
            f"{name} is complex, but the library works on real numbers. torsor_pyg.potentials.from_complex converts "
            "the elements and the features of the groups U<n> and SU<n>. A phase on each edge is a potential in U1."
        )


def in_float64(x: Tensor) -> Tensor:
    """On its own device, or on the CPU in place of Apple's GPU, which has no float64."""
    return (x.cpu() if x.is_mps else x).double()


def cast_like(x: Tensor, other: Tensor) -> Tensor:
    """``x.to(other)`` in two steps, so that no float64 reaches Apple's GPU, in either pass."""
    if other.dtype == torch.float64:
        return x.to(other.device).double()
    return x.to(other.dtype).to(other.device)


def matmul(a: Tensor, b: Tensor) -> Tensor:
    """``a @ b`` for matrices ``[..., m, k]`` and ``[..., k, n]``, in full precision, whatever TF32 or autocast say.

    Those settings act on torch's float32 matrix products, so none is used, in either pass. The result has the wider
    of the two dtypes.
    """
    if a.size(-1) != b.size(-2):
        raise ValueError(f"Matrices of shapes {list(a.shape)} and {list(b.shape)} cannot be multiplied.")
    dtype = torch.promote_types(a.dtype, b.dtype)
    if dtype == torch.float64 or not dtype.is_floating_point:
        return a.to(dtype) @ b.to(dtype)
    return _float32_product(a.float(), b.float()).to(dtype)


def _float32_product(a: Tensor, b: Tensor) -> Tensor:
    if not 0 < a.size(-1) <= SHORT:
        return _wide_product(a, b)
    if torch.compiler.is_compiling():
        return _all_terms_at_once(a, b)
    if not a.is_cpu:
        terms = max(a.numel() * b.size(-1), b.numel() * a.size(-2))
        return _all_terms_at_once(a, b) if terms <= ROOM else _term_by_term(a, b)

    count = max(a.shape[:-2].numel(), b.shape[:-2].numel())
    if count <= FEW:
        return _wide_product(a, b)
    if a.shape == b.shape:
        return _batch_last(a, b)
    return _term_by_term(a, b)


def _wide_product(a: Tensor, b: Tensor) -> Tensor:
    if a.is_mps:  # Apple's GPU has neither float64 nor TF32.
        with torch.autocast("mps", enabled=False):
            return a @ b
    return a.double() @ b.double()


def _all_terms_at_once(a: Tensor, b: Tensor) -> Tensor:
    return (a.unsqueeze(-1) * b.unsqueeze(-3)).sum(-2)


def _term_by_term(a: Tensor, b: Tensor) -> Tensor:
    columns = a.split(1, dim=-1)
    rows = b.split(1, dim=-2)
    product = columns[0] * rows[0]
    for column, row in zip(columns[1:], rows[1:], strict=True):
        product = torch.addcmul(product, column, row)
    return product


def _batch_last(a: Tensor, b: Tensor) -> Tensor:
    """The CPU's vector instructions run along the last dimension, so the long one is put there."""
    products = []
    for left, right in zip(a.flatten(0, -3).split(CHUNK), b.flatten(0, -3).split(CHUNK), strict=True):
        left = left.permute(1, 2, 0).contiguous()
        right = right.permute(1, 2, 0).contiguous()
        products.append((left.unsqueeze(2) * right).sum(1).permute(2, 0, 1))
    return torch.cat(products).contiguous().view(a.shape)
