"""Functions on the rotations, held as their Fourier coefficients.

The coefficients of degree l are 2l + 1 irreps. Each is multiplied with one column of Dˡ(g), and the function is the
sum of those products. So turning the coefficients by h gives the function g ↦ f(h⁻¹ g). Degree 0 is left out.
"""

import functools
import math
from collections.abc import Iterator
from typing import NamedTuple

import numpy as np
import torch
from scipy.spatial.transform import Rotation
from torch import Tensor

from .reps import Rep, wigner_d

MAX_DEGREE = 8
_SEARCH_POINTS = 4608
_PEAK_SPACING = math.radians(35)
_LONGEST_STEP = 0.2
_STEPS = 10
_CHUNK = 256
_NEAR = math.radians(15)
_ROUGHLY = math.radians(20)
_MASS_POINTS = 36864
_MASS_CHUNK = 128
_MOST_PEAKS = 32  # A box-like object has 24, and the grid is too coarse to tell which is highest.
_SHELLS = 16
_DIRECTIONS = 128
_NEGLIGIBLE = 1e-10
_NOT_FINITE = "Some coefficients are not finite, so they have no peak. The training may have diverged."


def fourier_type(degree: int) -> str:
    return "+".join(f"{2 * each + 1}x{each}{'eo'[each % 2]}" for each in range(1, degree + 1))


def fourier_degree(coefficients: Tensor) -> int:
    """The highest degree, which the number of coefficients tells."""
    width = 0
    for degree in range(1, MAX_DEGREE + 1):
        width += (2 * degree + 1) ** 2
        if coefficients.shape[1:] == (width,):
            return degree
    raise ValueError(f"Expected the output of a RotationDensity, as in [N, 164], got {list(coefficients.shape)}.")


def fourier_basis(rotations: Tensor, degree: int) -> Tensor:
    """What to multiply coefficients by, for the function's values at these rotations."""
    return torch.cat([wigner_d(each, rotations).mT.flatten(-2) for each in range(1, degree + 1)], -1)


def recentre(coefficients: Tensor, rotations: Tensor) -> Tensor:
    """The coefficients of δ ↦ f(g δ), with a rotation g for each row."""
    degrees = range(1, fourier_degree(coefficients) + 1)
    blocks = coefficients.split([(2 * each + 1) ** 2 for each in degrees], 1)
    turned = []
    for degree, block in zip(degrees, blocks, strict=True):
        matrix = wigner_d(degree, rotations)
        turned.append((block.view_as(matrix)[..., None] * matrix[:, None]).sum(2).flatten(1))
    return torch.cat(turned, 1)


def correlate(irreps: Rep, fixed: Tensor, turned: Tensor) -> Tensor:
    """The coefficients of g ↦ ⟨fixed, ρ(g) turned⟩, for features ``[N, dim]`` of an e3nn type. Scalars are ignored."""
    blocks: dict[int, Tensor] = {}
    for a, b in zip(irreps.split(fixed), irreps.split(turned), strict=True):
        degree = a.size(-1) // 2
        if 1 <= degree <= MAX_DEGREE:
            product = (b[..., None] * a[..., None, :]).sum(1).flatten(1)
            blocks[degree] = blocks.get(degree, 0) + product
    degrees = range(1, max(blocks) + 1)
    return torch.cat([blocks.get(each, fixed.new_zeros(len(fixed), (2 * each + 1) ** 2)) for each in degrees], 1)


@functools.cache
def rotation_grid(points: int) -> np.ndarray:
    """About that many rotations, evenly spread, with the identity first.

    The grid has a cube's symmetry. When it is centred on one peak of a box-like object, it therefore meets each of the
    others in the same way, and weighs them fairly however sharp they are.
    """
    # The super-Fibonacci spiral of Alexa (CVPR 2022).
    number = np.arange(points) + 0.5
    inner = np.sqrt(number / points)
    outer = np.sqrt(1 - number / points)
    alpha = 2 * np.pi * number / math.sqrt(2)
    beta = 2 * np.pi * number / 1.533751168755204288118041
    parts = [inner * np.sin(alpha), inner * np.cos(alpha), outer * np.sin(beta), outer * np.cos(beta)]
    spiral = Rotation.from_quat(np.stack(parts, 1)).as_matrix()

    cube = Rotation.create_group("O").as_matrix().round()
    cube = cube[np.argsort(-_traces(cube), kind="stable")]
    cell = spiral[np.einsum("nij,kij->nk", spiral, cube).argmax(1) == 0]
    cell = cell[np.argsort(-_traces(cell), kind="stable")]
    cell = cell @ cell[0].T
    return (cube[:, None] @ cell).reshape(-1, 3, 3)


def _traces(rotations: np.ndarray) -> np.ndarray:
    return np.trace(rotations, axis1=1, axis2=2)


