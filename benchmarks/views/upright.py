"""How level `orient` leaves objects, and what its confidence is worth on classes that it has never seen.

Run `python -m benchmarks.views.upright MODELNET10 RUNS [SPLIT]`, with OMP_NUM_THREADS=1.

Each of three draws holds out three classes, and trains on the other seven for 3 core-minutes, unless RUNS has that run.
Every mesh of the test split is turned at random, saved, and oriented by each model. Levelling is scored on a model's
own seven classes. The control is the same model's density alone: its mode, and its mass near that mode's up. With
`train` for SPLIT, the held-out classes' rows serve for tuning, and nothing is saved.
"""

import sys
from pathlib import Path

import numpy as np
import torch
from scipy.spatial.transform import Rotation

from benchmarks.common import save
from torsor_pyg._tasks import Objects
from torsor_pyg.inference import Checkpoint
from torsor_pyg.inference._orient import _answers, _orient_mesh
from torsor_pyg.io._internal import read_arrays, write_arrays
from torsor_pyg.train import TrainConfig, fit

MINUTES = 3
UPRIGHT_DEGREES = 10
LEVEL_DEGREES = 0.1
SURE = 0.9
DOUBTFUL = 0.6
ROW = np.dtype([(name, float) for name in ("tilt", "confidence", "control_tilt", "control_confidence")])


def tumble(meshes: list[Path], folder: Path) -> dict[Path, np.ndarray]:
    """Each turned copy, and its up."""
    ups = {}
    for path, turn in zip(meshes, Rotation.random(len(meshes), 0).as_matrix(), strict=True):
        copy = folder / f"{path.stem}.ply"
        pos, face = read_arrays(path)
        write_arrays(copy, pos @ turn.T, face)
        ups[copy] = turn[:, 2]
    return ups


def trained(root: Path, runs: Path, draw: int, known: set[str]) -> Checkpoint:
    run = runs / f"run-{draw}"
    if not (run / "metrics.json").exists():
        folder = runs / f"known-{draw}"
        folder.mkdir(parents=True, exist_ok=True)
        for name in known - {link.name for link in folder.iterdir()}:
            (folder / name).symlink_to((root / name).absolute())
        fit(folder, run, TrainConfig(orient=True, minutes=MINUTES, test=False), cache_dir=runs / "cache")
    return Checkpoint.load(run)


def answer(checkpoint: Checkpoint, ups: dict[Path, np.ndarray]) -> np.ndarray:
    """`orient`'s own steps, so that one pass of the model gives the control too."""
    rows = []
    z = torch.tensor([0, 0, 1], dtype=torch.float64)
    answers = _answers(checkpoint.model, Objects(checkpoint, list(ups), progress=True))
    for (path, up), (reading, belief) in zip(ups.items(), answers, strict=True):
        found = _orient_mesh(checkpoint, path, reading, belief, up=None, level=True, forward=False)
        control = belief.peak @ z
        rows.append((tilt(found.rotation[2], up), found.up_confidence, tilt(control, up), belief.near_axis(control, z)))
    return np.array(rows, ROW)


def tilt(found: torch.Tensor, true: np.ndarray) -> float:
    return float(np.degrees(np.arccos(np.clip(found.numpy() @ true, -1, 1))))


def figures(tilts: np.ndarray, confidence: np.ndarray) -> dict[str, float]:
    upright = tilts < UPRIGHT_DEGREES
    return {
        "objects": len(tilts),
        "upright": int(upright.sum()),
        "level": int((tilts < LEVEL_DEGREES).sum()),
        "median_tilt_of_upright": round(float(np.median(tilts[upright])), 3),
        "sure": int((confidence >= SURE).sum()),
        "sure_and_upright": int(upright[confidence >= SURE].sum()),
        "turned": int((confidence >= DOUBTFUL).sum()),
        "turned_and_upright": int(upright[confidence >= DOUBTFUL].sum()),
    }


def compare(rows: np.ndarray) -> dict[str, dict[str, float]]:
    return {
        "orient": figures(rows["tilt"], rows["confidence"]),
        "density_alone": figures(rows["control_tilt"], rows["control_confidence"]),
    }


def main(root: Path, runs: Path, split: str = "test") -> None:
    meshes = sorted(root.glob(f"*/{split}/*.off"))
    labels = [path.parts[-3] for path in meshes]
    classes = sorted(set(labels))
    ups = tumble(meshes, runs / f"tumbled-{split}")
    results: dict[str, object] = {"core_minutes": MINUTES}
    pooled: dict[str, list[np.ndarray]] = {"known": [], "unseen": []}
    for draw, held in enumerate(np.random.default_rng(0).permutation(classes)[:9].reshape(3, 3).tolist()):
        rows = answer(trained(root, runs, draw, set(classes) - set(held)), ups)
        pooled["known"].append(rows[~np.isin(labels, held)])
        pooled["unseen"].append(rows[np.isin(labels, held)])
        results[f"draw {draw}"] = {"held_out": held} | {name: compare(parts[-1]) for name, parts in pooled.items()}
    results["all"] = {name: compare(np.concatenate(parts)) for name, parts in pooled.items()}
    if split == "test":
        save("upright", results)
    else:
        print(results)


if __name__ == "__main__":
    main(Path(sys.argv[1]), Path(sys.argv[2]), *sys.argv[3:])
