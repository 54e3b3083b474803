"""Meshes and clouds with a label on each vertex, face or edge."""

import os
import warnings
from collections import Counter
from collections.abc import Callable, Sequence
from pathlib import Path
from typing import NamedTuple

import numpy as np
import torch
from torch_geometric.data import Data, Dataset

from .._files import user_path
from .._options import check_count
from ..io._internal import LABEL_PROPERTIES, LABEL_SUFFIXES, Element, Labels, read_arrays, read_labels
from ._sources import Source, entries
from ._surface_files import SurfaceCache, find_meshes
from ._tree import has_test_folder, hold_out

_TEST_SHARE = 0.2
_LABEL_FOLDERS = ("seg", "labels")
_MAX_CLASSES = 4096


class _Labelled(NamedTuple):
    path: Path
    label_file: Path
    labels: Labels


class SegmentedMeshes(Dataset):
    """Meshes or point clouds with labelled parts, prepared for `HeatNet` and cached.

    A mesh's labels are in a text file of the same name, beside it or in a folder ``seg`` or ``labels`` further up, with
    a number or a name on each line. Their count tells whether they are of vertices or of faces; those in ``.eseg``
    files are of edges, as MeshCNN has them. Or they are a PLY file's ``label`` property. A negative number is no label.

    An item is the mesh's distinct vertices after `PrepareSurface`. ``y`` has the class of each labelled element, and
    ``label_index``, ``[k, len(y)]``, its vertices. ``vertex_index`` gives the node of each of the file's own vertices.

    Args:
        root: The folder. Meshes in folders named ``test`` are the test split. With no such folder, a fifth of them is.
        train: The training split, the test split, or with None all the meshes.
        modes: As for `PrepareSurface`.
        classes: The labels, in order. The default is the training split's. Any other gets the number after the last.
        cache_dir: Where the prepared surfaces are kept. The default is ``root/processed``.
        transform: Applied to each item as it is read.
        log: Show a progress bar while preparing.

    Attributes:
        classes: Each class's label, as text.
        element: What is labelled: ``"vertex"``, ``"face"`` or ``"edge"``.

    Example:
        >>> import trimesh
        >>> ball = trimesh.creation.icosphere(1)
        >>> Path("balls").mkdir()
        >>> _ = ball.export("balls/ball.off")
        >>> np.savetxt("balls/ball.txt", ball.triangles_center[:, 2] > 0)
        >>> balls = SegmentedMeshes("balls", train=None, modes=8, log=False)
        >>> balls.classes, balls.element, balls[0].label_index.shape
        (['0', '1'], 'face', torch.Size([3, 80]))
    """

    def __init__(
        self,
        root: str | os.PathLike[str],
        train: bool | None = True,
        *,
        modes: int = 96,
        classes: Sequence[str] | None = None,
        cache_dir: str | os.PathLike[str] | None = None,
        transform: Callable[[Data], Data] | None = None,
        log: bool = True,
    ) -> None:
        check_count("modes", modes, 2)
        folder = user_path(root)
        if folder.is_file():
            raise ValueError(f"{folder} is a file. Give the folder of meshes and labels.")
        super().__init__(str(folder), transform, log=log)
        training, test = _split(folder, _find_labelled(folder))
        self._meshes = training + test if train is None else training if train else test
        if not self._meshes:
            raise ValueError(
                f"{folder} has no labelled meshes in its {'training' if train else 'test'} split. Lay them out as "
                "train/<mesh> and test/<mesh>, or do without a test split (for `torsor train`, --no-test)."
            )
        self.element = _common_element(training + test)
        self.classes = _classes_of(training if train is False and training else self._meshes, classes)
        if unknown := {name for mesh in self._meshes for name in mesh.labels.names} - set(self.classes):
            warnings.warn(
                f"{len(unknown)} labels, such as {min(unknown)!r}, are not among the classes of the training meshes. "
                "No model can get them right.",
                stacklevel=2,
            )
        cache = folder / "processed" if cache_dir is None else user_path(cache_dir)
        self._cache = SurfaceCache(cache, [mesh.path for mesh in self._meshes], modes, log=log)

    @property
    def paths(self) -> list[Path]:
        """Each item's mesh."""
        return [self._meshes[index].path for index in self.indices()]

    @property
    def label_paths(self) -> list[Path]:
        """The file that holds each item's labels."""
        return [self._meshes[index].label_file for index in self.indices()]

    @property
    def num_classes(self) -> int:
        return len(self.classes)

    def len(self) -> int:
        return len(self._meshes)

    def get(self, idx: int) -> Data:
        labels = self._meshes[idx].labels
        corners, place = labels.corners[self.element]
        numbers = labels.numbers[place]
        known = {name: number for number, name in enumerate(self.classes)}
        classes = np.array([known.get(name, len(known)) for name in labels.names])
        data = self._cache[idx]
        data.y = torch.from_numpy(classes[numbers[numbers >= 0]])
        data.label_index = data.vertex_index[torch.from_numpy(corners[:, numbers >= 0])]
        return data