@functools.cache
def grid_basis(points: int, degree: int) -> np.ndarray:
    """`fourier_basis` on `rotation_grid`. It is kept in NumPy, since a tensor remembers the mode it was made in."""
    return fourier_basis(torch.from_numpy(rotation_grid(points)), degree).numpy()


def rotation_peaks(coefficients: Tensor, count: int = 8, steps: int = _STEPS) -> Tensor:
    """Each function's local maxima, highest first, ``[N, count, 3, 3]``. One that has fewer repeats some.

    The result is in float64 on the CPU, and has no gradient. Fewer ``steps`` of the climb leave it rough.
    """
    coefficients = coefficients.detach().cpu().double()
    degree = fourier_degree(coefficients)
    if not coefficients.isfinite().all():
        raise ValueError(_NOT_FINITE)
    peaks = [coefficients.new_zeros(0, count, 3, 3)]
    for chunk in coefficients.split(_CHUNK) if len(coefficients) else ():
        repeated = chunk.repeat_interleave(count, 0)
        rotations = _climb(repeated, _starts(chunk, count).flatten(0, 1), steps)
        heights = (repeated * fourier_basis(rotations, degree)).sum(1).view(-1, count)
        order = heights.argsort(dim=1, descending=True, stable=True)
        peaks.append(rotations.view(-1, count, 3, 3).take_along_dim(order[..., None, None], 1))
    return torch.cat(peaks)


def _starts(coefficients: Tensor, count: int, least: float | None = None) -> Tensor:
    """The grid's highest points that lie apart. The first stands in for those below ``least`` times its height."""
    grid = torch.from_numpy(rotation_grid(_SEARCH_POINTS))
    values = coefficients @ torch.from_numpy(grid_basis(_SEARCH_POINTS, fourier_degree(coefficients))).T
    if least is not None:
        values.masked_fill_(values < least * values.amax(1, keepdim=True), -math.inf)
    first = values.argmax(1)
    starts = []
    for _ in range(count):
        heights, places = values.max(1)
        if least is not None and heights.isinf().all():
            break
        best = grid[places.where(heights.isfinite(), first)]
        starts.append(best)
        traces = best.flatten(1) @ grid.flatten(1).T
        values.masked_fill_(traces > 1 + 2 * math.cos(_PEAK_SPACING), -math.inf)
    return torch.stack(starts, 1)


def _climb(coefficients: Tensor, rotations: Tensor, steps: int) -> Tensor:
    """Newton's method. It ends on the peak itself, so the grid leaves no mark and the result turns with the input."""
    first, second = map(torch.from_numpy, _derivatives(fourier_degree(coefficients)))
    for _ in range(steps):
        local = recentre(coefficients, rotations)
        slope = local @ first.T
        curvature, axes = torch.linalg.eigh((local @ second.T).view(-1, 3, 3))
        # Taking each curvature's size makes the step go uphill, also from a saddle or along a ridge.
        floor = 1e-6 * curvature.abs().amax(1, keepdim=True) + 1e-100
        step = (axes.mT @ slope[..., None])[..., 0] / curvature.abs().maximum(floor)
        step = (axes @ step.clamp(-_LONGEST_STEP, _LONGEST_STEP)[..., None])[..., 0]
        rotations = rotations @ torch.from_numpy(Rotation.from_rotvec(step.numpy()).as_matrix())
    return rotations


@functools.cache
def _derivatives(degree: int) -> tuple[np.ndarray, np.ndarray]:
    """The 3 first and the 9 second derivatives of `fourier_basis` at the identity, by the rotation vector."""
    small = 1e-5
    turns = torch.from_numpy(Rotation.from_rotvec(small * np.eye(3)).as_matrix())
    first = []
    second = []
    for each in range(1, degree + 1):
        matrices = wigner_d(each, turns)
        generators = (matrices - matrices.mT) / (2 * small)
        products = generators[:, None] @ generators
        first.append(generators.mT.flatten(1))
        second.append((products + products.mT).flatten(2).flatten(0, 1) / 2)
    return torch.cat(first, 1).numpy(), torch.cat(second, 1).numpy()


class Belief(NamedTuple):
    """A density as weighted rotations, in float64: its highest ``peak``, times each of the ``offsets``."""

    peak: Tensor
    offsets: Tensor
    weights: Tensor

    def near(self, rotation: Tensor) -> float:
        """The probability of being within 15° of that rotation."""
        traces = self.offsets.flatten(1) @ (self.peak.T @ rotation).flatten()
        return min(float(self.weights[traces > 1 + 2 * math.cos(_NEAR)].sum()), 1.0)

    def near_axis(self, direction: Tensor, axis: Tensor) -> float:
        """The probability of taking that axis to within 15° of that direction."""
        cosines = self.offsets.flatten(1) @ (self.peak.T @ direction).outer(axis).flatten()
        return min(float(self.weights[cosines > math.cos(_NEAR)].sum()), 1.0)


