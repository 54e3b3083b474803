"""The training loop's hooks."""

import functools
import math
import time
from collections.abc import Callable
from typing import Any

import lightning
import torch
from torch import Tensor
from torch.utils.data import DataLoader
from torch_geometric.data import Data

from .._tasks import Course, Share
from ..inference._internal import RunFolder
from ._muon import Muon
from ._processes import Processes, evaluate_together, own_cores
from ._statistics import estimate_statistics

_STATISTICS_BATCHES = 32
_SETTLED_STEPS = 200  # From here on, the running statistics are near enough to validate with.
_MAX_WORKERS = 8


class Training(lightning.LightningModule):
    """Trains, validates now and then, and after each epoch leaves its curves and a state to resume from."""

    def __init__(self, course: Course, folder: RunFolder, processes: Processes) -> None:
        super().__init__()
        self.objective = course.task  # Resume files know the weights under this name.
        self.config = course.task.config
        self.course = course
        self.seeds = functools.partial(Share(processes.rank).seeds, self.config.seed)
        self.draw = functools.partial(_draw, course.batch, self.seeds)  # Loader workers get this, and not the model.
        self.folder = folder
        self.processes = processes
        self.cores = own_cores(processes)
        self.fingerprints = [list(fingerprint) for fingerprint in course.fingerprints]
        self.losses: list[Tensor] = []
        self.curves: list[dict[str, float]] = []
        self.minutes = 0.0  # Spent so far, by all processes, if the run has a limit.
        self.loss_of: Callable[[Data], Tensor] = course.task.__call__

    def share_done(self, step: float, minutes: float) -> float:
        """Of the steps or of the minutes, whichever will run out first."""
        steps = (self.config.epochs or math.inf) * self.course.steps
        return min(1, max(step / steps, minutes / (self.config.minutes or math.inf)))

    def on_fit_start(self) -> None:
        self.origin = time.process_time() / 60 - self.minutes / self.processes.size
        if self.config.compile:
            mode = "reduce-overhead" if self.device.type == "cuda" else None
            self.loss_of = torch.compile(self.loss_of, dynamic=False, mode=mode)

    def train_dataloader(self) -> Any:
        """The next epoch's batches. Lightning asks for them before it restores its count of epochs."""
        first = len(self.curves) * self.course.steps
        steps: Any = range(first, first + self.course.steps)
        workers = self.count_workers()
        pin = workers > 0 and self.device.type == "cuda"
        return DataLoader(steps, batch_size=None, collate_fn=self.draw, num_workers=workers, pin_memory=pin)

    def count_workers(self) -> int:
        return max(1, min(_MAX_WORKERS, self.cores - 1)) if self.course.workers else 0

    def transfer_batch_to_device(self, batch: Data, device: torch.device, dataloader_idx: int = 0) -> Data:
        return batch.to(device, non_blocking=device.type == "cuda")

    def training_step(self, batch: Data, index: int) -> Tensor:
        if self.config.minutes:
            self._read_clock()
        torch.manual_seed(self.seeds(self.current_epoch * self.course.steps + index)[0])
        loss = self.loss_of(batch)
        self.losses.append(loss.detach().clone())  # It is read once an epoch, so that no step waits for a GPU.
        return loss

    def _read_clock(self) -> None:
        """All processes get the same reading, so that they keep one learning rate and stop at one step."""
        self.minutes = time.process_time() / 60 - self.origin
        if self.processes.size > 1:
            own = torch.tensor(self.minutes, device=self.device)
            self.minutes = float(self.trainer.strategy.reduce(own, reduce_op="sum"))
        self.trainer.should_stop = self.minutes >= self.config.minutes

    def on_before_optimizer_step(self, optimizer: torch.optim.Optimizer) -> None:
        if self.objective.clip:
            torch.nn.utils.clip_grad_norm_(self.parameters(), self.objective.clip)

    def on_train_epoch_end(self) -> None:
        task = self.objective
        last = self.curves[-1] if self.curves else {"step": 0}
        step = int(last["step"]) + len(self.losses)
        figures = {"loss": self._mean_loss(step)}
        before = self.share_done(last["step"], last.get("minutes", 0))
        done = self.share_done(step, self.minutes)
        is_due = int(task.validations * done) > int(task.validations * before)
        validating = is_due and len(self.course.validation) > 0
        if done == 1 or (validating and step < _SETTLED_STEPS):
            count = min(self.course.steps, _STATISTICS_BATCHES)
            estimate_statistics(task, (self.draw(i).to(self.device) for i in range(count)))
        if validating:
            scores = evaluate_together(task, self.course.validation, self.processes)
            figures |= {f"val_{name}": value for name, value in scores.items()}

        clock = {"minutes": self.minutes} if self.config.minutes else {}
        self.curves.append({"epoch": self.current_epoch + 1, "step": step, **clock, **figures})
        self.trainer.progress_bar_metrics.update({k: v for k, v in (clock | figures).items() if not math.isnan(v)})
        for logger in self.loggers:
            logger.log_metrics(figures, self.global_step)
        if self.processes.is_first:
            self.folder.write_curves(self.curves, task.metrics)
        self.trainer.save_checkpoint(self.folder.resume)

    def _mean_loss(self, step: int) -> float:
        """Over the epoch that ends with that step, and over all processes."""
        losses = self.trainer.strategy.reduce(torch.stack(self.losses)).cpu()
        self.losses.clear()
        if len(lost := (~losses.isfinite()).nonzero()):
            first = int(lost[0])
            raise ValueError(
                f"The loss is {float(losses[first])} at step {step - len(losses) + first}. Lower the learning rate."
            )
        return float(losses.mean())

    def on_save_checkpoint(self, checkpoint: dict[str, Any]) -> None:
        checkpoint["objects"] = self.course.layout
        checkpoint["fingerprints"] = self.fingerprints
        checkpoint["curves"] = self.curves

    def on_load_checkpoint(self, checkpoint: dict[str, Any]) -> None:
        # A file that has no fingerprints is compared by its layout alone.
        change = _first_change(checkpoint.get("fingerprints", self.fingerprints), self.fingerprints)
        if change or checkpoint["objects"] != self.course.layout:
            raise ValueError(
                f"The data has changed since the run in {self.folder.path} began: {change or 'its classes differ'}. "
                "Restore it, or train into another folder."
            )
        self.curves = checkpoint["curves"]
        self.minutes = self.curves[-1].get("minutes", 0.0)
        self.trainer.should_stop = self.share_done(0, self.minutes) == 1

    def configure_optimizers(self) -> Any:
        def rate(step: int) -> float:
            """A short warm-up, a plateau, then a straight line to zero. So the last weights are the ones to keep."""
            warmth = self.share_done(step + 1, self.minutes) / 0.05
            left = 1 - self.share_done(step, self.minutes)
            return min(warmth, 1, left / 0.7)

        optimizer = self.objective.make_optimizer() or Muon(self.objective, self.config.lr)
        schedule = torch.optim.lr_scheduler.LambdaLR(optimizer, rate)
        return {"optimizer": optimizer, "lr_scheduler": {"scheduler": schedule, "interval": "step"}}


def _draw(batch: Callable[[int], Data], seeds: Callable[[int], list[int]], step: Any) -> Data:
    torch.default_generator.manual_seed(seeds(step)[1])
    return batch(step)


def _first_change(before: list[list[str]], now: list[list[str]]) -> str | None:
    """How the training objects differ, from two lists of fingerprints."""
    old, new = ({name: rest for name, *rest in objects} for objects in (before, now))
    for name in sorted(old.keys() | new.keys()):
        if name not in new:
            return f"{name} is no longer among the training objects"
        if name not in old:
            return f"{name} is new among the training objects"
        if old[name] != new[name]:
            return f"{name} is not what it was"
    return None
