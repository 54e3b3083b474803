"""Going down a robust loss: by plain steps while the weights still change much, and by Newton's method at the end."""

import numpy as np

from ._linear import conjugate_gradients
from ._loss import Loss, Point
from ._manifold import multipliers, relieve, retract
from ._newton import RESOLUTION
from ._objective import Metric

_SHRINK = 2
_RELAXING_STEPS = 3
_MAX_ROUNDS = 30
_MAX_INNER_STEPS = 20
# The search ends once a step of Newton's method changes no share by more. The next would change them far less.
_SETTLED = 1e-2


def anneal(loss: Loss, x: np.ndarray) -> np.ndarray:
    """Descend while the loss narrows to its own width, from one at which every edge counts."""
    graph = loss.objective.whole
    point = loss.at(x)
    width = np.zeros(len(graph.roots))
    np.maximum.at(width, graph.owner, loss.softness * point.terms)
    while (active := width > 1).any():
        width /= _SHRINK
        wider = loss.widened(np.maximum(width, 1)[graph.owner])
        point = _Step(wider, point, _metric(wider, point)).plain(active)
    return point.field


def relax(loss: Loss, x: np.ndarray) -> np.ndarray:
    """A few steps down: enough to compare the frames with others."""
    point = loss.at(x)
    metric = _metric(loss, point)
    for _ in range(_RELAXING_STEPS):
        point = _Step(loss, point, metric).plain(np.ones(len(loss.objective.whole.roots), bool))
    return point.field


def settle(loss: Loss, x: np.ndarray) -> np.ndarray:
    """Descend to a local minimum, as near as matters."""
    point = loss.at(x)
    for _ in range(_MAX_ROUNDS):
        step = _Step(loss, point, _metric(loss, point))
        point = step.newton()
        if abs(loss.shares(point) - step.shares).max() < _SETTLED:
            break
    return point.field


def _metric(loss: Loss, point: Point) -> Metric:
    """That of the reweighted squares."""
    graph = loss.objective.whole
    # The mean cosine of the residual. It is 0 on average for outliers, which would otherwise slow every step.
    firmness = np.maximum(1 - point.terms / (2 * graph.k * graph.weight), 0.1)
    return loss.objective.reweighted(loss.shares(point) * firmness).metric(point.field)


class _Step:
    """The ways down from one point."""

    def __init__(self, loss: Loss, point: Point, metric: Metric) -> None:
        self.loss = loss
        self.point = point
        self.graph = loss.objective.whole
        self.x = point.field
        self.value = loss.value(point)
        self.shares = loss.shares(point)

        pull = loss.pull(point)
        self.stiffness = multipliers(self.x, pull)
        self.downhill = -relieve(pull, self.stiffness, self.x)
        self.precondition = metric(self.x)
        self.direction = self.precondition(self.downhill)

    def plain(self, active: np.ndarray) -> Point:
        """A step of Gauss-Newton's method on the reweighted squares, which takes one linear solve."""
        return self._search(self.direction, active)

    def newton(self) -> Point:
        """A step of Newton's method."""
        curvature = self.loss.hessian(self.point)

        def hessian(y: np.ndarray) -> np.ndarray:
            return relieve(curvature(y), self.stiffness, y)

        gain = np.maximum(self.graph.inner(self.downhill, self.direction), 0) / (self.value + 1e-300)
        forcing = np.clip(gain**0.125, 1e-3, 0.3)
        found = conjugate_gradients(
            self.graph, hessian, self.precondition, self.downhill, forcing, _MAX_INNER_STEPS, self.direction
        )
        return self._search(found.solution, np.ones(len(gain), bool))

    def _search(self, step: np.ndarray, active: np.ndarray) -> Point:
        """Halve each component's step until its loss falls by enough."""
        slope = self.graph.inner(self.downhill, step)
        rounding = RESOLUTION * self.value + 1e-24 * self.loss.objective.volume
        length = active * 1.0
        for _ in range(30):
            moved = self.loss.at(retract(self.x, self.graph.spread(length) * step))
            short = active & (self.value - self.loss.value(moved) < 0.1 * length * slope - rounding)
            if not short.any():
                break
            length[short] /= 2
        return moved
