"""Edges in the order that the kernels walk them."""

from typing import NamedTuple

import torch
from torch import Tensor

from ._runtime import backend, empty

_MAX_INDEX = 2**31 - 1


class Edges(NamedTuple):
    """A graph's edges, grouped by receiver and, where a backward pass may follow, by sender too.

    ``links[pointer[v]:pointer[v + 1]]`` holds a ``(neighbour, edge)`` pair for each edge into v, in int32.
    """

    pointer: Tensor
    links: Tensor
    back_pointer: Tensor | None
    back_links: Tensor | None

    @classmethod
    def sort(
        cls, sender: Tensor, receiver: Tensor, num_senders: int, num_receivers: int, *, back: bool = True
    ) -> "Edges":
        pointer, links, *reverse = _sort(sender, receiver, num_senders, num_receivers, back)
        return cls(pointer, links, *(reverse or (None, None)))


@torch.library.custom_op("torsor_pyg::sort_edges", mutates_args=())
def _sort(sender: Tensor, receiver: Tensor, num_senders: int, num_receivers: int, back: bool) -> list[Tensor]:
    if max(len(sender), num_senders, num_receivers) > _MAX_INDEX:
        raise ValueError(f"A graph may have {_MAX_INDEX} nodes and edges at most. Train on sampled mini-batches.")
    sender, receiver = sender.long().contiguous(), receiver.long().contiguous()
    check_indices(sender, num_senders)
    check_indices(receiver, num_receivers)
    out = _empty_edges(sender, receiver, num_senders, num_receivers, back)
    backend(sender).sort(out, sender, receiver)
    return out


@_sort.register_fake
def _empty_edges(sender: Tensor, receiver: Tensor, num_senders: int, num_receivers: int, back: bool) -> list[Tensor]:
    shapes = [
        shape for count in (num_receivers, num_senders)[: 1 + back] for shape in ((count + 1,), (sender.size(0), 2))
    ]
    return [empty(sender, *shape, dtype=torch.int32) for shape in shapes]


def check_indices(index: Tensor, num_nodes: int, name: str = "edge_index") -> None:
    """Raise unless every entry of ``index`` names one of ``num_nodes`` nodes."""
    if index.numel():
        low, high = map(int, index.aminmax())
        if low < 0 or high >= num_nodes:
            raise ValueError(
                f"{name} names node {low if low < 0 else high}, but there are {num_nodes} nodes. "
                "Number the nodes from 0, with one row of features for each."
            )
