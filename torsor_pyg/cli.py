"""The ``torsor`` command. Each subcommand imports what it needs, so that ``--help`` does not wait for torch."""

import argparse
import itertools
import math
import sys
import warnings
from collections.abc import Mapping, Sequence
from pathlib import Path
from typing import Any, NoReturn

from . import __version__


class _Parser(argparse.ArgumentParser):
    def error(self, message: str) -> NoReturn:
        self.exit(2, f"torsor: error: {message}. See `{self.prog} --help`.\n")


def _parser() -> argparse.ArgumentParser:
    parser = _Parser(prog="torsor", description="Multi-view 3D recognition and retrieval with Torsor CNNs.")
    parser.add_argument("--version", action="version", version=__version__)
    commands = parser.add_subparsers(metavar="COMMAND", required=True)

    def command(run: Any) -> argparse.ArgumentParser:
        name, text = run.__name__.lstrip("_"), run.__doc__
        sub = commands.add_parser(
            name, help=text, description=text, argument_default=argparse.SUPPRESS, allow_abbrev=False
        )
        sub.set_defaults(command=run)
        return sub

    add = command(_demo).add_argument
    add("--out", help="a new folder for the shapes, the run and the picture (default: runs/demo, numbered if taken)")
    add("--seed", type=int, help="the seed of the shapes and the weights (default: 0)")

    add = command(_train).add_argument
    add("root", metavar="ROOT", help="a <class>/<train|test>/<mesh> tree, or a folder that contains one")
    add("--out", metavar="RUN", help="the run folder (default: runs/MODEL, numbered if taken)")
    add("--download", choices=["10", "40"], help="use that ModelNet in ROOT, and download it if it is not there")
    add("--model", choices=["torsor", "mvcnn"], help="(default: torsor)")
    add("--ignore-poses", dest="use_poses", action="store_false", help="the control: every potential is the identity")
    add("--views", type=int, help="views of a validation or test object (default: 12, or all of the rig's)")
    add("--rig", help="random, ring, icosahedron (12 views), dodecahedron (20) or icosahedral (60) (default: random)")
    add("--aligned", dest="rotated", action="store_false", help="keep the objects as the files have them")
    add("--image-size", type=int, help="(default: 32)")
    add("--mode", choices=["depth", "shaded", "both"], help="(default: depth)")
    add("--neighbors", type=int, help="join each view to that many nearest, instead of to all")
    add("--stored-views", type=int, help="views of each training object to draw from (default: 48)")
    add("--epochs", type=int, help="(default: 40)")
    add("--batch-size", type=int, help="(default: 32)")
    add("--lr", type=float, help="the peak learning rate (default: 0.02)")
    add("--validation", type=float, help="the share of the training objects that is held out (default: 0.1)")
    add("--no-test", dest="test", action="store_false", help="leave the test split alone, as when tuning")
    add("--seed", type=int, help="(default: 0)")
    add("--accelerator", help="cpu, cuda, or another of Lightning's (default: auto)")
    add("--cache-dir", help="where rendered views are kept, instead of ROOT/processed")

    add = command(_evaluate).add_argument
    add("run", metavar="RUN", help="a run folder, or its model.pt")
    add("root", metavar="ROOT", nargs="?", help="the data, if not the tree that the run was trained on")
    add("--views", type=int, help="views of each object, if not as many as in the run")
    add("--cache-dir", help="where rendered views are kept, instead of ROOT/processed")

    command(_info).add_argument("run", metavar="RUN", nargs="?", help="a run folder, or its model.pt")
    return parser


def _demo(out: str | None = None, seed: int = 0) -> None:
    """Train on made-up shapes, with no download."""
    from .train._demo import demo

    folder = _folder(out, "demo")
    metrics = demo(folder, seed)
    print(f"Held-out shapes: {_scores(metrics)}")
    print(f"Relative change in the logits under a random gauge: {metrics['gauge_change']:.1e}")
    print(f"Picture of the views and their graph: {folder / 'views.png'}")


def _train(
    root: str, out: str | None = None, download: str | None = None, cache_dir: str | None = None, **options: Any
) -> None:
    """Train on a folder of meshes, then evaluate."""
    from .datasets._modelnet import ModelNetMultiView, locate_modelnet
    from .train import TrainConfig, fit

    config = TrainConfig(**options)
    tree = locate_modelnet(Path(root).expanduser(), download, ModelNetMultiView.urls, log=True) if download else root
    folder = _folder(out, config.model)
    metrics = fit(tree, folder, config, cache_dir=cache_dir)
    for split, prefix in (("Validation", "val_"), ("Test", "")):
        if f"{prefix}accuracy" in metrics:
            print(f"{split}: {_scores(metrics, prefix)}")
    print(f"Saved in {folder}")


def _evaluate(run: str, **options: Any) -> None:
    """Measure a run's accuracy and retrieval mAP on the test split."""
    from .inference._run import evaluate_run

    print(f"Test: {_scores(evaluate_run(run, **options))}")


def _info(run: str | None = None) -> None:
    """Describe a run or, without one, this installation."""
    from .inference._info import describe_installation, describe_run

    for key, value in (describe_installation() if run is None else describe_run(run)).items():
        print(f"{key:16} {round(value, 2) if isinstance(value, float) else value}")


def _scores(metrics: Mapping[str, float], prefix: str = "") -> str:
    accuracy, retrieval = metrics[f"{prefix}accuracy"], metrics[f"{prefix}map"]
    shown = "undefined: no class has two objects" if math.isnan(retrieval) else f"{retrieval:.1f}"
    return f"accuracy {accuracy:.1f}%, mAP {shown}"


def _folder(given: str | None, name: str) -> Path:
    numbered = (Path("runs", name if n == 1 else f"{name}-{n}") for n in itertools.count(1))
    return Path(given).expanduser() if given else next(path for path in numbered if not path.exists())


def main(argv: Sequence[str] | None = None) -> int:
    """Run the command, and return its exit status."""
    options = vars(_parser().parse_args(argv))
    try:
        with warnings.catch_warnings():
            warnings.showwarning = lambda message, *_, **__: print(f"torsor: warning: {message}", file=sys.stderr)
            options.pop("command")(**options)
    except KeyboardInterrupt:
        return 130
    except ModuleNotFoundError as error:
        if (error.name or "").partition(".")[0] not in ("lightning", "matplotlib"):
            raise
        message = 'This command needs the train extra. In a clone of torsor_pyg, run: pip install ".[train]"'
    except (ValueError, OSError) as error:
        message = " ".join(str(error).splitlines())
    else:
        return 0
    print(f"torsor: error: {message}", file=sys.stderr)
    return 1
