"""Writes the tables in `docs/study.md`, and its plots, from the raw results.

Run `python -m benchmarks.views.study.report`.
"""

import json
import re
import statistics
from collections.abc import Callable, Iterable
from pathlib import Path
from typing import Any

from matplotlib.figure import Figure

ROOT = Path(__file__).parents[3]
RAW, PAGE = ROOT / "benchmarks/results/study.jsonl", ROOT / "docs/study.md"
NAMES = {
    "torsor": "Torsor CNN",
    "torsor_without_conv": "without `TorsorConv`",
    "torsor_poses_ignored": "with poses ignored",
    "transformer": "Transformer, given poses",
    "mvcnn_mean": "MVCNN, mean",
    "mvcnn_mean_frustration": "MVCNN, mean + frustration",
    "mvcnn_max": "MVCNN, max",
    "mvcnn_max_frustration": "MVCNN, max + frustration",
    "torsor_triplet_aligned": "Torsor CNN + aligned triplets",
    "torsor_triplet_unaligned": "Torsor CNN + unaligned triplets",
    "emvn": "EMVN",
    "emvn_frustration": "EMVN + frustration",
}
VIEWS, SWEEPS = (1, 2, 3, 6, 12, 20), {"clean": 80, "three_views": 70, "noisy": 75}  # With the accuracy to reach.
Row = dict[str, Any]


def save(rows: list[Row]) -> None:
    RAW.write_text("".join(json.dumps(row) + "\n" for row in rows))


def _spread(values: list[float], digits: int = 1) -> str:
    return f"{statistics.mean(values):.{digits}f}" + (
        f" ± {statistics.stdev(values):.{digits}f}" if len(values) > 1 else ""
    )


def _cell(results: list[Any]) -> str:
    if isinstance(results[0], dict):
        return " / ".join(_spread([result[key] for result in results]) for key in ("accuracy", "map"))
    return _spread(results, 3)


def _markdown(header: Iterable[str], lines: Iterable[list[str]]) -> str:
    header = list(header)
    return "\n".join(f"| {' | '.join(line)} |" for line in [header, ["---"] * len(header), *lines])


def _results(rows: list[Row], part: str, arm: str, key: str) -> list[Any]:
    return [row["test"][key] for row in rows if (row["part"], row["arm"]) == (part, arm) and key in row["test"]]


def _by_arm(rows: list[Row], part: str, columns: dict[str, str]) -> str:
    cells = {name: [_results(rows, part, arm, key) for key in columns] for arm, name in NAMES.items()}
    return _markdown(
        ["", *columns.values()], ([name, *map(_cell, found)] for name, found in cells.items() if all(found))
    )


def _poses(rows: list[Row]) -> str:
    cases = {"views_12": "Exact"} | {f"pose_noise_{angle}": f"{angle}° of noise" for angle in (10, 30)}
    cases["outliers_0.5"] = "50% outliers"
    cases = {
        key + end: name + note
        for key, name in cases.items()
        for end, note in (("", ""), ("_synchronized", ", synchronized"))
    }
    arms = ("torsor", "transformer")
    lines = (
        [name, *(_cell(_results(rows, "main", arm, key)) for arm in arms)]
        for key, name in cases.items()
        if key != "views_12_synchronized"
    )
    return _markdown(["Poses", *map(NAMES.get, arms)], lines)


def _convergence(rows: list[Row]) -> str:
    def cell(row: Row, goal: float) -> str:
        steps = next((step for step, accuracy in row["convergence"].items() if accuracy >= goal), "never")
        return f"{steps}; {_cell([row['validation']])}"

    runs = {(row["part"], row["frustration"]): row for row in rows if "convergence" in row}
    weights = sorted({weight for _, weight in runs})
    lines = (
        [f"{weight:g}", *(cell(runs[f"sweep_{name}", weight], goal) for name, goal in SWEEPS.items())]
        for weight in weights
    )
    return _markdown(
        ["λ", *(f"{name.replace('_', ' ').capitalize()}: steps to {goal}%; final" for name, goal in SWEEPS.items())],
        lines,
    )


