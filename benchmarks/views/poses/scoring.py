"""Each job's figures, with the symmetric classes apart."""

import torch
from torch import Tensor

from benchmarks.views.corruptions import occlusion
from torsor_pyg._tasks import Task
from torsor_pyg._tasks._orientation import orientation_scores
from torsor_pyg.datasets._internal import MultiView
from torsor_pyg.inference import evaluate
from torsor_pyg.nn import RotationDensity, RotationDensityLoss
from torsor_pyg.transforms import RandomGauge

HIDDEN = 0.5
GAUGED_OBJECTS = 128
# The classes whose objects mostly look the same after some turn about their upright axis.
SYMMETRIC = {"bathtub", "bottle", "bowl", "cone", "cup", "curtain", "door", "flower_pot", "glass_box", "lamp"}
SYMMETRIC |= {"plant", "stool", "table", "tent", "vase"}


def groups(dataset: MultiView) -> dict[str, Tensor]:
    symmetric = torch.tensor([name in SYMMETRIC for name in dataset.classes])[dataset.labels]
    return {"symmetric": symmetric, "other": ~symmetric}


def by_symmetry(found: Tensor, true: Tensor, confidence: Tensor, dataset: MultiView) -> dict[str, float]:
    scores = orientation_scores(found, true, confidence) | {"mean_confidence": 100 * float(confidence.mean())}
    for name, rows in groups(dataset).items():
        part = orientation_scores(found[rows], true[rows], confidence[rows])
        scores |= {f"{name}_{key}": part[key] for key in ("up", "rotation")}
    return scores


def score_orientation(task: Task, dataset: MultiView) -> dict[str, float]:
    outputs, true = task.predict(task.model, dataset)
    found, confidence = RotationDensity.mode(outputs.density)
    scores = by_symmetry(found, true, confidence, dataset)
    scores["log_density"] = -float(RotationDensityLoss()(outputs.density, true))

    chosen = torch.randperm(len(dataset))[:GAUGED_OBJECTS]
    gauged = [RandomGauge()(dataset[index]) for index in chosen.tolist()]
    turned, _ = RotationDensity.mode(task.predict(task.model, gauged)[0].density)
    gauges = torch.stack([data.gauge[0] for data in gauged])
    return scores | {"worst_gauge_error": float((gauges @ turned - found[chosen]).abs().max())}


def score_no_labels(task: Task, dataset: MultiView) -> dict[str, float]:
    outputs, targets = task.predict(task.model, dataset)
    scores = task.scores(outputs, targets)
    for name, objects in groups(dataset).items():
        rows = objects.repeat_interleave(len(outputs.descriptor) // len(dataset))
        part = type(outputs)(*(column[rows] for column in outputs))
        scores[f"{name}_rotation"] = task.scores(part, [column[rows] for column in targets])["rotation"]
    return scores


def score_occlusion(task: Task, dataset: MultiView) -> dict[str, float]:
    hidden = evaluate(task.model, [occlusion(HIDDEN)(data) for data in dataset])
    return hidden | {f"clean_{key}": value for key, value in evaluate(task.model, dataset).items()}


BY_JOB = {"orientation": score_orientation, "no_labels": score_no_labels, "occlusion": score_occlusion}
