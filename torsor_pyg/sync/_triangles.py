"""Judging edges by their triangles, before anything is solved. A triangle that closes vouches for its three edges."""

from typing import NamedTuple

import numpy as np

from .._graphs import short_cycles
from ._links import Links
from ._motions import invert

_TRIANGLES = 2**19  # In all, as far as the two limits for an edge allow.
_FEWEST = 8
_MOST = 128
_CHUNK = 4096
_ROUNDS = 6
_LEVELLING = 0.4
# A triangle closes if it misses by less than this, or than a few times what the best of them do.
_ANGLE = np.radians(3.5)
_BEST_SHARE = 0.01
_TIMES_THE_BEST = 2.5
_TIMES_THE_USUAL = 24  # The same for the square of its translation, over the lower quartile of those.
# Each edge also gets one made-up triangle, which settles its share where no real one counts.
_PRIOR_VOICE = 0.01
_PRIOR_SHARE = 0.1


class Votes(NamedTuple):
    """For each edge.

    Attributes:
        share: That of its triangles that close, each weighed by the shares of its other two edges. The best has 1.
        voice: The sum of those weights.
        triangles: The number of its triangles, up to a limit.
    """

    share: np.ndarray
    voice: np.ndarray
    triangles: np.ndarray


def vote(links: Links) -> Votes:
    size = len(links.u)
    limit = int(np.clip(_TRIANGLES // size, _FEWEST, _MOST))
    triangles = short_cycles(links.u, links.v, links.num_nodes, 3, limit, np.arange(size))
    if not len(triangles):
        return Votes(np.ones(size), np.zeros(size), np.zeros(size, int))
    closes = _closeness(links, triangles)
    edge, second, third = np.ascontiguousarray(triangles.T) % size

    share = np.ones(size)
    for _ in range(_ROUNDS):
        weight = share[second] * share[third]
        voice = np.bincount(edge, weight, size)
        share = (np.bincount(edge, weight * closes, size) + _PRIOR_VOICE * _PRIOR_SHARE) / (voice + _PRIOR_VOICE)
        # A node with few good edges still needs its best ones to be heard.
        best = np.zeros(links.num_nodes)
        np.maximum.at(best, links.u, share)
        np.maximum.at(best, links.v, share)
        share /= (best[links.u] * best[links.v]) ** _LEVELLING
        share /= share.max()
    return Votes(share, voice, np.bincount(edge, minlength=size))


def _closeness(links: Links, triangles: np.ndarray) -> np.ndarray:
    """From 1 for a triangle that closes, down to 0."""
    psi = links.psi.copy()
    psi[:, :-1, -1] /= links.typical_length()
    turns, shifts = cycle_misses(psi.astype(np.float32), triangles, links.has_translations)
    stride = 1 + len(turns) // 20_000
    strain = turns / max(_ANGLE**2, _TIMES_THE_BEST**2 * np.quantile(turns[::stride], _BEST_SHARE))
    if links.has_translations:
        # A turn says nothing of lengths, so the triangles that close in it show how well translations can.
        usual = np.quantile(shifts[strain <= max(1, strain.min())], 0.25)
        strain += shifts / max(_TIMES_THE_USUAL * usual, 1e-6)
    return (1 + strain) ** -2


def cycle_misses(psi: np.ndarray, cycles: np.ndarray, has_translations: bool) -> np.ndarray:
    """By how much the way round each cycle misses its first edge, ``[2, C]``: the squares of `Links.misses`.

    Args:
        psi: Homogeneous matrices, one for each edge.
        cycles: As `short_cycles` gives them.
        has_translations: If false, those are left out.
    """
    dim = psi.shape[1] - 1
    # With the long axis innermost, small matrices multiply several times as fast.
    steps = np.concatenate([psi, invert(psi)])[:, :dim, : dim + has_translations].transpose(1, 2, 0).copy()
    misses = np.zeros((2, len(cycles)), psi.dtype)
    for start in range(0, len(cycles), _CHUNK):
        rows = slice(start, start + _CHUNK)
        first, *others = cycles[rows].T
        way = steps.take(others[0], 2)
        for step in others[1:]:
            onward = np.einsum("ijn,jkn->ikn", way[:, :dim], steps.take(step, 2))
            onward[:, dim:] += way[:, dim:]
            way = onward
        gap = way - steps.take((first + len(psi)) % (2 * len(psi)), 2)
        misses[0, rows] = np.einsum("ijn,ijn->n", gap[:, :dim], gap[:, :dim]) / 2
        misses[1, rows] = np.einsum("ijn,ijn->n", gap[:, dim:], gap[:, dim:])
    return misses
