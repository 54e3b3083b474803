"""What each subcommand calls, and prints."""

import os
from collections.abc import Iterator, Sequence
from contextlib import contextmanager
from pathlib import Path
from typing import TYPE_CHECKING, Any

from .._files import Changed, user_path
from .._options import check_count
from ._output import drawer, print_rows, printable, short

if TYPE_CHECKING:
    from ..inference import Checkpoint


def demo(out: str | None = None, seed: int = 0) -> None:
    """Learn to name made-up shapes and to stand them upright, with no download."""
    from . import _demo

    _demo.demo(user_path(out) if out else _demo.new_folder(), seed)


def train(
    root: str, flags: dict[str, str], out: str | None = None, cache_dir: str | None = None, **options: Any
) -> None:
    """Train on a folder of data, then evaluate."""
    from .._tasks import Classification, task_for_config, task_for_flags
    from ..datasets import ModelNetMultiView
    from ..datasets._internal import locate_modelnet
    from ..train import train_run

    tree = user_path(root).absolute()
    task = task_for_flags(options) or Classification
    options.pop(task.flag or "", None)
    download = options.pop("download", None) if task is Classification else None
    if foreign := [flags[name] for name in options if not hasattr(task.config_type, name)]:
        raise ValueError(f"Training for {task.name} takes no {', '.join(foreign)}. Leave that out.")
    if "model_options" in options:
        options["model_options"] = dict(options["model_options"])
    if download:
        task.config_type(**options)  # A wrong setting shows before the download.
        tree = locate_modelnet(tree, download, ModelNetMultiView.urls, log=True)
    config = task.configure(tree, options)
    metrics, folder = train_run(tree, out or None, config, cache_dir, logger=None, progress=True)
    if folder is None:
        return
    task = task_for_config(config)
    for split, prefix in (("Validation", "val_"), ("Test", "")):
        if scores := {name: metrics[prefix + name] for name in task.metrics if prefix + name in metrics}:
            print(f"{split}: {task.summary(scores)}")
    print(f"Saved in {folder}")


def evaluate(
    run: str,
    root: str | None = None,
    views: int | None = None,
    plot: str | None = None,
    up: str | None = None,
    cache_dir: str | None = None,
    accelerator: str = "auto",
) -> None:
    """Measure a run on the test split: its accuracy and retrieval mAP, or its own task's metrics."""
    from .._tasks import Classification, ViewTask, task_of
    from ..inference._internal import RunFolder

    draw = drawer(plot, "plot_confusion")
    checkpoint = _load(run, accelerator, up)
    task = task_of(checkpoint.model)
    if plot and task is not Classification:
        raise ValueError("--plot draws a confusion matrix, but this model names no classes. Leave it out.")
    if views is not None and not issubclass(task, ViewTask):
        raise ValueError(f"A model for {task.name} takes no views. Leave out --views.")
    if root is None:
        if not (folder := RunFolder(run)).config.exists():
            raise ValueError(f"There is no {folder.config} to say where the data is. Give the data's folder too.")
        config = folder.read_config()
        root = config["root"]
        cache_dir = cache_dir or config["cache_dir"]
        if not Path(root).is_dir():
            raise ValueError(f"The run's data, {root}, is no longer there. Give its folder after the run's.")
    judged = task.predict(checkpoint.model, checkpoint.test_split(root, views, cache_dir=cache_dir))
    print(f"Test: {task.summary(task.scores(*judged))}")
    if plot:
        prediction, labels = judged
        draw(labels, prediction.logits.argmax(1), checkpoint.classes)


def predict(
    run: str,
    paths: list[str],
    top: int = 3,
    up: str | None = None,
    form: str = "table",
    skip_bad: bool = False,
    accelerator: str = "auto",
) -> None:
    """Give the likeliest classes of objects, with their probabilities."""
    check_count("--top", top)
    checkpoint = _load(run, accelerator, up)
    rows = [
        {"object": short(path), "rank": rank, "class": name, "probability": probability}
        for path, classes in checkpoint.predict(paths, progress=True, skip_bad=skip_bad).items()
        for rank, (name, probability) in enumerate(list(classes.items())[:top], 1)
    ]
    print_rows(rows, form)


