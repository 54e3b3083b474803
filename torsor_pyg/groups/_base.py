"""The interface that every group has, and the look-up by name."""

import functools
import re
from abc import ABC, abstractmethod
from collections.abc import Callable, Hashable

import torch
from torch import Tensor

from .._precision import in_float64, matmul, working_precision

Device = torch.device | str | None

_CHUNK = 65_536  # Matrices handled at once, so that temporaries stay in the cache.


class Group(ABC):
    """A group of ``dim`` × ``dim`` matrices. Elements are plain tensors ``[..., dim, dim]``.

    A subclass implements `draw` and `project` and, if the group is continuous, `algebra`. Groups of one class and one
    name are equal.
    """

    def __init__(self, name: str, dim: int) -> None:
        self.name = name
        self.dim = dim

    @abstractmethod
    def draw(self, n: int, generator: torch.Generator | None) -> Tensor:
        """What `sample` returns, in float64. Any two dozen draws must generate a dense part of the group."""

    @abstractmethod
    def project(self, matrix: Tensor) -> Tensor:
        """The element nearest to each matrix, in the Frobenius norm."""

    def algebra(self) -> Tensor:
        """A basis ``[k, dim, dim]`` of the Lie algebra, in float64. Noise and learned potentials move along it."""
        return torch.zeros(0, self.dim, self.dim, dtype=torch.float64)

    def inverse(self, g: Tensor) -> Tensor:
        """The inverse of each element."""
        return torch.linalg.inv(working_precision(g)).to(g.dtype)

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
        """``n`` independent random elements: uniform (Haar) on a compact group, with Gaussian translations."""
        if device is None and generator is not None:
            device = generator.device
        # In this order, since Apple's GPU has no float64.
        return self.draw(n, generator).to(dtype or torch.get_default_dtype()).to(device=device)

    def distance(self, matrix: Tensor) -> Tensor:
        """How far each matrix is from the group, in the Frobenius norm. Exact to first order near the group."""
        return torch.linalg.matrix_norm(matrix - self.project(matrix))

    # What `refine`, `group_mean` and `generating_set` do, where a built-in group has no better way.

    def _refine(self, g: Tensor) -> Tensor:
        return self.project(g)

    def _mean(self, mean: Tensor, mean_of_inverses: Tensor) -> Tensor:
        return self.project(mean)

    def _probes(self) -> Tensor:
        return self.draw(24, torch.Generator().manual_seed(0))

    def _key(self) -> Hashable:
        return self.name

    def __eq__(self, other: object) -> bool:
        return isinstance(other, Group) and type(self) is type(other) and self._key() == other._key()

    def __hash__(self) -> int:
        return hash(self.name)

    def __repr__(self) -> str:
        return self.name


_FAMILIES: dict[str, tuple[str, Callable[..., Group]]] = {}


def register(form: str, pattern: str, build: Callable[..., Group]) -> None:
    """Let `get_group` answer names that match ``pattern``, by calling ``build`` with its captured integers."""
    _FAMILIES[form] = pattern, functools.cache(build)


def get_group(name: str | Group) -> Group:
    """The group of that name, such as ``"SO3"``, ``"O2"``, ``"SE3"``, ``"D4"`` or ``"Ico"``.

    Example:
        >>> group = get_group("SE3")
        >>> poses = group.sample(5)
        >>> torch.allclose(poses @ group.inverse(poses), group.identity(5), atol=1e-5)
        True
    """
    if isinstance(name, Group):
        return name
    for pattern, build in _FAMILIES.values():
        if isinstance(name, str) and (match := re.fullmatch(pattern, name.strip())):
            return build(*map(int, match.groups()))
    raise ValueError(f"Unknown group {name!r}. Write one of {', '.join(_FAMILIES)}, or pass your own as an object.")


def is_built_in(group: Group) -> bool:
    """Whether the group's name alone leads back to it."""
    return (
        any(re.fullmatch(pattern, group.name) for pattern, _ in _FAMILIES.values()) and get_group(group.name) == group
    )


def refine(group: Group, g: Tensor) -> Tensor:
    """`Group.project` for a batch of elements that were only rounded, by the group's fastest way."""
    return group._refine(g)


def group_mean(group: Group, mean: Tensor, mean_of_inverses: Tensor) -> Tensor:
    """The mean on the group of some elements, given their plain means. It commutes with any change of gauge."""
    return group._mean(mean, mean_of_inverses)


def generating_set(group: Group) -> Tensor:
    """Fixed elements that generate a dense part of the group: a linear law that holds for them holds for all."""
    return group._probes()


def jitter(group: Group, n: int, size: float) -> Tensor:
    """Random elements near the identity, in float64. For rotations, ``size`` is the RMS angle."""
    algebra = group.algebra()
    if size and not len(algebra):
        raise ValueError(f"{group} has no elements near the identity to serve as noise. Use outliers instead.")
    coordinates = gaussian((n, len(algebra)), None) * size / max(1, len(algebra)) ** 0.5
    return torch.linalg.matrix_exp(torch.tensordot(coordinates, algebra, 1))


def embed(g: Tensor, dim: int) -> Tensor:
    """Smaller matrices as the top left of larger ones: SO(2) turns 3D space about z, and SO(3) lies in SE(3)."""
    extra = dim - g.size(-1)
    if not extra:
        return g
    ones = torch.arange(dim, device=g.device) >= g.size(-1)
    return torch.nn.functional.pad(g, (0, extra, 0, extra)) + torch.diag(ones.to(g.dtype))


@functools.cache
def contains(group: Group, subgroup: Group) -> bool:
    """Whether the matrices of ``subgroup`` all lie in ``group``, after `embed`."""
    return subgroup.dim <= group.dim and bool(group.distance(embed(subgroup._probes(), group.dim)).max() < 1e-8)


def furthest(matrices: Tensor, group: Group) -> tuple[int, float | None]:
    """The matrix that is furthest from the group, and its distance if storage in bfloat16 could not explain that."""
    if not len(matrices):
        return 0, None
    chunks = (working_precision(chunk) for chunk in matrices.detach().split(_CHUNK))
    distance = torch.cat([group.distance(chunk.nan_to_num(1e9, 1e9, -1e9)) for chunk in chunks]).nan_to_num(torch.inf)
    worst = int(distance.argmax())
    return worst, float(distance[worst]) if distance[worst] > 0.008 * max(1, group.dim / 3) else None


def is_orthogonal(matrices: Tensor) -> bool:
    return bool((matmul(matrices.mT, matrices) - torch.eye(matrices.size(-1)).to(matrices)).abs().max() < 1e-8)


def gaussian(shape: tuple[int, ...], generator: torch.Generator | None) -> Tensor:
    """Standard normal noise in float64, on the generator's device if that has float64."""
    device = generator.device if generator else torch.device("cpu")
    dtype = torch.float32 if device.type == "mps" else torch.float64
    return in_float64(torch.randn(shape, generator=generator, dtype=dtype, device=device))
