"""The interface that every group has, and the look-up by name."""

import re
from abc import ABC, abstractmethod
from collections.abc import Callable

import torch
from torch import Tensor

Device = torch.device | str | None


class Group(ABC):
    """A group of ``dim`` × ``dim`` matrices. Elements are plain tensors ``[..., dim, dim]``.

    Groups with the same name are equal.
    """

    def __init__(self, name: str, dim: int) -> None:
        self.name = name
        self.dim = dim

    def identity(self, n: int, *, dtype: torch.dtype | None = None, device: Device = None) -> Tensor:
        """``n`` copies of the identity."""
        return torch.eye(self.dim, dtype=dtype, device=device).repeat(n, 1, 1)

    def sample(
        self,
        n: int,
        *,
        generator: torch.Generator | None = None,
        dtype: torch.dtype | None = None,
        device: Device = None,
    ) -> Tensor:
        """``n`` independent random elements, uniform (Haar) on a compact group."""
        return self._sample(n, generator).to(device=device, dtype=dtype or torch.get_default_dtype())

    @abstractmethod
    def _sample(self, n: int, generator: torch.Generator | None) -> Tensor:
        """Random elements in float64, on the generator's device."""

    @abstractmethod
    def _jitter(self, n: int, size: float) -> Tensor:
        """Random elements near the identity, in float64. For rotations, ``size`` is the RMS angle."""

    @abstractmethod
    def inverse(self, g: Tensor) -> Tensor:
        """The inverse of each element."""

    @abstractmethod
    def project(self, matrix: Tensor) -> Tensor:
        """The element nearest to each matrix, in the Frobenius norm."""

    def _refine(self, g: Tensor) -> Tensor:
        """`project` for elements that were only rounded, where a group may have a faster way."""
        return self.project(g)

    def distance(self, matrix: Tensor) -> Tensor:
        """How far each matrix is from the group, in the Frobenius norm. Exact to first order near the group."""
        return torch.linalg.matrix_norm(matrix - self.project(matrix))

    def __eq__(self, other: object) -> bool:
        return isinstance(other, Group) and self.name == other.name

    def __hash__(self) -> int:
        return hash(self.name)

    def __repr__(self) -> str:
        return self.name


_FAMILIES: dict[str, tuple[str, Callable[..., Group]]] = {}


def register(form: str, pattern: str, build: Callable[..., Group]) -> None:
    """Let `get_group` answer names that match ``pattern``, by calling ``build`` with its captured integers."""
    _FAMILIES[form] = pattern, build


def get_group(name: str | Group) -> Group:
    """The group of that name, such as ``"SO3"``, ``"O3"`` or ``"SO2"``."""
    if isinstance(name, Group):
        return name
    for pattern, build in _FAMILIES.values():
        if isinstance(name, str) and (match := re.fullmatch(pattern, name.strip())):
            return build(*map(int, match.groups()))
    raise ValueError(f"Unknown group {name!r}. Write one of {', '.join(_FAMILIES)}, as in 'SO3'.")


def contains(group: Group, subgroup: Group) -> bool:
    """Whether the matrices of ``subgroup`` all lie in ``group``."""
    return group == subgroup or (group.dim == subgroup.dim and bool(group.distance(probes(subgroup)).max() < 1e-8))


def probes(group: Group) -> Tensor:
    """Fixed elements that generate the group, or a dense part of it: a linear law that holds for them holds for all."""
    return group.sample(24, generator=torch.Generator().manual_seed(0), dtype=torch.float64)


def gaussian(shape: tuple[int, ...], generator: torch.Generator | None) -> Tensor:
    """Standard normal noise in float64, on the generator's device."""
    return torch.randn(shape, generator=generator, dtype=torch.float64, device=generator.device if generator else "cpu")
