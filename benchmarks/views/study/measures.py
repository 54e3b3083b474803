"""Everything that is measured of a trained run, on the test split."""

import functools
from pathlib import Path
from typing import Any

import torch
from torch import Tensor
from torch.nn import functional as F
from torch_geometric.data import Batch
from torch_geometric.loader import DataLoader

from benchmarks.views.study import corruptions
from benchmarks.views.study.arms import Run, UnalignedTripletLoss
from benchmarks.views.study.training import root_of, splits_of
from torsor_pyg._tasks import Classification
from torsor_pyg._tasks._metrics import average_precisions
from torsor_pyg.datasets import MeshMultiView
from torsor_pyg.models import Model, Prediction
from torsor_pyg.nn import AlignedTripletLoss, FrustrationLoss

VIEWS = (1, 2, 3, 6, 12, 20)
_READ_POSES = ("torsor", "transformer")


@functools.cache
def _batches(root: Path, cache: Path, views: int, corruption: str | None = None) -> list[Batch]:
    """The same for every run, corruptions included."""
    if corruption:
        change = (corruptions.of_views() | corruptions.of_poses())[corruption]
        clean = _batches(root, cache, views)
        torch.manual_seed(0)
        return [change(batch) for batch in clean]
    rig = {"rig": "icosahedral"} if views == 60 else {"num_views": max(VIEWS)}
    dataset = MeshMultiView(root, False, **rig, cache_dir=cache, log=False).fixed_views(views)
    return list(DataLoader(dataset, 32, shuffle=True, generator=torch.Generator().manual_seed(0)))


def _predict(model: Model, batches: list[Batch]) -> tuple[Prediction, Tensor]:
    logits, descriptors, labels = map(torch.cat, zip(*[(*model(batch), batch.y) for batch in batches], strict=True))
    return Prediction(logits, descriptors), labels


@torch.no_grad()
def measure(run: Run, data: Path, runs: Path) -> dict[str, Any]:
    splits = splits_of(run, data, runs)
    objective, batches = run.objective(splits), functools.partial(_batches, root_of(run, data), runs / "cache")
    objective.load_state_dict(torch.load(runs / run.name / "weights.pt"))
    model, usual = objective.eval().model, 60 if run.part == "icosahedral" else 12
    prediction, labels = _predict(model, batches(usual))
    results: dict[str, Any] = {f"views_{usual}": Classification.scores(prediction, labels)}
    if run.part == "modelnet40":
        right, precision = prediction.logits.argmax(1) == labels, average_precisions(prediction.descriptor, labels)
        results["classes"] = {
            name: {
                "training_objects": int((splits.training.labels == label).sum()),
                "accuracy": 100 * float(right[labels == label].double().mean()),
                "map": 100 * float(precision[labels == label].mean()),
            }
            for label, name in enumerate(splits.training.classes)
        }
    if run.part != "main":
        return results

    results["variance_ratio"] = _within_over_between(prediction.descriptor, labels)
    results |= _geometry(model, batches(12))
    if "triplet" not in run.arm:
        results |= {
            f"views_{count}": Classification.scores(*_predict(model, batches(count))) for count in VIEWS if count != 12
        }
        for name in [*corruptions.of_views(), *(corruptions.of_poses() if run.arm in _READ_POSES else ())]:
            results[name] = Classification.scores(*_predict(model, batches(12, name)))
    return results


def _within_over_between(descriptors: Tensor, labels: Tensor) -> float:
    means = torch.stack([descriptors[labels == label].mean(0) for label in range(int(labels.max()) + 1)])[labels]
    return float((descriptors - means).square().sum() / (means - descriptors.mean(0)).square().sum())


def _geometry(model: Model, batches: list[Batch]) -> dict[str, float]:
    """Squared distances between an object's unit view features, and the triplet loss, with and without transport."""
    apart, rows = FrustrationLoss(model.irreps, reduction="none"), []
    losses = AlignedTripletLoss(model.irreps), UnalignedTripletLoss(model.irreps)
    for batch in batches:
        x, psi = F.normalize(model(batch, return_features=True)[1]), batch.edge_psi
        distances = [apart(x, batch.edge_index, matrices).mean() for matrices in (psi, torch.eye(3).expand_as(psi))]
        rows.append([*distances, *(loss(x, batch.edge_index, psi, batch.batch, batch.y) for loss in losses)])
    names = [f"{what}_{how}" for what in ("view_distance", "triplet") for how in ("aligned", "unaligned")]
    return dict(zip(names, torch.tensor(rows).mean(0).tolist(), strict=True))
