"""SU(2) gauge fields on a periodic square lattice, from a Metropolis sampler, and their Wilson loops.

Nothing here uses the library, so the labels are independent of it. ``links[k, μ, i, j]`` is U_μ at the site (i, j).
"""

import math

import numba
import numpy as np
import torch
from torch import Tensor

BETAS = np.linspace(0.1, 6, 10)
HITS = 10  # Proposals for a link, which share its staples.
WARM_UP = 100
SWEEPS = 5  # Between two samples.


def sample(side: int, each: int, seed: int) -> Tensor:
    """``each`` fields for every β, in the order of `BETAS`, as complex matrices ``[count, 2, side, side, 2, 2]``."""
    generator = np.random.default_rng([seed, side])
    chains = [_chain(side, beta, each, generator) for beta in BETAS]
    a, b = torch.from_numpy(np.concatenate(chains)).unbind(-1)
    return torch.stack([a, b, -b.conj(), a.conj()], -1).unflatten(-1, (2, 2))


def wilson_loops(links: Tensor, width: int, height: int) -> Tensor:
    """Half the trace round the rectangle that has each site as its lowest corner, ``[count, side, side]``."""
    across, up = links.unbind(1)
    bottom = _line(across, width, 1)
    left = _line(up, height, 2)
    there = bottom @ left.roll(-width, 1)
    back = left @ bottom.roll(-height, 2)
    return (there * back.conj()).real.sum((-2, -1)) / 2


def _line(links: Tensor, length: int, axis: int) -> Tensor:
    line = links
    for step in range(1, length):
        line = line @ links.roll(-step, axis)
    return line


# The sampler holds an element as its first row (a, b).


@numba.njit
def _times(p, q):
    return p[0] * q[0] - p[1] * q[1].conjugate(), p[0] * q[1] + p[1] * q[0].conjugate()


@numba.njit
def _inverse(p):
    return p[0].conjugate(), -p[1]


@numba.njit
def _link(links, axis, i, j):
    row = links[axis, i % links.shape[1], j % links.shape[2]]
    return row[0], row[1]


@numba.njit
def _staples(links, axis, i, j):
    """The sum S for which the link's two plaquettes have the trace of U S."""
    di = 1 - axis
    dj = axis
    other = 1 - axis
    above = _times(_link(links, axis, i + dj, j + di), _inverse(_link(links, other, i + di, j + dj)))
    above = _inverse(_times(_link(links, other, i, j), above))
    below = _times(_link(links, axis, i - dj, j - di), _link(links, other, i + di - dj, j + dj - di))
    below = _times(_inverse(below), _link(links, other, i - dj, j - di))
    return above[0] + below[0], above[1] + below[1]


@numba.njit
def _chain(side, beta, count, generator):
    """Samples with the weight exp(β Σ ½ tr U_plaquette)."""
    links = np.zeros((2, side, side, 2), np.complex128)
    links[..., 0] = 1
    samples = np.empty((count, *links.shape), np.complex128)
    reach = 1.5 / math.sqrt(beta)
    for sweep in range(-WARM_UP, count * SWEEPS):
        for axis, i, j in np.ndindex(2, side, side):
            staples = _staples(links, axis, i, j)
            link = _link(links, axis, i, j)
            for _ in range(HITS):
                # A step is as likely as its inverse.
                a = complex(1, generator.uniform(-reach, reach))
                b = complex(generator.uniform(-reach, reach), generator.uniform(-reach, reach))
                a, b = _times((a, b), link)
                scale = 1 / math.sqrt(a.real**2 + a.imag**2 + b.real**2 + b.imag**2)
                proposal = a * scale, b * scale
                gain = beta * (_times(proposal, staples)[0].real - _times(link, staples)[0].real)
                if gain > 0 or generator.random() < math.exp(gain):
                    link = proposal
            links[axis, i, j, 0] = link[0]
            links[axis, i, j, 1] = link[1]
        if sweep >= 0:
            samples[sweep // SWEEPS] = links
    return samples
