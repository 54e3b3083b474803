"""`torsor train` on ETH-80's photographs, over five random splits of five and five objects.

Run `python -m benchmarks.views.eth80 ROOT RUNS`.

ROOT holds <class>/<split>/<object>/{images,masks}, and its own splits are ignored. Runs resume in RUNS. The frozen
encoder's answer for each picture is kept there too, so only the first run's time is that of a cold start.
"""

import hashlib
import json
import random
import statistics
import sys
import time
from collections.abc import Callable, Sequence
from pathlib import Path

import torch
from PIL import Image
from torch import Tensor
from torch_geometric.data import Data

from benchmarks.common import save
from torsor_pyg._tasks import outputs
from torsor_pyg.datasets import PhotoMultiView
from torsor_pyg.inference import Checkpoint, Viewpoint, evaluate
from torsor_pyg.models import PretrainedEncoder
from torsor_pyg.nn import RotationDensity
from torsor_pyg.render import view_graph
from torsor_pyg.train import TrainConfig, fit

SPLITS = 5
DRAWS = 5  # Of each object's views, where a test takes some at random.
VIEWS = 41
ANGLES = "{polar}-{azimuth}"
WITH_A_FRONT = ("car", "cow", "dog", "horse")
ARMS = {
    "trained": {"angles": ANGLES},
    "untrained": {"angles": ANGLES, "epochs": 0},
    "no_poses": {},
    "orient": {"angles": ANGLES, "orient": True},
}


def remember_encodings(folder: Path) -> None:
    forward = PretrainedEncoder.forward

    def remembered(encoder: PretrainedEncoder, images: Tensor) -> Tensor:
        files = [folder / hashlib.sha1(image.numpy().tobytes()).hexdigest() for image in images]
        if new := [row for row, file in enumerate(files) if not file.exists()]:
            for row, feature_map in zip(new, forward(encoder, images[new]), strict=True):
                torch.save(feature_map.half(), folder / "partial")  # As training caches them.
                (folder / "partial").replace(files[row])
        return torch.stack([torch.load(file) for file in files]).float()

    folder.mkdir(parents=True, exist_ok=True)
    PretrainedEncoder.forward = remembered


def objects_of(root: Path) -> dict[str, list[Path]]:
    classes = sorted({path.parts[-4] for path in root.glob("*/*/*/images")})
    return {name: sorted(root.glob(f"{name}/*/*"), key=lambda path: path.name) for name in classes}


