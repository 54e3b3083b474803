"""The guessing of folder layouts, against a naive twin that works on plain strings, one object at a time."""

import hashlib
import itertools
import random
import warnings
from collections import Counter
from pathlib import Path

import pytest

from torsor_pyg.datasets._find import find_objects
from torsor_pyg.datasets._sources import Source
from torsor_pyg.datasets._tree import read_tree

SPLIT_OF = {"train": "train", "Training": "train", "test": "test", "test_set": "test", "val": "val"}
CLASSES = ["cat", "dog", "bus", "train"]
LAYOUTS = ["c", "cs", "sc", "csd", "scd", "cd", "wc", "wcs", "wsc", "wwcs", "mcs", "s", ""]


def random_layout(rng):
    """Paths whose folders are classes, splits, deeper folders, a wrapper or one of many datasets, and some strays."""
    choices = {
        "c": rng.sample(CLASSES, rng.randint(1, 3)),
        "s": rng.sample(list(SPLIT_OF), rng.randint(1, 3)),
        "d": ["left", "right"],
        "w": ["archive"],
        "m": ["first", "second"],
    }
    layout = rng.choice(LAYOUTS)
    routes = [[rng.choice(choices[level]) for level in layout] for _ in range(rng.randint(1, 25))]
    routes += [rng.choice(routes)[: rng.randint(0, 2)] for _ in range(rng.choice([0, 0, 2]))]
    return sorted({"/".join([*route, f"{rng.randrange(12)}.{rng.choice(['off', 'stl'])}"]) for route in routes})


def naive_tree(paths, train):
    """The classes, and the split's (class, path) pairs. A refusal is a word of its message."""
    prefix = ""
    while True:
        routes = {path: path[len(prefix) :].split("/")[:-1] if path.startswith(prefix) else [] for path in paths}
        first, second, third = ({route[i] for route in routes.values() if len(route) > i} for i in range(3))
        if len(first) != 1 or first & set(SPLIT_OF) or (second <= set(SPLIT_OF) and len(third) < 2):
            break
        prefix += f"{first.pop()}/"
    if len(first) > 1 and not (first | second) & set(SPLIT_OF) and third & (set(SPLIT_OF) - {"val"}):
        return "several datasets"

    splits_come_first = len(first) == 1 or first & set(SPLIT_OF) != {"train"}
    class_of = {}
    split_of = {}
    for path, route in routes.items():
        outer, inner = [*route, None, None][:2]
        if outer in SPLIT_OF and splits_come_first:
            outer, inner = inner, outer
        class_of[path] = outer
        split_of[path] = SPLIT_OF.get(inner)

    kept = [path for path in paths if class_of[path]]
    if train is not None and {"train", "test"} & set(split_of.values()):
        kept = [path for path in kept if split_of[path] in ("train", "test")]
    elif train is not None:
        for path in kept:
            mates = [other for other in kept if class_of[other] == class_of[path]]
            split_of[path] = "test" if naive_is_held_out(path, mates) else "train"
    if not kept:
        return "no class folder"
    chosen = [path for path in kept if train is None or split_of[path] == ("train" if train else "test")]
    if not chosen:
        return "no objects in its"
    return sorted({class_of[path] for path in kept}), sorted((class_of[path], path) for path in chosen)


def naive_is_held_out(path, mates):
    firsts = {}
    for mate in mates:
        firsts.setdefault(mate[:-4], mate.rpartition("/")[2])
    ranked = sorted(firsts, key=lambda stem: hashlib.sha256(firsts[stem].encode()).digest())
    return path[:-4] in ranked[: min(max(1, round(len(ranked) / 5)), len(ranked) - 1)]


@pytest.mark.filterwarnings("ignore::UserWarning")
def test_classes_and_splits_agree_with_the_naive_twin(tmp_path):
    rng = random.Random(0)
    outcomes = Counter()
    for _, train in itertools.product(range(300), (True, False, None)):
        paths = random_layout(rng)
        sources = [Source(tmp_path / path, ()) for path in paths]
        expected = naive_tree(paths, train)
        if isinstance(expected, str):
            outcomes[expected] += 1
            with pytest.raises(ValueError, match=expected):
                read_tree(tmp_path, sources, train)
            continue
        outcomes["read"] += 1
        tree = read_tree(tmp_path, sources, train)
        names = [source.path.relative_to(tmp_path).as_posix() for source in tree.sources]
        found = [(tree.classes[label], name) for label, name in zip(tree.labels, names, strict=True)]
        assert (tree.classes, found) == expected, paths
    assert len(outcomes) == 4
    assert min(outcomes.values()) > 10


FOLDERS = ["", "a/", "a/x/", "a/x/images/", "b/", "b/y/", ".hidden/", "__MACOSX/a/"]
FILES = ["m.off", "m.fbx", "n.fbx", "._m.off", "v1.png", "v2.png", "v10.png", "w1.JPG", "cover.png", "notes.txt"]
POSES = ["transforms.json", "transforms_val.json", "sparse/0/images.bin"]


def random_files(rng):
    files = {rng.choice(FOLDERS) + rng.choice(FILES) for _ in range(rng.randint(1, 12))}
    return files | {rng.choice(FOLDERS) + rng.choice(POSES) for _ in range(rng.choice([0, 0, 1, 2]))}


def naive_objects(files):
    """The kind, and each object's files or folder."""
    files = {file for file in files if not any(part.startswith((".", "__")) for part in file.split("/"))}
    posed = {file.removesuffix(name) for file in files for name in POSES if file.endswith(name)}
    if photos := [folder for folder in posed if not any(folder.startswith(other) for other in posed - {folder})]:
        pictures = [file for file in sorted(files) if file.endswith((".png", ".JPG"))]
        loose = [file for file in pictures if not file.startswith(tuple(photos))]
        unposed = [[file for file in loose if Path(file).parent == Path(folder)] for folder in FOLDERS]
        return "photos", sorted([*([folder.rstrip("/") or "."] for folder in photos), *filter(None, unposed)])
    if meshes := [[file] for file in files if file.endswith(".off")]:
        return "meshes", sorted(meshes)
    runs = [
        [folder + name for name in run if folder + name in files]
        for folder in FOLDERS
        for run in (["v1.png", "v2.png", "v10.png"], ["w1.JPG"])
    ]
    if any(runs):
        return "rendered", sorted(filter(None, runs))
    covers = sorted([file] for file in files if file.endswith("cover.png"))
    return ("photos", covers) if covers else None


def test_objects_and_their_kind_agree_with_the_naive_twin(tmp_path):
    rng = random.Random(0)
    kinds = set()
    for trial in range(120):
        root = tmp_path / str(trial)
        files = random_files(rng)
        for file in files:
            (root / file).parent.mkdir(parents=True, exist_ok=True)
            (root / file).touch()
        expected = naive_objects(files)
        if expected is None:
            with pytest.raises(ValueError, match="Found no"):
                find_objects(root)
            continue
        with warnings.catch_warnings(action="ignore"):
            kind, sources = find_objects(root)
        found = [[Path(path).relative_to(root).as_posix() for path in each.files or [each.path]] for each in sources]
        found = [sorted(files) for files in found] if kind.kind == "photos" else found
        assert (kind.kind, sorted(found)) == expected, files
        kinds.add(kind.kind)
    assert len(kinds) == 3
