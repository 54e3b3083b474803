"""ModelNet10 and ModelNet40 (Wu et al., 3D ShapeNets, CVPR 2015)."""

import os
from pathlib import Path
from typing import Any, ClassVar

from ..io._internal import PARSERS
from ._download import fetch_tree
from ._mesh_multi_view import MeshMultiView
from ._sources import entries
from ._tree import class_folders, only_tree, split_folders

_TEN = "bathtub bed chair desk dresser monitor night_stand sofa table toilet"
_THIRTY_MORE = (
    "airplane bench bookshelf bottle bowl car cone cup curtain door flower_pot glass_box guitar keyboard lamp laptop "
    "mantel person piano plant radio range_hood sink stairs stool tent tv_stand vase wardrobe xbox"
)
CLASSES = {"10": set(_TEN.split()), "40": {*_TEN.split(), *_THIRTY_MORE.split()}}


class ModelNetMultiView(MeshMultiView):
    """View graphs of ModelNet, which is downloaded into ``root`` if it is not there.

    Args:
        root: An unpacked ``<class>/<split>/`` tree, or a folder that contains one or is to receive it.
        name: ``"10"`` or ``"40"``. The default is the one in ``root``, and ``"10"`` if there are both or neither.
        train: Use the training split, or else the test split.
        num_views: The views in an item, 12 by default.
        **kwargs: The keyword arguments of `MeshMultiView`.

    Example:
        A tree that is already in ``root`` is used, so these made-up shapes stand in for the download.

        >>> import tempfile
        >>> from torsor_pyg.datasets import write_shapes
        >>> with tempfile.TemporaryDirectory() as root:
        ...     write_shapes(root, train=1, test=1)
        ...     dataset = ModelNetMultiView(root, "10", train=False, num_views=3, log=False)
        >>> len(dataset), dataset.classes[:3]
        (8, ['bottle', 'bowl', 'chair'])
    """

    urls: ClassVar[dict[str, str]] = {
        "10": "http://3dvision.princeton.edu/projects/2014/3DShapeNets/ModelNet10.zip",
        "40": "http://modelnet.cs.princeton.edu/ModelNet40.zip",
    }

    def __init__(
        self,
        root: str | os.PathLike[str],
        name: str | None = None,
        train: bool | None = True,
        num_views: int | None = None,
        **kwargs: Any,
    ) -> None:
        if name is not None and str(name) not in CLASSES:
            raise ValueError(f"name must be '10' or '40', got {name!r}.")
        self.name = None if name is None else str(name)
        super().__init__(root, train, num_views, **kwargs)

    def _locate(self, root: Path) -> Path:
        return locate_modelnet(root, self.name, self.urls, log=self.log)


def locate_modelnet(root: Path, name: str | None, urls: dict[str, str], *, log: bool) -> Path:
    """The tree under ``root``, after downloading it if there is none."""
    editions = {tree: _edition(tree) for tree in find_trees(root)}
    if name is None and len(editions) == 1:
        return next(iter(editions))
    name = name or "10"
    for wanted in (name, None):
        if trees := [tree for tree, edition in editions.items() if edition == wanted]:
            return only_tree(root, trees)
    if root in editions:
        raise ValueError(
            f"{root} holds ModelNet{editions[root]}, not ModelNet{name}. Change name, or use another root."
        )
    return fetch_tree(urls[name], root / f"ModelNet{name}", CLASSES[name], log=log)


def find_trees(root: Path, depth: int = 2) -> list[Path]:
    """``root`` if it is a ``<class>/<split>/<mesh>`` tree, else those up to ``depth`` folders below it."""
    splits = (split for folder in class_folders(root) for split in split_folders(folder))
    if any(path.suffix.lower() in PARSERS for split in splits for path in entries(split)):
        return [root]
    return [tree for folder in entries(root) if depth for tree in find_trees(folder, depth - 1)]


def _edition(tree: Path) -> str | None:
    """Which ModelNet a tree is, where its classes or its folder's name tell."""
    classes = {folder.name for folder in class_folders(tree)}
    by_classes = [name for name, expected in CLASSES.items() if classes == expected]
    by_folder = [name for name in CLASSES if tree.resolve().name.lower() == f"modelnet{name}"]
    return next(iter(by_classes + by_folder), None)
