"""Where a model runs: its device, and the processes that share its work."""

from collections.abc import Callable
from typing import Any, TypeVar

import torch
from torch import distributed as group

T = TypeVar("T")


def choose_device(name: str | torch.device) -> torch.device:
    """The device of that name, which must exist. ``"auto"`` is an NVIDIA GPU where there is one, and else the CPU.

    Apple's GPU is never chosen unasked: it has no float64, and cannot pool images of every size.
    """
    if name == "auto":
        return torch.device("cuda" if torch.cuda.is_available() else "cpu")
    try:
        device = torch.device(name)
        torch.empty(0, device=device)
    except (RuntimeError, AssertionError, ImportError, TypeError):
        raise ValueError(f"This machine has no {name} device for torch. Use 'auto' or 'cpu'.") from None
    return device


def own_share(items: list[T], distributed: bool) -> list[T]:
    return items[group.get_rank() :: group.get_world_size()] if distributed else items


def together(work: Callable[[], T], distributed: bool) -> list[T]:
    """What ``work`` gives in each process. Bad input in any is raised in all, so that none is left waiting."""
    if not distributed:
        return [work()]
    if not group.is_available() or not group.is_initialized():
        raise ValueError("distributed=True needs a process group. Call torch.distributed.init_process_group first.")
    outcome: T | Exception
    try:
        outcome = work()
    except (ValueError, OSError) as error:
        outcome = error
    outcomes: list[Any] = [None] * group.get_world_size()
    group.all_gather_object(outcomes, outcome)
    for each in outcomes:
        if isinstance(each, Exception):
            raise each
    return outcomes