def _classes(rows: list[Row]) -> str:
    lines = []
    for row in (row for row in rows if row["part"] == "modelnet40"):
        ranked = sorted(row["test"]["classes"].values(), key=lambda entry: entry["training_objects"])
        means = (
            {key: statistics.mean(entry[key] for entry in group) for key in ("accuracy", "map")}
            for group in (ranked[:10], ranked[-10:])
        )
        lines.append([NAMES[row["arm"]], *(_cell([result]) for result in (row["test"]["views_12"], *means))])
    return _markdown(["", "All objects", "The 10 rarest classes", "The 10 commonest"], lines)


def _plot(rows: list[Row]) -> None:
    figure = Figure(figsize=(13, 4.2), layout="constrained")
    *panels, steps = figure.subplots(1, 3)
    for axes, key, title in zip(panels, ("accuracy", "map"), ("Test accuracy (%)", "Test mAP (%)"), strict=True):
        for arm in ("torsor", "torsor_without_conv", "torsor_poses_ignored", "transformer", "mvcnn_mean", "mvcnn_max"):
            seeds = [[result[key] for result in _results(rows, "main", arm, f"views_{count}")] for count in VIEWS]
            means, deviations = (
                [summary(values) for values in seeds] for summary in (statistics.mean, statistics.stdev)
            )
            axes.errorbar(VIEWS, means, deviations, marker=".", capsize=2, label=NAMES[arm].replace("`", ""))
        axes.set(xscale="log", xticks=VIEWS, xticklabels=map(str, VIEWS), xlabel="views", title=title)
        axes.minorticks_off()
    for row in (row for row in rows if row["part"] == "sweep_clean"):
        steps.plot(
            list(map(int, row["convergence"])), list(row["convergence"].values()), label=f"λ = {row['frustration']:g}"
        )
    steps.set(xlabel="step", title="MVCNN's validation accuracy (%)")
    for axes in figure.axes:
        axes.grid(alpha=0.3)
    panels[0].legend()
    steps.legend()
    figure.savefig(PAGE.with_suffix(".png"), dpi=100)


def main() -> None:
    rows = [json.loads(line) for line in RAW.read_text().splitlines()]
    damage = {"views_12": "Clean", "noise_0.05": "Noise of 0.05", "occlusion_0.5": "Half of each view hidden"}
    spaces = {"view_distance": "View distance", "triplet": "Triplet loss"}
    geometry = {f"{key}_{how}": f"{name}, {how}" for key, name in spaces.items() for how in ("aligned", "unaligned")}
    tables: dict[str, Callable[[], str]] = {
        "views": lambda: _by_arm(
            rows, "main", {f"views_{count}": f"{count} view{'s' * (count > 1)}" for count in VIEWS}
        ),
        "images": lambda: _by_arm(rows, "main", damage | {"dropped_0.5": "Half the views dropped"}),
        "poses": lambda: _poses(rows),
        "retrieval": lambda: _by_arm(
            rows, "main", {"views_12": "12 views", "variance_ratio": "Within / between", **geometry}
        ),
        "convergence": lambda: _convergence(rows),
        "classes": lambda: _classes(rows),
        "tenth": lambda: _by_arm(rows, "tenth", {"views_12": "A tenth of the training set"}),
        "icosahedral": lambda: _by_arm(rows, "icosahedral", {"views_60": "60 views"}),
    }
    pattern = r"(<!-- (\w+) -->\n).*?(<!-- end -->)"
    PAGE.write_text(re.sub(pattern, lambda m: f"{m[1]}\n{tables[m[2]]()}\n\n{m[3]}", PAGE.read_text(), flags=re.DOTALL))
    _plot(rows)


if __name__ == "__main__":
    main()
