"""Outliers can lead a node astray on the way down. Its neighbours' votes bring it back."""

from typing import NamedTuple

import numpy as np
from scipy.sparse import csr_array

from ._descent import relax
from ._graph import adjoint, product, rowwise
from ._loss import Loss, Point, losses

_MAX_BALLOTS = 2
_MAX_CANDIDATES = 32
# A move must gain this share of what giving up the cheapest edge costs. Smaller gains are left to the descent.
_MARGIN = 0.1


class _Votes(NamedTuple):
    """Where each edge would put one of its nodes. They are sorted by node."""

    node: np.ndarray
    edge: np.ndarray
    place: np.ndarray


def reseat(loss: Loss, field: np.ndarray) -> np.ndarray:
    """Hold ballots for as long as they lower the loss."""
    for _ in range(_MAX_BALLOTS):
        voted = _ballot(loss, loss.at(field))
        if np.array_equal(voted, field):
            break
        field = loss.cheapest([field, relax(loss, voted)])
    return field


def _ballot(loss: Loss, point: Point) -> np.ndarray:
    """The field with each node in the place, of its own and those that its edges vote for, that suits them best."""
    graph = loss.objective.whole
    votes = _collect(loss, point)
    if not len(votes.node):
        return point.field
    nodes, first, voter, sizes = np.unique(votes.node, return_index=True, return_inverse=True, return_counts=True)
    softness = loss.softness[votes.edge]

    # ‖vote - x‖² = ‖vote‖² - 2 vote·x + ‖x‖², so one sparse product weighs a candidate against all the votes.
    weight = np.broadcast_to(graph.row_weight[votes.edge], (len(voter), graph.k, 1))
    weighted = weight * votes.place
    constant = rowwise(votes.place, weighted)
    entries = np.concatenate([-2 * weighted.view(float), weight], 2).reshape(len(voter), -1)
    width = entries.shape[1]
    columns = voter[:, None] * width + np.arange(width)
    ballot = csr_array((entries.ravel(), columns.ravel(), np.arange(len(voter) + 1) * width))

    def discontent(candidate: np.ndarray) -> np.ndarray:
        squares = (abs(candidate) ** 2).sum(2, keepdims=True)
        terms = np.maximum(constant + ballot @ np.concatenate([candidate.view(float), squares], 2).ravel(), 0)
        return np.bincount(voter, losses(terms, softness * terms))

    field = point.field.copy()
    least = discontent(field[nodes]) - _MARGIN / np.maximum.reduceat(softness, first)
    for number in range(min(sizes.max(), _MAX_CANDIDATES)):
        candidate = votes.place[first + number * np.maximum(sizes, _MAX_CANDIDATES) // _MAX_CANDIDATES % sizes]
        tried = discontent(candidate)
        is_better = tried < least
        field[nodes[is_better]] = candidate[is_better]
        least[is_better] = tried[is_better]
    return field


def _collect(loss: Loss, point: Point) -> _Votes:
    """The votes for the nodes in doubt. One that has most of its edges' weight behind it can gain nothing by moving."""
    graph = loss.objective.whole
    strain = loss.softness * point.terms
    dissent = graph.reweighted(strain / (1 + strain)).degree
    is_in_doubt = dissent > 0.4 * graph.degree

    at_u = np.flatnonzero(is_in_doubt[graph.u])
    at_v = np.flatnonzero(is_in_doubt[graph.v])
    forward = product(graph.blocks[at_u], point.field[graph.v[at_u]])
    backward = product(adjoint(graph.blocks[at_v]), point.field[graph.u[at_v]])
    node = np.concatenate([graph.u[at_u], graph.v[at_v]])
    order = np.argsort(node, kind="stable")
    return _Votes(node[order], np.concatenate([at_u, at_v])[order], np.concatenate([forward, backward])[order])
