"""Training and scoring one entry."""

import math
from pathlib import Path
from typing import Any

import torch
from torch import Tensor

from benchmarks.budget import train_for
from benchmarks.views.corruptions import occlusion
from benchmarks.views.poses import principal_axes, scoring
from benchmarks.views.poses.controls import OwnFeatures
from benchmarks.views.poses.entries import Entry
from benchmarks.views.poses.ideas import IDEAS
from torsor_pyg._tasks import Share, ViewTask, task_for_config
from torsor_pyg._tasks._splits import Splits, load_splits
from torsor_pyg._tasks._view_task import build_model
from torsor_pyg.datasets._internal import MultiView
from torsor_pyg.inference import Checkpoint
from torsor_pyg.train._muon import Muon
from torsor_pyg.train._statistics import estimate_statistics

STATISTICS_BATCHES = 32


def run_entry(entry: Entry, data: Path, runs: Path) -> dict[str, Any]:
    splits = load_splits(data / entry.dataset, entry.config, str(runs / "cache"), log=False)
    held = splits.validation if entry.is_idea else splits.test
    torch.manual_seed(entry.seed)
    run = run_principal_axes if entry.arm == "principal_axes" else run_network
    steps, scores = run(entry, splits, held, runs / entry.name)
    rounded = {key: float(f"{value:.4g}") for key, value in scores.items() if not math.isnan(value)}
    return {"steps": steps, "scores": rounded}


def build(entry: Entry, splits: Splits) -> ViewTask:
    config = entry.config
    model = build_model(config, splits)
    if entry.arm == "without_conv":
        for layer in model.layers:
            layer.conv = OwnFeatures(layer.conv.irreps_in, layer.conv.irreps_out)
    if entry.is_idea:
        return IDEAS[entry.job][entry.arm].task(model, config)
    return task_for_config(config)(model, config)


def run_network(entry: Entry, splits: Splits, held: MultiView, out: Path) -> tuple[int, dict[str, float]]:
    task = build(entry, splits)
    batches = task.batches(splits.training, Share())
    change = occlusion(scoring.HIDDEN) if entry.job == "occlusion" else lambda batch: batch

    def loss_of(step: int) -> Tensor:
        torch.manual_seed(Share().seeds(entry.config.seed, step)[0])
        return task(change(batches[step]))

    steps = train_for(60 * entry.core_minutes, task, Muon(task, entry.config.lr), loss_of, out / "state.pt")
    estimate_statistics(task.model, (change(batches[step]) for step in range(STATISTICS_BATCHES)))
    if entry.arm == "torsor":
        classes = splits.training.classes if task.needs_classes else []
        Checkpoint(task.model, classes, splits.views).save(out / "model.pt")
    torch.manual_seed(0)
    return steps, scoring.BY_JOB[entry.job](task, held)


def run_principal_axes(entry: Entry, splits: Splits, held: MultiView, out: Path) -> tuple[int, dict[str, float]]:
    model = principal_axes.FlipScores()
    clouds = principal_axes.read_clouds(splits.training.paths)
    optimizer = torch.optim.AdamW(model.parameters(), 2e-3, weight_decay=0.1)

    def loss_of(step: int) -> Tensor:
        torch.manual_seed(1_000_000 * entry.seed + step)
        return principal_axes.draw_loss(model, clouds)

    steps = train_for(60 * entry.core_minutes, model, optimizer, loss_of, out / "state.pt")
    left, confidence = principal_axes.errors(model.eval(), principal_axes.read_clouds(held.paths))
    return steps, scoring.by_symmetry(left, torch.eye(3).expand_as(left), confidence, held)
