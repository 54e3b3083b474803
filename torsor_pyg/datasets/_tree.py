"""Finding ``<class>/<split>/<object>`` trees on disk."""

from pathlib import Path

from ..io._mesh import PARSERS

SPLITS = ("train", "test")


def _entries(folder: Path) -> list[Path]:
    """Sorted, without what file managers and archivers leave behind."""
    found = folder.iterdir() if folder.is_dir() else ()
    return sorted((path for path in found if not path.name.startswith((".", "__MACOSX"))), key=lambda path: path.name)


def _split_folders(folder: Path, *splits: str) -> list[Path]:
    return [path for path in _entries(folder) if path.name.lower() in splits and path.is_dir()]


def class_folders(tree: Path) -> list[Path]:
    return [folder for folder in _entries(tree) if _split_folders(folder, *SPLITS)]


def mesh_files(folder: Path, *splits: str) -> list[Path]:
    """The objects of one class in those splits."""
    paths = (path for split in _split_folders(folder, *splits) for path in _entries(split))
    return [path for path in paths if path.suffix.lower() in PARSERS]


def find_trees(root: Path, depth: int = 2) -> list[Path]:
    """``root`` if it is a tree, else the trees up to ``depth`` folders below it."""
    if any(mesh_files(folder, *SPLITS) for folder in class_folders(root)):
        return [root]
    return [tree for folder in _entries(root) if depth for tree in find_trees(folder, depth - 1)]


def only_tree(root: Path, trees: list[Path]) -> Path:
    if len(trees) > 1:
        raise ValueError(f"{root} holds several datasets: {', '.join(map(str, trees))}. Give the path of one.")
    if not trees:
        problem = f"No meshes found under {root}" if root.is_dir() else f"There is no folder {root}"
        raise ValueError(
            f"{problem}. Lay them out as <class>/train/<file> and <class>/test/<file>, with files ending in "
            f"{', '.join(PARSERS)}."
        )
    return trees[0]