def retrieve(
    model: str,
    folder: str | None = None,
    queries: Sequence[str] = (),
    top: int = 5,
    save_index: str | None = None,
    add: Sequence[str] = (),
    remove: Sequence[str] = (),
    align: bool = False,
    plot: str | None = None,
    up: str | None = None,
    form: str = "table",
    skip_bad: bool = False,
    accelerator: str = "auto",
) -> None:
    """Index a folder, and find the objects in it that are most like a query."""
    from .. import inference

    check_count("--top", top)
    if folder is None and (add or remove) and not save_index:
        save_index = model
    if not queries and (plot or align or not save_index):
        raise ValueError("Give --query with an object to look for, or only --save-index with a file to write.")
    if missing := [query for query in queries if not user_path(query).exists()]:
        raise ValueError(f"There is no query {missing[0]}. Check the path.")
    draw = drawer(plot, "plot_retrieval")
    while True:
        with _launched(accelerator) as (device, rank):
            options = {"progress": not rank, "skip_bad": skip_bad, "distributed": rank is not None}
            if folder is None:
                index = inference.Index.load(model, device=device)
                _check_index_up(index.checkpoint, up)
            else:
                index = inference.Index.build(_load(model, device, up), folder, **options)
            removed = index.remove(remove) if remove else []
            added = index.add(add, **options) if add else []
        if rank:
            return

        # Saving comes after all else that can fail, so that an error leaves the index as it was.
        found = index.search(queries, top, skip_bad=skip_bad) if queries else {}
        alignments = inference.align(index.checkpoint, found) if align else None
        draw(found, up=up or index.checkpoint.views.get("up") or "z")
        try:
            if save_index:
                index.save(save_index)
            break
        except Changed:  # Another command was first. This one's edits are made again, on top of its.
            if rank is not None:
                raise

    if queries:
        _print_matches(found, alignments, form)
    else:
        changes = f" ({len(added)} new or changed, {len(removed)} removed)" * bool(add or remove)
        print(f"Indexed {len(index.paths)} objects in {save_index}{changes}")


def _load(run: str, device: str, up: str | None) -> "Checkpoint":
    """The model, for files with that axis up. One that takes all files' axes as they are has no use for it."""
    from .._tasks import require_meshes
    from ..inference import Checkpoint

    checkpoint = Checkpoint.load(run, device=device)
    if up is not None:
        require_meshes(checkpoint, "--up")
        if checkpoint.views.get("up", "z") is not None:
            checkpoint.views["up"] = up
    return checkpoint


def _check_index_up(checkpoint: "Checkpoint", up: str | None) -> None:
    from .._tasks import require_meshes

    if up is not None:
        require_meshes(checkpoint, "--up")
        if (stored := checkpoint.views.get("up", "z")) not in (None, up):
            raise ValueError(f"This index is of meshes with {stored} up. Leave out --up, or build another with it.")


@contextmanager
def _launched(accelerator: str) -> Iterator[tuple[str, int | None]]:
    """This process's device and, if ``torchrun`` has started several, its rank in a group that lasts for the block."""
    from torch import cuda, distributed

    if "TORCHELASTIC_RUN_ID" not in os.environ or int(os.environ["WORLD_SIZE"]) == 1:
        yield accelerator, None
        return
    on_gpu = accelerator == "cuda" or (accelerator == "auto" and cuda.is_available())
    distributed.init_process_group("gloo")  # Only finished descriptors are exchanged, and they are on the CPU.
    try:
        yield f"cuda:{os.environ['LOCAL_RANK']}" if on_gpu else accelerator, distributed.get_rank()
    finally:
        distributed.destroy_process_group()


def _print_matches(found: dict[Path, dict[Path, float]], alignments: dict[Path, Any] | None, form: str) -> None:
    columns = ["query", "rank", "object", "similarity", *(["distance", "rotation"] if alignments else [])]
    rows = []
    for query, matches in found.items():
        for rank, (path, similarity) in enumerate(matches.items(), 1):
            values = [short(query), rank, short(path), similarity]
            if alignments:
                rotation, distance = alignments[query][path]
                values += [distance, rotation.tolist()]
            rows.append(dict(zip(columns, values, strict=True)))
    print_rows(rows, form, columns)


def sync(file: str, out: str | None = None, plot: str | None = None, worst: int = 5, **options: Any) -> None:
    """Solve a pose graph: reject its false edges, and find the poses that fit the others best."""
    from ._pose_graph import Options, describe_solution, solve_file, worst_edges, write_solution

    check_count("--worst", worst, 0)
    source = user_path(file)
    draw = drawer(plot, "plot_frustration")
    if out and user_path(out).resolve() == source.resolve():
        raise ValueError(f"--out would overwrite {file}, and lose its poses. Name another file.")
    data, result = solve_file(source, Options(**options))
    print(*describe_solution(data, result, Options(**options)), sep="\n")
    if rows := worst_edges(data, result, worst):
        print("Worst edges:")
        print_rows(rows)
    if out:
        write_solution(source, user_path(out), data, result)
    print(f"Graph written to {out}" if out else "To keep the poses, add --out FILE.")
    kept = result.weights > 0
    assert result.translation_residuals is not None
    misses = result.translation_residuals[kept]
    draw(data.edge_subgraph(kept), misses, pos=result.poses[:, :-1, -1], label="residual of a kept edge (distance)")


def info(run: str | None = None, plot: str | None = None) -> None:
    """Describe a run or, without one, this installation."""
    from ._info import describe_installation, describe_run

    if plot and run is None:
        raise ValueError("--plot draws a run's learning curves. Give the run's folder.")
    drawer(plot, "plot_learning_curves")(run)
    for key, value in (describe_installation() if run is None else describe_run(run)).items():
        print(f"{key:16} {printable(str(round(value, 2) if isinstance(value, float) else value))}")
