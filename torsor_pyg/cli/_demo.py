"""The whole pipeline on shapes that it makes itself."""

import itertools
from contextlib import suppress
from dataclasses import replace
from pathlib import Path

import torch
from scipy.spatial.transform import Rotation

from .._tasks import Classification, Orienting, outputs
from ..datasets import write_shapes
from ..inference import Checkpoint, orient
from ..plot import plot_orientations, plot_view_graph
from ..train import TrainConfig, fit
from ..transforms import RandomGauge
from ._turned_copies import write_turned


def new_folder() -> Path:
    """The first of ``runs/demo``, ``runs/demo-2`` and so on that is free. Making it keeps another demo out."""
    for number in itertools.count(1):
        folder = Path("runs", "demo" if number == 1 else f"demo-{number}")
        folder.parent.mkdir(exist_ok=True)
        with suppress(FileExistsError):
            folder.mkdir()
            break
    return folder


def demo(out: Path, seed: int = 0, *, objects: int = 50, epochs: int = 14) -> None:
    """Fill the empty folder ``out``. It is the classifier's run, and ``upright`` inside it is the other."""
    config = TrainConfig(epochs=epochs, stored_views=24, seed=seed)
    if out.exists() and (not out.is_dir() or any(out.iterdir())):
        raise ValueError(f"{out} is not an empty folder. Choose another for the demo.")
    shapes = out / "shapes"
    write_shapes(shapes, train=objects, test=objects // 2, seed=seed)

    recognition = fit(shapes, out, config)
    checkpoint = Checkpoint.load(out)
    test = checkpoint.test_split(shapes)
    plain = outputs(checkpoint.model, test).logits
    gauged = outputs(checkpoint.model, checkpoint.test_split(shapes, transform=RandomGauge())).logits
    chair = test[int((test.labels == test.classes.index("chair")).nonzero()[0])]
    plot_view_graph(chair).savefig(out / "views.png", dpi=120)

    orientation = fit(shapes, out / "upright", replace(config, orient=True))
    _tumble(shapes, out / "tumbled", seed)
    plot_orientations(orient(Checkpoint.load(out / "upright"), out / "tumbled")).savefig(out / "upright.png", dpi=120)
    print(f"Naming held-out shapes: {Classification.summary(recognition)}")
    print(f"Relative change in the logits under a random gauge: {(gauged - plain).norm() / plain.norm():.1e}")
    print(f"Standing them upright: {Orienting.summary(orientation)}")
    print("A round shape has no front, so it can only be put the right way up.")
    print(f"Pictures: {out / 'views.png'} and {out / 'upright.png'}")


def _tumble(shapes: Path, out: Path, seed: int) -> None:
    """Write a randomly turned copy of each class's first test shape."""
    paths = [min(folder.iterdir()) for folder in sorted(shapes.glob("*/test"))]
    turns = torch.from_numpy(Rotation.random(len(paths), seed).as_matrix())
    write_turned(dict(zip(paths, turns, strict=True)), paths, out)
