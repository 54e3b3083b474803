"""How a model learned, and what it confuses."""

import math
import os
from collections.abc import Sequence

import torch
from matplotlib.figure import Figure
from torch import Tensor

from ..inference._internal import RunFolder
from ._text import plain, with_fonts

_TITLES = {"loss": "Training loss", "val_accuracy": "Validation accuracy (%)", "val_map": "Validation mAP (%)"}


def plot_learning_curves(*runs: str | os.PathLike[str]) -> Figure:
    """The loss and any validation figures of one or more run folders, finished or not, by epoch."""
    if not runs:
        raise ValueError("Give the folder of at least one run.")
    curves = [RunFolder(run).read_curves() for run in runs]
    measured = (key for rows in curves for row in rows for key, value in row.items() if not math.isnan(value))
    keys = ["loss", *dict.fromkeys(key for key in measured if key.startswith("val_"))]
    figure = Figure(figsize=(0.6 + 3.8 * len(keys), 3.8), layout="constrained")
    for axes, key in zip(figure.subplots(1, len(keys), sharex=True, squeeze=False)[0], keys, strict=True):
        for rows in curves:
            shown = [row for row in rows if key in row]
            axes.plot([row["epoch"] for row in shown], [row[key] for row in shown], marker=".")
        axes.set(title=_TITLES.get(key) or plain(key.replace("val_", "Validation ")), xlabel="epoch")
        axes.xaxis.get_major_locator().set_params(integer=True)
        axes.grid(alpha=0.3)
    axes.legend(axes.lines, [plain(RunFolder(run).path.absolute().name) for run in runs])
    return with_fonts(figure)


def plot_confusion(labels: Tensor, predicted: Tensor, classes: Sequence[str]) -> Figure:
    """How many objects of each class were taken for each other, shaded by their share of the class.

    Args:
        labels: Each object's class, ``[N]``.
        predicted: The class that it was given, ``[N]``.
        classes: Their names.
    """
    count, numbers = len(classes), torch.cat([labels.flatten(), predicted.flatten()]).cpu()
    if labels.shape != predicted.shape or numbers.is_floating_point() or ((numbers < 0) | (numbers >= count)).any():
        raise ValueError(f"labels and predicted must be as many class numbers, below {count}. Use logits.argmax(1).")
    table = (labels * count + predicted).flatten().cpu().bincount(minlength=count**2).view(count, count)
    shares, side = 100 * table / table.sum(1, keepdim=True).clamp_min(1), min(3.5 + 0.25 * count, 30)
    figure = Figure(figsize=(side + 1, side), layout="constrained")
    axes = figure.subplots()
    figure.colorbar(axes.imshow(shares.numpy(), "Blues", vmin=0, vmax=100), shrink=0.7, label="share of the class (%)")
    for row, column in table.nonzero().tolist():
        colour = "white" if shares[row, column] > 50 else "black"
        axes.text(column, row, str(int(table[row, column])), ha="center", va="center", color=colour, size=8)
    axes.set_xticks(range(count), list(map(plain, classes)), rotation=60, ha="right", rotation_mode="anchor")
    axes.set_yticks(range(count), list(map(plain, classes)))
    axes.set(xlabel="predicted", ylabel="true")
    return with_fonts(figure)
