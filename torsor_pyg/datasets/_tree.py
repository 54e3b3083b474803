"""Classes and splits, read from the folders that objects lie in."""

import hashlib
import os
import warnings
from collections.abc import Sequence
from pathlib import Path

import torch
from torch import Tensor

from ..io._mesh import PARSERS
from ._sources import Source, entries

SPLITS = ("train", "test")
_OTHER_SPLITS = ("val", "valid", "validation")
_TEST_SHARE = 0.2


def _split_folders(folder: Path) -> list[Path]:
    return [path for path in entries(folder) if path.name.lower() in SPLITS and path.is_dir()]


def class_folders(tree: Path) -> list[Path]:
    return [folder for folder in entries(tree) if _split_folders(folder)]


def find_trees(root: Path, depth: int = 2) -> list[Path]:
    """``root`` if it is a ``<class>/<split>/<mesh>`` tree, else those up to ``depth`` folders below it."""
    splits = (split for folder in class_folders(root) for split in _split_folders(folder))
    if any(path.suffix.lower() in PARSERS for split in splits for path in entries(split)):
        return [root]
    return [tree for folder in entries(root) if depth for tree in find_trees(folder, depth - 1)]


def only_tree(root: Path, trees: list[Path]) -> Path:
    if len(trees) > 1:
        raise ValueError(f"{root} holds several datasets: {', '.join(map(str, trees))}. Give the path of one.")
    return trees[0]


def hold_out(paths: Sequence[Path], labels: Tensor, share: float, least: int = 0) -> Tensor:
    """A mask of that share of each class, but never all of it. A hash of the names decides, so no seed can."""
    hashes = [hashlib.sha256(os.fsencode(path.name)).digest() for path in paths]
    held = torch.zeros(len(paths), dtype=torch.bool)
    for label in labels.unique():
        members = sorted((labels == label).nonzero()[:, 0].tolist(), key=hashes.__getitem__)
        held[members[: min(max(least, round(share * len(members))), len(members) - 1)]] = True
    return held


def read_tree(root: Path, sources: list[Source], train: bool | None) -> tuple[list[str], list[Source], list[int]]:
    """The sorted classes, and one split's objects with their labels."""
    tree = _descend(root, sources)
    placed = [(source, *_place(tree, source.path)) for source in sources]
    has_splits = any(split in SPLITS for _, _, split in placed)
    usable = [row for row in placed if row[1] is not None and (row[2] in SPLITS or not has_splits or train is None)]
    if not usable:
        raise ValueError(f"The objects in {tree} lie in no class folder. Lay them out as <class>/<object>.")
    if strays := sorted({row[0].path for row in placed} - {row[0].path for row in usable}):
        where = "<class>/train and <class>/test" if has_splits else "the class"
        warnings.warn(f"Skipped {len(strays)} objects outside {where} folders, such as {strays[0]}.", stacklevel=4)

    classes = sorted({str(name) for _, name, _ in usable} | {folder.name for folder in class_folders(tree)})
    labels = torch.tensor([classes.index(str(name)) for _, name, _ in usable])
    if has_splits:
        is_test = torch.tensor([split == "test" for _, _, split in usable])
    else:
        is_test = hold_out([source.path for source, _, _ in usable], labels, _TEST_SHARE, least=1)
    chosen = [i for i in labels.argsort(stable=True).tolist() if train is None or is_test[i] != train]
    split = "train" if train else "test"
    if not chosen:
        raise ValueError(
            f"{tree} has no objects in its {split} split. Add some, or do without it (for `torsor train`, --no-test)."
        )
    if empty := sorted(set(classes) - {classes[label] for label in labels[chosen].tolist()}):
        warnings.warn(f"The {split} split under {tree} has no objects of {', '.join(empty)}.", stacklevel=4)
    named = [usable[i][0] for i in chosen]
    named = [source._replace(name=source.path.relative_to(tree).with_suffix("").as_posix()) for source in named]
    return classes, named, labels[chosen].tolist()


def _descend(root: Path, sources: list[Source]) -> Path:
    """Go down through folders that only wrap the dataset, as an archive's does."""
    folders = {source.path.relative_to(root).parts[:-1] for source in sources if source.path.is_relative_to(root)}
    first, second = ({parts[level] for parts in folders if len(parts) > level} for level in (0, 1))
    splits = {name for name in first | second if name.lower() in SPLITS + _OTHER_SPLITS}
    by_split = second <= splits and len({parts[2] for parts in folders if len(parts) > 2}) > 1
    if len(first) == 1 and not first & splits and (second - splits or by_split):
        return _descend(root / first.pop(), sources)
    if not splits and (deeper := {parts[0] for parts in folders if parts[2:] and parts[2].lower() in SPLITS}):
        only_tree(root, [root / name for name in sorted(first | deeper)])
    return root


def _place(tree: Path, path: Path) -> tuple[str | None, str | None]:
    """An object's class and split, from its first two folders in either order."""
    folders = path.relative_to(tree).parts[:-1][:2] if path.is_relative_to(tree) else ()
    split = next((name for name in folders if name.lower() in SPLITS + _OTHER_SPLITS), None)
    return next((name for name in folders if name != split), None), split and split.lower()