def _find_labelled(root: Path) -> list[_Labelled]:
    paths = find_meshes(root)
    files = _LabelFiles(root)
    found = []
    for path in paths:
        label_file = files.of(path) or path
        if label_file != path or path.suffix.lower() == ".ply":
            pos, face = read_arrays(path)
            labels = read_labels(label_file, path, len(pos), face)
            if labels is not None and labels.names:
                found.append(_Labelled(path, label_file, labels))
    if not found:
        raise ValueError(
            f"None of the {len(paths)} meshes in {root} has labels. Write one for each vertex or face, a line each, "
            f"into a file such as {paths[0].with_suffix('.txt')}, or give PLY files a property named "
            f"{', '.join(LABEL_PROPERTIES[:3])} or {LABEL_PROPERTIES[3]}."
        )
    if skipped := set(paths) - {mesh.path for mesh in found}:
        warnings.warn(f"Skipped {len(skipped)} meshes without labels, such as {min(skipped)}.", stacklevel=3)
    numbered = [mesh for mesh in found if all(map(str.isdecimal, mesh.labels.names))]
    named = [mesh for mesh in found if not any(map(str.isdecimal, mesh.labels.names))]
    if numbered and named:
        raise ValueError(
            f"{numbered[0].label_file} numbers its parts, and {named[0].label_file} names them. Label them all alike."
        )
    owners: dict[Path, Path] = {}
    for path, label_file, _ in found:
        if (other := owners.setdefault(label_file, path)) != path:
            raise ValueError(f"{label_file} could label both {other} and {path}. Remove or rename one of them.")
    return found


class _LabelFiles:
    """Finds the text file of a mesh's labels. Each folder is listed once."""

    def __init__(self, root: Path) -> None:
        self._root = root
        self._listings: dict[Path, dict[str, list[Path]]] = {}

    def of(self, mesh: Path) -> Path | None:
        above = [folder for folder in mesh.parents if folder.is_relative_to(self._root)]
        folders = [mesh.parent]
        for folder in above:
            route = mesh.parent.relative_to(folder)
            folders += [folder / name / below for name in _LABEL_FOLDERS for below in (route, "")]
        for folder in folders:
            listing = self._listing(folder)
            files = listing.get(mesh.name) or listing.get(mesh.stem, [])
            if len(files) > 1:
                raise ValueError(f"Both {files[0]} and {files[1].name} could label {mesh.name}. Remove one of them.")
            if files:
                return files[0]
        return None

    def _listing(self, folder: Path) -> dict[str, list[Path]]:
        if folder not in self._listings:
            listing = self._listings[folder] = {}
            for path in entries(folder):
                if path.suffix.lower() in LABEL_SUFFIXES:
                    listing.setdefault(path.stem, []).append(path)
        return self._listings[folder]


def _split(root: Path, meshes: list[_Labelled]) -> tuple[list[_Labelled], list[_Labelled]]:
    is_test = [has_test_folder(root, [Source(mesh.path, ())]) for mesh in meshes]
    if not any(is_test):
        is_test = hold_out([mesh.path for mesh in meshes], torch.zeros(len(meshes)), _TEST_SHARE, least=1).tolist()
    pairs = list(zip(meshes, is_test, strict=True))
    return [mesh for mesh, held in pairs if not held], [mesh for mesh, held in pairs if held]


def _common_element(meshes: list[_Labelled]) -> Element:
    """A mesh may have as many faces as vertices, and then the others tell which its labels are of."""
    votes = Counter(element for mesh in meshes for element in mesh.labels.corners).most_common()
    element = votes[0][0]
    for mesh in meshes:
        if element not in mesh.labels.corners:
            raise ValueError(
                f"{mesh.label_file} has a label for each {next(iter(mesh.labels.corners))}, and most of the others "
                f"one for each {element}. Label them all alike."
            )
    if len(votes) > 1 and votes[1][1] == len(meshes):
        raise ValueError(
            f"{meshes[0].path} has as many faces as vertices, and so have the others, so there is no telling which are "
            "labelled. Give the labels as a PLY property."
        )
    return element


def _classes_of(meshes: list[_Labelled], given: Sequence[str] | None) -> list[str]:
    if given is not None:
        return list(map(str, given))
    names = {name for mesh in meshes for name in mesh.labels.names}
    if len(names) > _MAX_CLASSES:
        raise ValueError(
            f"There are {len(names)} different labels, and the limit is {_MAX_CLASSES}. Label each part by its class."
        )
    return sorted(names, key=lambda name: (0, len(name), name) if name.isdecimal() else (1, 0, name))