def beliefs(coefficients: Tensor) -> Iterator[Belief]:
    """Each row's function, read as a log-density.

    A sharp peak slips between the points of any grid, or falls on one and takes too much. So each high peak gets a
    ball of points of its own, which crowd towards its top, and the grid weighs only what lies outside those.
    """
    degree = fourier_degree(coefficients)
    grid = torch.from_numpy(rotation_grid(_MASS_POINTS))
    ball, log_volumes, ball_basis = map(torch.from_numpy, _ball(degree))
    for chunk in coefficients.detach().cpu().double().split(_MASS_CHUNK) if len(coefficients) else ():
        peaks = _high_peaks(chunk)[0][:, 0]
        centred = recentre(chunk, peaks)  # From here on, no gauge can change anything.
        high, chosen = _high_peaks(centred)
        in_balls = recentre(centred[chosen.nonzero()[:, 0]], high[chosen]) @ ball_basis.T + log_volumes
        on_grid = centred @ torch.from_numpy(grid_basis(_MASS_POINTS, degree)).T - math.log(len(grid))
        counts = chosen.sum(1).tolist()
        rows = zip(peaks, high[chosen].split(counts), in_balls.split(counts), on_grid, strict=True)
        for peak, centres, inside, outside in rows:
            kept = outside > inside.max() + math.log(_NEGLIGIBLE)
            points = grid[kept]
            is_outside = (points.flatten(1) @ centres.flatten(1).T).amax(1) <= 1 + 2 * math.cos(_NEAR)
            offsets = torch.cat([(centres[:, None] @ ball).flatten(0, 1), points[is_outside]])
            yield Belief(peak, offsets, torch.cat([inside.flatten(), outside[kept][is_outside]]).softmax(0))


def axis_probabilities(coefficients: Tensor, rotation: Tensor, axis: Tensor) -> Tensor:
    """Roughly, each row's probability of taking an axis to within 20° of where the rotation does."""
    grid = torch.from_numpy(rotation_grid(_SEARCH_POINTS))
    basis = torch.from_numpy(grid_basis(_SEARCH_POINTS, fourier_degree(coefficients)))
    values = recentre(coefficients, rotation.expand(len(coefficients), 3, 3)) @ basis.T
    return values.softmax(1)[:, grid @ axis @ axis > math.cos(_ROUGHLY)].sum(1)


def _high_peaks(coefficients: Tensor) -> tuple[Tensor, Tensor]:
    """Each function's high peaks, highest first, with a mask of those whose balls meet no higher one's.

    A peak of under half the full height is either broad or negligible, and is not looked for.
    """
    if not coefficients.isfinite().all():
        raise ValueError(_NOT_FINITE)
    degree = fourier_degree(coefficients)
    peaks = _starts(coefficients, _MOST_PEAKS, least=0.5)
    chosen = torch.ones(peaks.shape[:2], dtype=torch.bool)
    chosen[:, 1:] = (peaks[:, 1:] != peaks[:, :1]).flatten(2).any(2)
    repeated = coefficients[chosen.nonzero()[:, 0]]
    peaks[chosen] = _climb(repeated, peaks[chosen], _STEPS)
    heights = coefficients.new_full(chosen.shape, -math.inf)
    heights[chosen] = (repeated * fourier_basis(peaks[chosen], degree)).sum(1)
    order = heights.argsort(dim=1, descending=True, stable=True)
    peaks = peaks.take_along_dim(order[..., None, None], 1)
    chosen = chosen.take_along_dim(order, 1)

    meets = peaks.flatten(2) @ peaks.flatten(2).mT > 1 + 2 * math.cos(2 * _NEAR)
    for number in range(1, peaks.size(1)):
        chosen[:, number] &= ~(meets[:, number, :number] & chosen[:, :number]).any(1)
    return peaks, chosen


@functools.cache
def _ball(degree: int) -> tuple[np.ndarray, np.ndarray, np.ndarray]:
    """Rotations within 15° of the identity, the log of each one's share of all rotations, and `fourier_basis` there."""
    nodes, weights = np.polynomial.legendre.leggauss(_SHELLS)
    root = (nodes + 1) / 2
    angles = _NEAR * root**2
    volumes = weights * _NEAR * root * 2 * np.sin(angles / 2) ** 2 / np.pi

    number = np.arange(_DIRECTIONS)
    height = 1 - (2 * number + 1) / _DIRECTIONS
    around = np.sqrt(1 - height**2) * np.exp(1j * np.pi * (3 - math.sqrt(5)) * number)
    directions = np.stack([around.real, around.imag, height], 1)
    rotations = Rotation.from_rotvec((angles[:, None, None] * directions).reshape(-1, 3)).as_matrix()
    log_volumes = np.log(volumes / _DIRECTIONS).repeat(_DIRECTIONS)
    return rotations, log_volumes, fourier_basis(torch.from_numpy(rotations), degree).numpy()
