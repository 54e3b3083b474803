"""Small random arguments for each function of `Kernels`, in the form of a real call."""

from typing import Any, NamedTuple

import torch
from torch import Tensor

from . import _plain
from ._action import Action, Kind, read_layout
from ._couple import Coupling
from ._edges import Edges
from ._runtime import FEW_EDGES

_NODES = 7
_EDGES = 27  # No tile divides it.
_ELEMENTS = 3


class Form(NamedTuple):
    """All that decides, of an action and its edges, which code a back end runs and which tables it reads."""

    layout: tuple[int, ...]
    transposed: bool
    columns: int
    sources: int
    is_sorted: bool
    may_have_hubs: bool

    @staticmethod
    def of(action: Action, edges: Edges) -> "Form":
        columns = 0 if action.matrices is None else action.matrices.size(1)
        sources = 0 if action.sources is None else action.sources.size(1)
        is_large = edges.sender.size(0) > FEW_EDGES
        return Form(tuple(action.layout), action.transposed, columns, sources, edges.links is not None, is_large)


class Samples:
    """Each method gives the arguments of the function of its name. Torch's own random state is left alone."""

    def __init__(self, device: torch.device, dtype: torch.dtype) -> None:
        self._device = device
        self._dtype = dtype
        self._generator = torch.Generator(device).manual_seed(0)

    def transport(self, form: Form, weighted: bool, with_alone: bool) -> tuple[Any, ...]:
        action, edges = self._graph(form)
        weight = self._normal(edges.sender.size(0)) if weighted else None
        alone = edges.pointer.diff() == 0 if with_alone else None
        return self._features(form), weight, alone, action, edges

    def edge_sum(self, form: Form, subtract: bool) -> tuple[Any, ...]:
        return self._features(form), self._features(form), subtract, *self._graph(form)

    def outer(self, form: Form, columns: int) -> tuple[Any, ...]:
        return self._features(form), self._features(form), columns, *self._graph(form)

    def couple(self, coupling: Coupling) -> tuple[Any, ...]:
        p, q, _ = coupling.table().shape
        return self._normal(_EDGES, p, p), self._normal(_EDGES, q, q), coupling

    def wigner_table(self, couplings: tuple[Coupling, ...]) -> tuple[Any, ...]:
        """Orthogonal matrices, so that all the degrees have one size. They are reflections with their rows moved."""
        normal = torch.nn.functional.normalize(self._normal(_EDGES, 3, 1))
        identity = torch.eye(3, dtype=normal.dtype, device=self._device)
        return (identity - 2 * normal * normal.mT).roll(1, 1), couplings

    def _features(self, form: Form) -> list[Tensor]:
        width = sum(term.channels * term.dim for term in read_layout(form.layout))
        return [self._normal(_NODES, width).to(self._dtype)]

    def _graph(self, form: Form) -> tuple[Action, Edges]:
        """One node gets half of the edges, and the last gets none."""
        count = _EDGES + FEW_EDGES * form.may_have_hubs
        sender = self._whole(_NODES, count)
        receiver = self._whole(_NODES - 1, count)
        receiver[::2] = _NODES // 2
        pointer = sender.new_empty(_NODES + 1)
        links = sender.new_empty(count, 2)
        _plain.sort([pointer], [links], sender, receiver)
        return self._action(form, count), Edges(
            sender, receiver, pointer, links if form.is_sorted else None, None, None
        )

    def _action(self, form: Form, count: int) -> Action:
        matrices = self._normal(count, form.columns) if form.columns else None
        if not form.sources:
            return Action(matrices, None, None, list(form.layout), form.transposed)
        sources = torch.zeros(_ELEMENTS, form.sources, dtype=torch.int32, device=self._device)
        for term in read_layout(form.layout):
            if term.kind == Kind.PERMUTATION:
                order = self._normal(_ELEMENTS, term.dim).argsort(1)
                sources[:, term.offset : term.offset + 2 * term.dim] = torch.cat([order, order.argsort(1)], 1)
        return Action(matrices, self._whole(_ELEMENTS, count).long(), sources, list(form.layout), form.transposed)

    def _normal(self, *shape: int) -> Tensor:
        dtype = torch.promote_types(self._dtype, torch.float32)
        return torch.randn(shape, generator=self._generator, dtype=dtype, device=self._device)

    def _whole(self, bound: int, count: int) -> Tensor:
        return torch.randint(bound, (count,), generator=self._generator, dtype=torch.int32, device=self._device)