def link_split(root: Path, seed: int, out: Path) -> Path:
    chance = random.Random(seed)
    for name, objects in objects_of(root).items():
        for place, folder in enumerate(chance.sample(objects, len(objects))):
            link = out / name / ("train" if place < len(objects) // 2 else "test") / folder.name
            link.parent.mkdir(parents=True, exist_ok=True)
            if not link.exists():
                link.symlink_to(folder.absolute())
    return out


def write_off_centre(root: Path, out: Path) -> Path:
    """Each picture and its mask, at a random place in a frame 1.5 times as large."""
    for picture in sorted(root.glob("*/*/*/images/*")):
        (mask,) = picture.parents[1].glob(f"masks/{picture.stem}*")
        chance = random.Random(picture.name)
        side = Image.open(picture).width
        corner = chance.randint(0, side // 2), chance.randint(0, side // 2)
        for file, background in ((picture, "navy"), (mask, "black")):
            copy = out / file.relative_to(root).with_suffix(".png")
            if not copy.exists():
                frame = Image.new("RGB", (3 * side // 2,) * 2, background)
                frame.paste(Image.open(file), corner)
                copy.parent.mkdir(parents=True, exist_ok=True)
                frame.save(copy)
    return out


def some(data: Data, views: Tensor, *, posed: bool = True) -> Data:
    known = None if posed else torch.zeros(len(views), dtype=torch.bool)
    return view_graph(data.basis.mT[views], data.image[views], posed=known).update({"y": data.y})


def singles(objects: Sequence[Data]) -> list[Data]:
    return [some(data, view[None]) for data in objects for view in torch.arange(VIEWS)]


def draws(objects: Sequence[Data]) -> Tensor:
    """Random orders of each object's views, which are the same for every arm."""
    generator = torch.Generator().manual_seed(0)
    return torch.rand(DRAWS, len(objects), VIEWS, generator=generator).argsort(2)


def few_views(checkpoint: Checkpoint, objects: Sequence[Data], *, posed: bool) -> dict[str, float]:
    scores = {}
    for count in (2, 3):
        results = [
            evaluate(
                checkpoint.model, [some(*pair, posed=posed) for pair in zip(objects, draw[:, :count], strict=True)]
            )
            for draw in draws(objects)
        ]
        scores |= {f"{key}_{count}_views": statistics.mean(each[key] for each in results) for key in results[0]}
    return scores


def same_object(checkpoint: Checkpoint, objects: Sequence[Data]) -> float:
    hits = []
    for draw in draws(objects):
        first, second = (
            outputs(checkpoint.model, list(map(some, objects, views))).descriptor
            for views in (draw[:, :6], draw[:, 6:12])
        )
        hits.append((first @ second.T).argmax(1) == torch.arange(len(objects)))
    return 100 * torch.cat(hits).double().mean().item()


def angle_errors(found: Tensor, objects: Sequence[Data], classes: Sequence[str]) -> dict[str, float]:
    """``found`` has a camera-to-world rotation for each picture. One from straight above has no azimuth."""
    guess, truth = (
        torch.tensor([[point.azimuth, point.elevation] for point in (Viewpoint(each, 1) for each in rotations)])
        for rotations in (found, torch.cat([data.basis for data in objects]))
    )
    error = ((guess - truth + 180) % 360 - 180).abs()
    has_front = torch.tensor([classes[int(data.y)] in WITH_A_FRONT for data in objects]).repeat_interleave(VIEWS)
    azimuth = error[has_front & (truth[:, 1] < 89), 0]
    return {
        "elevation_median": error[:, 1].median().item(),
        "elevation_mean": error[:, 1].mean().item(),
        "azimuth_median": azimuth.median().item(),
        "azimuth_mean": azimuth.mean().item(),
    }


def nearest_picture(checkpoint: Checkpoint, training: Sequence[Data], test: Sequence[Data]) -> Tensor:
    """The control for orientation: the camera of the training picture with the most similar descriptor."""
    known, asked = (outputs(checkpoint.model, singles(objects)).descriptor for objects in (training, test))
    return torch.cat([data.basis for data in training])[(asked @ known.T).argmax(1)]


def measure(arm: str, checkpoint: Checkpoint, split: Path, moved: Path, cache: Path) -> dict[str, float]:
    options = {"num_views": VIEWS, "image_size": 112, "masks": True, "angles": ANGLES, "basis": True}
    dataset = PhotoMultiView(split, False, cache_dir=cache, log=False, **options)
    test = list(dataset)
    if arm == "orient":
        to_camera, _ = RotationDensity.mode(outputs(checkpoint.model, singles(test)).density)
        return angle_errors(to_camera.mT, test, dataset.classes)

    scores = few_views(checkpoint, test, posed=arm != "no_poses")
    if arm != "no_poses":
        scores["one_photograph"] = evaluate(checkpoint.model, singles(test))["accuracy"]
        scores["same_object"] = same_object(checkpoint, test)
        off_centre = evaluate(checkpoint.model, checkpoint.test_split(moved, cache_dir=cache, log=False))
        scores |= {f"{key}_off_centre": value for key, value in off_centre.items()}
    if arm == "untrained":
        training = list(PhotoMultiView(split, True, cache_dir=cache, log=False, **options))
        scores |= angle_errors(nearest_picture(checkpoint, training, test), test, dataset.classes)
    return scores


def once(file: Path, work: Callable[[], dict[str, float]]) -> dict[str, float]:
    if not file.exists():
        file.write_text(json.dumps(work()))
    return json.loads(file.read_text())


def run_arm(arm: str, split: Path, moved: Path) -> dict[str, float]:
    run = split.with_name(arm)
    cache = split.with_name("cache")

    def train() -> dict[str, float]:
        start = time.process_time()
        metrics = fit(split, run, TrainConfig.for_pictures(**ARMS[arm]), cache_dir=cache, progress=False)
        return metrics | {"core_seconds": time.process_time() - start}

    trained = once(run.with_suffix(".trained"), train)
    return trained | once(run.with_suffix(".measured"), lambda: measure(arm, Checkpoint.load(run), split, moved, cache))


def main(root: Path, runs: Path) -> None:
    remember_encodings(runs / "encodings")
    moved = write_off_centre(root, runs / "off_centre")
    results: dict[str, dict[str, list[float]]] = {arm: {} for arm in ARMS}
    for seed in range(SPLITS):
        trees = link_split(root, seed, runs / f"{seed}/split"), link_split(moved, seed, runs / f"{seed}/moved")
        for arm in ARMS:
            for key, value in run_arm(arm, *trees).items():
                results[arm].setdefault(key, []).append(round(value, 1))
    means = {arm: {key: round(statistics.mean(each), 1) for key, each in rows.items()} for arm, rows in results.items()}
    save("eth80", {"means": means, "splits": results})


if __name__ == "__main__":
    main(*map(Path, sys.argv[1:]))
