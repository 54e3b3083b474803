"""Classes and splits, read from the folders that objects lie in."""

import hashlib
import os
import re
import warnings
from collections import defaultdict
from collections.abc import Sequence
from pathlib import Path
from typing import NamedTuple

import torch
from torch import Tensor

from ..io._internal import PARSERS
from ._sources import Source, entries, same_objects

SPLITS = ("train", "test")
_TEST_SHARE = 0.2

_Route = tuple[str, ...]  # The folders on the way down to an object.


class Tree(NamedTuple):
    """The sorted names of the classes, and one split's objects, by class, with their labels."""

    classes: list[str]
    sources: list[Source]
    labels: list[int]


class _Place(NamedTuple):
    """An object, and the class and the split that its folders name."""

    source: Source
    class_name: str
    split: str | None


def read_tree(root: Path, sources: list[Source], train: bool | None) -> Tree:
    """The training split of the objects below ``root``, their test split or (None) all. Refuses an unclear layout."""
    folder = _unwrap(root, sources)
    places = _place(folder, sources)
    has_splits = any(place.split in SPLITS for place in places)
    by_folders = has_splits and train is not None
    kept = [place for place in places if place.class_name and (place.split in SPLITS or not by_folders)]
    if not kept:
        raise ValueError(
            f"The objects in {folder} lie in no class folder. Lay out meshes as <class>/<file>. Lay out photographs as "
            "<class>/<object>/<pictures>, since a folder of them is one object. To train without classes, pass "
            "--no-labels or --orient."
        )
    if strays := {source.path for source in sources} - {place.source.path for place in kept}:
        where = "a class's train and test" if has_splits else "the class"
        warnings.warn(f"Skipped {len(strays)} objects outside {where} folders, such as {min(strays)}.", stacklevel=4)
    places = _once_each(kept)

    # A class keeps its number even if its folders are empty.
    empty = {path.name for path in class_folders(folder) if not _split(path.name)}
    classes = sorted({place.class_name for place in places} | empty)
    if by_folders:
        places = [place for place in places if (place.split == "train") == train]
    elif train is not None:
        labels = torch.tensor([classes.index(place.class_name) for place in places])
        held = hold_out([place.source.path for place in places], labels, _TEST_SHARE, least=1).tolist()
        places = [place for place, is_test in zip(places, held, strict=True) if is_test != train]

    split = "train" if train else "test"
    if not places:
        raise ValueError(
            f"{folder} has no objects in its {split} split. Add some, name a val folder test, or do without it "
            "(for `torsor train`, --no-test)."
        )
    if lacking := sorted(set(classes) - {place.class_name for place in places}):
        warnings.warn(f"The {split} split under {folder} has no objects of {', '.join(lacking)}.", stacklevel=4)
    return _tree(folder, places, classes)


def read_loose_tree(root: Path, sources: list[Source], train: bool | None) -> Tree:
    """`read_tree` for objects that need no classes. Those in test folders are the test split, and all others train.

    Folders count as classes only where each object has both a class and a split. Otherwise there is one, with no name.
    """
    folder = _unwrap(root, sources)
    if not all(source.path.is_relative_to(folder) for source in sources):
        folder = root
    try:
        places = _place(folder, sources)
    except ValueError:
        places = []
    if not places or not all(place.class_name and place.split for place in places):
        places = [_Place(source, "", None) for source in sources]
    places = _once_each([place._replace(split=_loose_split(folder, place.source)) for place in places])

    wanted = [place for place in places if train is None or (place.split == "train") == train]
    if not wanted:
        split = "outside its test folders" if train else "in a folder named test"
        raise ValueError(f"{folder} has no objects {split}. Lay them out as train/<object> and test/<object>.")
    return _tree(folder, wanted, sorted({place.class_name for place in places}))


def has_test_folder(root: Path, sources: list[Source]) -> bool:
    return any(_loose_split(root, source) == "test" for source in sources)


def _loose_split(folder: Path, source: Source) -> str:
    return "test" if "test" in map(_split, _route(folder, source)) else "train"


def _unwrap(root: Path, sources: list[Source]) -> Path:
    """Go down through folders that only wrap the dataset, as an archive's does."""
    routes = _routes(root, sources)
    top = _names(routes, level=0)
    if len(top) != 1 or any(map(_split, top)):
        return root
    # A lone folder is a class if it holds just objects, or splits with no choice of classes in them.
    holds_classes = not all(map(_split, _names(routes, level=1)))
    holds_splits_of_classes = len(_names(routes, level=2)) > 1
    return _unwrap(root / top.pop(), sources) if holds_classes or holds_splits_of_classes else root


