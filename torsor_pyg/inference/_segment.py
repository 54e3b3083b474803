"""Labelling the parts of mesh files."""

import colorsys
import warnings
from itertools import cycle
from pathlib import Path
from typing import NamedTuple

import numpy as np
from torch import Tensor
from tqdm.auto import tqdm

from .._tasks import Paths, Segmenting, each_path, in_evaluation, refuse_unreadable
from ..datasets._internal import find_meshes, prepare_file
from ._checkpoint import Checkpoint

_GOLDEN = 0.381966  # Of a turn, so that no two hues are alike, and neighbours far apart.


class Segmentation(NamedTuple):
    """A mesh's parts, as places in the checkpoint's ``classes``.

    Attributes:
        labels: One for each of the file's own vertices.
        face_labels: One for each triangle of `read_mesh`, from its corners' mean logits. A cloud has none.

    Example:
        >>> import torch
        >>> Segmentation(torch.tensor([0, 1, 1]), torch.tensor([1])).labels.tolist()
        [0, 1, 1]
    """

    labels: Tensor
    face_labels: Tensor


def segment(
    checkpoint: Checkpoint, paths: Paths, *, progress: bool = False, skip_bad: bool = False
) -> dict[Path, Segmentation]:
    """Label the parts of meshes or point clouds.

    Args:
        checkpoint: From ``torsor train --segment``.
        paths: Mesh files, or folders with any number of them.
        progress: Show a progress bar when it takes a while.
        skip_bad: Leave out the files that cannot be read, with a warning for each.

    Example:
        >>> import trimesh
        >>> from torsor_pyg.models import HeatNet
        >>> _ = trimesh.creation.icosphere(1).export("ball.off")
        >>> untrained = Checkpoint(HeatNet(None, "SO2:2x0"), ["top", "side"], {"modes": 8})
        >>> segment(untrained, "ball.off")[Path("ball.off")].labels.shape
        torch.Size([42])
    """
    if not isinstance(checkpoint, Checkpoint):
        raise ValueError(f"Expected a Checkpoint, got a {type(checkpoint).__name__}. Pass Checkpoint.load(run).")
    Segmenting.require(checkpoint.model)
    Segmenting.record(checkpoint)
    files = list(dict.fromkeys(file for path in each_path(paths) for file in find_meshes(path)))
    if not files:
        raise ValueError("No paths were given. Name at least one mesh, or a folder of them.")

    found = {}
    for path in tqdm(files, "Surfaces", disable=not progress, delay=2):
        try:
            surface = prepare_file(path, checkpoint.views["modes"])
        except (ValueError, OSError) as error:
            if skip_bad:
                warnings.warn(f"Skipped {path}. {error}", stacklevel=2)
                continue
            if len(files) > 1 and isinstance(error, ValueError):
                raise ValueError(f"{error} To leave such files out, pass --skip-bad, or skip_bad=True.") from None
            raise
        face = surface.get("face", surface.vertex_index.new_zeros(3, 0))
        vertex_index = surface.vertex_index
        with in_evaluation(checkpoint.model) as device:
            logits = checkpoint.model(surface.to(device)).cpu()
        found[path] = Segmentation(logits.argmax(1)[vertex_index], logits[face].sum(0).argmax(1))
    return found or refuse_unreadable()


def class_colours(count: int) -> np.ndarray:
    """Red, green and blue from 0 to 255 for each class. A class's do not depend on how many there are."""
    hues = (0.58 + _GOLDEN * np.arange(count)) % 1
    shades = map(colorsys.hsv_to_rgb, hues, cycle((0.7, 0.45, 0.9)), cycle((0.9, 0.9, 0.9, 0.7, 0.7)))
    return np.round(255 * np.array(list(shades))).astype(np.uint8)
