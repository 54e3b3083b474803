"""Several processes, as ``torchrun`` or SLURM's ``srun`` starts them."""

import os
import platform
from collections import Counter
from collections.abc import Sequence
from fractions import Fraction
from typing import Any, NamedTuple

import torch
from lightning.pytorch.plugins.environments import SLURMEnvironment, TorchElasticEnvironment
from torch import distributed

from .._tasks import Task, join
from ..inference._internal import together

_TERMINAL = "/dev/tty"


class Processes(NamedTuple):
    """This process's ``rank`` among ``size``, and the number of the GPU that is its own."""

    rank: int = 0
    size: int = 1
    device: int = 0

    @property
    def is_first(self) -> bool:
        return self.rank == 0


def find_processes() -> Processes:
    variables = os.environ
    if "TORCHELASTIC_RUN_ID" in variables:
        return Processes(int(variables["RANK"]), int(variables["WORLD_SIZE"]), int(variables["LOCAL_RANK"]))
    if (tasks := _slurm_tasks()) > 1:
        own_gpu = torch.cuda.device_count() == 1  # As with --gpus-per-task, which hides the others.
        return Processes(int(variables["SLURM_PROCID"]), tasks, 0 if own_gpu else int(variables["SLURM_LOCALID"]))
    return Processes()


def _slurm_tasks() -> int:
    """How many copies of this program SLURM has started. A job's script or shell is one, whatever the job reserved."""
    variables = os.environ
    if "SLURM_PROCID" not in variables or ("SLURM_PTY_PORT" in variables and _was_typed()):
        return 1
    if "SLURM_STEP_NUM_TASKS" in variables:
        return int(variables["SLURM_STEP_NUM_TASKS"])
    if variables.get("ENVIRONMENT") == "BATCH" or variables.get("SLURM_JOB_NAME") in ("bash", "interactive"):
        return 1
    return int(variables.get("SLURM_NTASKS", 1))


def _was_typed() -> bool:
    """Whether a terminal's shell started this. An ``srun`` in that shell passes on its variables, but no terminal."""
    try:
        os.close(os.open(_TERMINAL, os.O_RDONLY))
    except OSError:
        return False
    return os.getsid(0) != os.getpid()


def own_cores(processes: Processes) -> int:
    """This process's share of the cores that it may run on. All the processes must ask together."""
    allowed = os.sched_getaffinity(0) if hasattr(os, "sched_getaffinity") else range(os.cpu_count() or 1)
    cores = [(platform.node(), core) for core in allowed]
    users = Counter(core for claim in together(lambda: cores, processes.size > 1) for core in claim)
    return int(sum(Fraction(1, users[core]) for core in cores))


class Cluster(TorchElasticEnvironment):
    """Tells Lightning of the processes, so that it guesses nothing.

    Each counts as a machine with one device. That also serves machines with unequal numbers of them.
    """

    def __init__(self, processes: Processes) -> None:
        self.processes = processes

    @property
    def main_address(self) -> str:
        nodes = os.environ.get("SLURM_STEP_NODELIST", os.environ.get("SLURM_NODELIST", "127.0.0.1"))
        return os.environ.get("MASTER_ADDR") or SLURMEnvironment.resolve_root_node_address(nodes)

    @property
    def main_port(self) -> int:
        # Runs that share a machine need different ports, also if they are steps of one job.
        run = int(os.environ.get("SLURM_JOB_ID", 0)) + 101 * int(os.environ.get("SLURM_STEP_ID", 0))
        return int(os.environ.get("MASTER_PORT", 15000 + run % 10000))

    def world_size(self) -> int:
        return self.processes.size

    def global_rank(self) -> int:
        return self.processes.rank

    def node_rank(self) -> int:
        return self.processes.rank

    def local_rank(self) -> int:
        return 0


def evaluate_together(task: Task, dataset: Sequence[Any], processes: Processes) -> dict[str, float]:
    """The task's scores, with the work shared out. Each object counts once, where a sampler would pad the shares."""
    model = task.model
    for buffer in model.buffers() if processes.size > 1 else ():  # Each process has kept batch statistics of its own.
        distributed.broadcast(buffer, 0)
    own = dataset[processes.rank :: processes.size]
    shares = together(lambda: task.predict(model, own) if len(own) else None, processes.size > 1)
    return task.scores(*join([share for share in shares if share is not None]))