def _place(folder: Path, sources: list[Source]) -> list[_Place]:
    """Each object's class, which is blank if it has none, and its split."""
    splits_first = _splits_come_first(folder, _routes(folder, sources))
    places = []
    for source in sources:
        first, second, *_ = (*_route(folder, source), "", "")
        if not splits_first:
            places.append(_Place(source, first, _split(second)))
        else:
            places.append(_Place(source, second if _split(first) else "", _split(first)))
        if places[-1].split is None and _split(source.path.name) == "test":
            raise ValueError(
                f"{source.path} is named as a split, but a folder of pictures is one object. Give each object a folder "
                "inside it, or rename it."
            )
    return places


def _splits_come_first(folder: Path, routes: set[_Route]) -> bool:
    """Whether the layout is <split>/<class>, and not <class>/<split> or <class>. Any other is refused."""
    top = _names(routes, level=0)
    splits = {name for name in top if _split(name)}
    meanings = set(map(_split, splits))
    if splits == top or ("train" in meanings and len(meanings) > 1):
        return True
    for name in sorted(splits):
        # A class may be called train, if nothing in it could be a class.
        inside = _names({route for route in routes if route[:1] == (name,)}, level=1)
        if name.lower() != "train" or not all(map(_split, inside)):
            raise ValueError(
                f"Cannot tell whether {folder / name} is a split or a class, since it lies beside "
                f"{', '.join(sorted(top - splits)[:5])}. Name the splits train and test, or rename the class."
            )
    deeper = {_split(name) for route in routes for name in route[2:]}
    if deeper.intersection(SPLITS) and not any(map(_split, _names(routes, level=1))):
        only_tree(folder, [folder / name for name in sorted(top)])
    return False


def _once_each(places: list[_Place]) -> list[_Place]:
    """An object that links lead to by several ways counts once, if they agree on what it is."""
    kept = []
    for first, *others in same_objects([place.source for place in places]):
        for other in others:
            if places[other][1:] != places[first][1:]:
                raise ValueError(
                    f"Through a link, {places[first].source.path} and {places[other].source.path} are one object, in "
                    "two classes or splits. Remove one."
                )
        kept.append(first)
    return [places[index] for index in sorted(kept)]


def _tree(folder: Path, places: list[_Place], classes: list[str]) -> Tree:
    numbers = {name: number for number, name in enumerate(classes)}
    places = sorted(places, key=lambda place: numbers[place.class_name])
    sources = [_named(folder, place.source) for place in places]
    return Tree(classes, sources, [numbers[place.class_name] for place in places])


def _named(folder: Path, source: Source) -> Source:
    return source._replace(name=source.path.relative_to(folder).with_suffix("").as_posix())


def _route(folder: Path, source: Source) -> _Route:
    depth = len(folder.parts)
    return source.path.parts[depth:-1] if source.path.parts[:depth] == folder.parts else ()


def _routes(folder: Path, sources: list[Source]) -> set[_Route]:
    return {_route(folder, source) for source in sources}


def _names(routes: set[_Route], level: int) -> set[str]:
    return {route[level] for route in routes if len(route) > level}


def _split(name: str) -> str | None:
    """Which split a folder's name stands for, if any."""
    match = re.fullmatch(r"(train|test|val)(?:ing|id|idation)?(?:[-_ ]?(?:set|data))?", name.lower())
    return match[1] if match else None


def split_folders(folder: Path) -> list[Path]:
    return [path for path in entries(folder) if _split(path.name) in SPLITS and path.is_dir()]


def class_folders(tree: Path) -> list[Path]:
    return [folder for folder in entries(tree) if split_folders(folder)]


def only_tree(root: Path, trees: list[Path]) -> Path:
    if len(trees) > 1:
        raise ValueError(f"{root} holds several datasets: {', '.join(map(str, trees))}. Give the path of one.")
    return trees[0]


def hold_out(paths: Sequence[Path], labels: Tensor, share: float, least: int = 0) -> Tensor:
    """A mask of that share of each class, but never all of it. A hash of the names decides, so no seed can.

    One mesh in several formats stays on one side.
    """
    held = torch.zeros(len(paths), dtype=torch.bool)
    for label in labels.unique():
        objects = defaultdict(list)
        for i in (labels == label).nonzero()[:, 0].tolist():
            objects[paths[i].with_suffix("") if paths[i].suffix.lower() in PARSERS else paths[i]].append(i)
        ranked = sorted(objects.values(), key=lambda files: hashlib.sha256(os.fsencode(paths[files[0]].name)).digest())
        count = min(max(least, round(share * len(ranked))), len(ranked) - 1)
        held[[i for files in ranked[:count] for i in files]] = True
    return held
