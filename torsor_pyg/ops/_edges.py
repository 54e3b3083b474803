"""Edges in the form that the kernels walk."""

from typing import NamedTuple

import torch
from torch import Tensor

from .._upstream import assert_on_device
from ._backend import backend_for, kernels
from ._operator import define
from ._runtime import empty

MAX_INDEX = 2**31 - 1


class Edges(NamedTuple):
    """A graph's edges, all in int32 and in range.

    Attributes:
        sender: Each edge's sender.
        receiver: Each edge's receiver.
        pointer: Node v has ``pointer[v + 1] - pointer[v]`` edges into it.
        links: ``links[pointer[v]:pointer[v + 1]]`` holds a ``(sender, edge)`` pair for each of them. Unsorted edges
            have none.
        back_pointer: The pointer of the reversed graph, where a backward pass may follow.
        back_links: Its links.
    """

    sender: Tensor
    receiver: Tensor
    pointer: Tensor
    links: Tensor | None
    back_pointer: Tensor | None
    back_links: Tensor | None

    @staticmethod
    def sort(sender: Tensor, receiver: Tensor, num_senders: int, num_receivers: int, *, back: bool = True) -> "Edges":
        """Edges for many calls."""
        found = _sort_edges(sender, receiver, num_senders, num_receivers, back)
        return Edges(*found) if back else Edges(found[0], found[1], found[2], found[3], None, None)

    @staticmethod
    def for_one_call(sender: Tensor, receiver: Tensor, num_senders: int, num_receivers: int) -> "Edges":
        """Edges that are sorted only if they must be."""
        if must_sort(sender):
            return Edges.sort(sender, receiver, num_senders, num_receivers, back=torch.is_grad_enabled())
        sender, receiver, pointer, back_pointer = _count_edges(sender, receiver, num_senders, num_receivers)
        return Edges(sender, receiver, pointer, None, back_pointer, None)

    def reverse(self) -> "Edges":
        assert self.back_pointer is not None
        return Edges(self.receiver, self.sender, self.back_pointer, self.back_links, self.pointer, self.links)


EDGES_SCHEMA = "Tensor sender, Tensor receiver, Tensor pointer, Tensor? links, Tensor? back_pointer, Tensor? back_links"


def must_sort(like: Tensor) -> bool:
    """Atomic additions need no sort, but their order changes from run to run."""
    backend = backend_for(like)
    return backend is None or not backend.has_atomics or torch.are_deterministic_algorithms_enabled()


def check_indices(index: Tensor, num_nodes: int, name: str = "edge_index") -> None:
    """Raise unless every entry of ``index`` names one of ``num_nodes`` nodes."""
    if index.numel():
        low, high = map(int, index.aminmax())
        if low < 0 or high >= num_nodes:
            raise ValueError(
                f"{name} names node {low if low < 0 else high}, but there are {num_nodes} nodes. "
                "Number the nodes from 0, with one row of features for each."
            )


def _in_range(index: Tensor, num_nodes: int) -> Tensor:
    """A copy in int32 that a kernel can follow safely, even before a GPU has reported a bad index."""
    if max(index.size(0), num_nodes) > MAX_INDEX:
        raise ValueError(f"A graph may have {MAX_INDEX} nodes and edges at most. Train on sampled mini-batches.")
    copy = empty(index, index.size(0), dtype=torch.int32).copy_(index)
    if index.is_cpu or num_nodes == 0:
        check_indices(index, num_nodes)
        return copy
    return copy.clamp_(0, num_nodes - 1)


def _sort(sender: Tensor, receiver: Tensor, num_senders: int, num_receivers: int, back: bool) -> list[Tensor]:
    ends = [_in_range(sender, num_senders), _in_range(receiver, num_receivers)]
    if not sender.is_cpu:
        unchanged = (ends[0] == sender) & (ends[1] == receiver)
        assert_on_device(unchanged.all(), "edge_index or batch names a node or a graph that does not exist.")
    sides = _empty_sides(sender, num_senders, num_receivers, back)
    kernels(sender).sort(sides[::2], sides[1::2], *ends)
    return [*ends, *sides]


def _fake_sort(sender: Tensor, receiver: Tensor, num_senders: int, num_receivers: int, back: bool) -> list[Tensor]:
    return [*_empty_ends(sender), *_empty_sides(sender, num_senders, num_receivers, back)]


def _empty_ends(sender: Tensor) -> list[Tensor]:
    return [sender.new_empty(sender.size(0), dtype=torch.int32) for _ in range(2)]


def _empty_sides(sender: Tensor, num_senders: int, num_receivers: int, back: bool) -> list[Tensor]:
    sides = []
    for count in (num_receivers, num_senders) if back else (num_receivers,):
        sides.append(empty(sender, count + 1, dtype=torch.int32))
        sides.append(empty(sender, sender.size(0), 2, dtype=torch.int32))
    return sides


def _count(sender: Tensor, receiver: Tensor, num_senders: int, num_receivers: int) -> list[Tensor]:
    found = [_in_range(sender, num_senders), _in_range(receiver, num_receivers)]
    ones = found[0].new_ones(1).expand(sender.size(0))
    for index, count in ((receiver, num_receivers), (sender, num_senders)):
        pointer = ones.new_zeros(count + 1)
        pointer[1:].scatter_add_(0, index.long(), ones)  # On a GPU, this asserts that the index is in range.
        found.append(pointer.cumsum(0, dtype=torch.int32))
    return found


def _fake_count(sender: Tensor, receiver: Tensor, num_senders: int, num_receivers: int) -> list[Tensor]:
    pointers = [sender.new_empty(count + 1, dtype=torch.int32) for count in (num_receivers, num_senders)]
    return [*_empty_ends(sender), *pointers]


_ENDS = "Tensor sender, Tensor receiver, SymInt num_senders, SymInt num_receivers"
_sort_edges = define(f"sort_edges({_ENDS}, bool back) -> Tensor[]", _sort, _fake_sort)
_count_edges = define(f"count_edges({_ENDS}) -> Tensor[]", _count, _fake_count)
