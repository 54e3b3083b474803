"""Between complex tensors and the real ones of the unitary groups."""

import torch
from torch import Tensor

from .._precision import matmul, working_precision
from ..groups._internal import Unitary, complex_form, real_form
from ..ops import can_read
from ..reps import Rep, RepLike
from ..reps._internal import Matrices, check_features

_ROUNDING = 0.01


def from_complex(z: Tensor, irreps: RepLike | None = None) -> Tensor:
    """Complex matrices as real ones, for ``edge_psi`` or a gauge. Or, with ``irreps``, complex features as flat ones.

    Args:
        z: Matrices ``[..., n, n]``, whose entries a + ib become blocks [[a, -b], [b, a]]. With ``irreps``, C vectors
            ``[..., C, n]`` or C matrices ``[..., C, n, n]``.
        irreps: A type of ``U<n>`` or ``SU<n>``: ``standard`` for vectors, ``adjoint`` for anti-Hermitian matrices, or a
            type that `MatrixProduct` takes for any matrices. Values that the type cannot hold are refused.

    Returns:
        Shape ``[..., 2n, 2n]``, or ``[..., dim]`` with ``irreps``.

    Example:
        >>> from_complex(torch.tensor([[1 + 2j]])).tolist()
        [[1.0, -2.0], [2.0, 1.0]]
        >>> from_complex(torch.tensor([[1 + 2j, 3j]]), "SU2:1xstandard").tolist()
        [1.0, 2.0, 0.0, 3.0]
    """
    if not isinstance(z, Tensor) or not z.is_complex():
        raise ValueError("z must be a complex tensor. Use torch.as_tensor(z, dtype=torch.cfloat).")
    z = z.resolve_conj()
    if irreps is None:
        if z.dim() < 2 or z.size(-1) != z.size(-2):
            raise ValueError(
                f"z must hold square matrices, [..., n, n], got {list(z.shape)}. For features, pass their irreps. For "
                "phases, use z[..., None, None]."
            )
        return real_form(z)

    rep = _unitary_type(irreps)
    shape = to_complex(torch.zeros(rep.dim), rep).shape
    if z.shape[-len(shape) :] != shape:
        raise ValueError(f"The type '{rep}' holds complex values [..., {str(list(shape))[1:]}, got {list(z.shape)}.")
    if _is_all(rep, "standard"):
        return torch.view_as_real(z).flatten(-3).clone()
    entries = real_form(z).flatten(-2)
    if _is_all(rep, "adjoint"):
        x = matmul(entries, rep.group.algebra().flatten(1).T.to(entries) / 2).flatten(-2)
    else:
        matrices = Matrices(rep)
        x = matrices.join(matmul(entries, torch.from_numpy(matrices.encoder).to(entries)))
    if _differ(to_complex(x, rep), z):
        raise ValueError(
            f"The type '{rep}' cannot hold these matrices. 'adjoint' holds anti-Hermitian ones, in SU(n) traceless: "
            "multiply Hermitian ones by 1j. 'matrix' holds any."
        )
    return x


def to_complex(x: Tensor, irreps: RepLike | None = None) -> Tensor:
    """The inverse of `from_complex`. Real matrices that stand for no complex ones are refused.

    Example:
        >>> to_complex(torch.tensor([[0.0, -1], [1, 0]]))
        tensor([[0.+1.j]])
    """
    if irreps is not None:
        rep = _unitary_type(irreps)
        check_features(rep, x)
        x = working_precision(x)
        if _is_all(rep, "standard"):
            return torch.complex(x[..., ::2], x[..., 1::2]).unflatten(-1, (-1, rep.group.dim // 2))
        if _is_all(rep, "adjoint"):
            basis = rep.group.algebra().flatten(1)
            entries = matmul(x.unflatten(-1, (-1, len(basis))), basis.to(x))
        else:
            matrices = Matrices(rep)
            entries = matmul(matrices.split(x), torch.from_numpy(matrices.decoder).to(x))
        x = entries.unflatten(-1, (rep.group.dim, rep.group.dim))

    if not isinstance(x, Tensor) or not x.is_floating_point() or x.dim() < 2 or x.size(-1) != x.size(-2):
        raise ValueError("x must hold real square matrices, [..., 2n, 2n]. For features, pass their irreps.")
    x = working_precision(x)
    if x.size(-1) % 2 or _differ(real_form(complex_form(x)), x):
        raise ValueError("These matrices are not made of blocks [[a, -b], [b, a]], so they stand for no complex ones.")
    return complex_form(x)


def _unitary_type(irreps: RepLike) -> Rep:
    rep = Rep(irreps)
    if not isinstance(rep.group, Unitary):
        raise ValueError(f"Complex features need a type of U<n> or SU<n>, such as 'SU2:4xstandard', got '{rep}'.")
    names = {block.name for _, block in rep.terms}
    if "standard" in names and len(names) > 1:
        raise ValueError(
            f"'{rep}' mixes vectors with other terms. Convert each term apart, and join them with torch.cat."
        )
    return rep


def _is_all(rep: Rep, name: str) -> bool:
    return all(block.name == name for _, block in rep.terms)


def _differ(found: Tensor, given: Tensor) -> bool:
    """Whether some matrix differs by more than rounding."""
    if not can_read(given):
        return False
    gaps = torch.linalg.matrix_norm((found - given).detach())
    sizes = torch.linalg.matrix_norm(given.detach())
    return bool((gaps > _ROUNDING * sizes + 1e-6 * sizes.nanmean()).any())
