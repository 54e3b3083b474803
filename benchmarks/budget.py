"""Training until a budget of CPU time is spent, so that jobs which share a machine still get equal work."""

import time
from collections.abc import Callable
from pathlib import Path

import torch
from torch import Tensor, nn

from torsor_pyg._files import replacing

SAVING_SECONDS = 60


def train_for(
    core_seconds: float,
    model: nn.Module,
    optimizer: torch.optim.Optimizer,
    loss_of: Callable[[int], Tensor],
    file: Path,
) -> int:
    """Follow the schedule of `torsor train` by the clock, and return the number of steps. ``file`` lets it resume."""
    peaks = [group["lr"] for group in optimizer.param_groups]
    steps = 0
    spent = 0.0
    if file.exists():
        state = torch.load(file)
        model.load_state_dict(state["model"])
        optimizer.load_state_dict(state["optimizer"])
        steps = state["steps"]
        spent = state["spent"]
    loss_of(steps).backward()  # Compiling the kernels is not training.

    while spent < core_seconds:
        stop = min(spent + SAVING_SECONDS, core_seconds)
        origin = time.process_time() - spent
        while spent < stop:
            done = spent / core_seconds
            for group, peak in zip(optimizer.param_groups, peaks, strict=True):
                group["lr"] = peak * min(done / 0.05, 1, (1 - done) / 0.7)
            optimizer.zero_grad()
            loss_of(steps).backward()
            optimizer.step()
            steps += 1
            spent = time.process_time() - origin
        state = {"model": model.state_dict(), "optimizer": optimizer.state_dict(), "steps": steps, "spent": spent}
        with replacing(file) as stream:
            torch.save(state, stream)
    return steps
