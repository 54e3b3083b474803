"""View graphs of any folder of meshes."""

import copy
import os
import warnings
from collections.abc import Callable
from pathlib import Path
from typing import Any, Self

import numpy as np
import torch
from torch import Tensor
from torch_geometric.data import Data, Dataset

from ..groups import get_group
from ..render import camera_rig
from ..render._images import Mode, check_format
from ..render._rigs import check_cameras
from ..render._view_graph import assemble, check_neighbors
from ._cache import Recipe, ViewCache
from ._tree import class_folders, find_trees, mesh_files, only_tree


class MeshMultiView(Dataset):
    """One view graph for each mesh or point cloud of a ``<class>/<split>/<file>`` tree.

    Items hold ``image`` (``[V, C, H, W]``), ``sensor_frame``, ``edge_index``, ``edge_psi``, ``y`` and ``num_nodes``.
    Views are rendered once, into a cache that follows the arguments and the files.

    Args:
        root: The tree, or a folder that contains it.
        train: Use the ``train`` split, or else the ``test`` split.
        num_views: The views in an item. The default is all of the rig's, or 12 where it has no number of its own.
        rig: A name that `camera_rig` knows, or world-to-camera rotations ``[V, 3, 3]``.
        rotated: Turn each object by a random rotation, which ``seed`` and the object's name fix.
        seed: The seed of the orientations and of random cameras.
        image_size: The height and width in pixels.
        mode: ``"depth"``, ``"shaded"`` or ``"both"``.
        neighbors: Join each view to that many nearest. The default is a complete graph.
        stored_views: Render this many views, and draw ``num_views`` of them afresh on every access.
        stored_orientations: Render this many orientations, and draw one afresh on every access.
        cache_dir: Where the views are kept. The default is ``root/processed``.
        transform: Applied to an item on every access.
        pre_transform: Applied once to each item. The results are held in memory, so they are never stale.
        pre_filter: Decides, once, which items to keep.
        log: Show a progress bar while rendering.

    Attributes:
        classes: The sorted class folders, which ``y`` numbers.
    """

    def __init__(
        self,
        root: str | os.PathLike[str],
        train: bool = True,
        num_views: int | None = None,
        *,
        rig: str | Tensor = "random",
        rotated: bool = True,
        seed: int = 0,
        image_size: int = 32,
        mode: Mode = "depth",
        neighbors: int | None = None,
        stored_views: int | None = None,
        stored_orientations: int = 1,
        cache_dir: str | os.PathLike[str] | None = None,
        transform: Callable[[Data], Any] | None = None,
        pre_transform: Callable[[Data], Any] | None = None,
        pre_filter: Callable[[Data], bool] | None = None,
        log: bool = True,
    ) -> None:
        root = Path(root).expanduser()
        super().__init__(str(root), transform, pre_transform, pre_filter, log)
        if train not in (True, False) or rotated not in (True, False):
            raise ValueError(f"train and rotated must be True or False, got {train!r} and {rotated!r}.")
        check_format(image_size, mode)
        check_neighbors(neighbors)
        cameras, stored = _cameras(rig, num_views if stored_views is None else stored_views)
        self.num_views = stored if num_views is None else num_views
        if not 1 <= self.num_views <= stored:
            raise ValueError(f"num_views must be from 1 to the {stored} stored views, got {num_views}.")
        if stored_orientations < 1 or (stored_orientations > 1 and not rotated):
            raise ValueError(f"stored_orientations must be 1, or more with rotated=True, got {stored_orientations}.")
        self.neighbors = neighbors
        self._draws = stored > self.num_views or stored_orientations > 1
        if self._draws and pre_transform is not None:
            raise ValueError("pre_transform runs once, but these items are drawn afresh on each access. Use transform.")

        tree, split = self._locate(root), "train" if train else "test"
        folders = class_folders(tree)
        self.classes = [folder.name for folder in folders]
        files = [(path, label) for label, folder in enumerate(folders) for path in mesh_files(folder, split)]
        if not files:
            raise ValueError(
                f"{tree} has no meshes in its <class>/{split}/ folders. Add some, or do without that split (for "
                "`torsor train`, --no-test)."
            )
        if empty := sorted(set(self.classes) - {self.classes[label] for _, label in files}):
            warnings.warn(
                f"No meshes lie directly in the {split} folders of {', '.join(empty)}, under {tree}.", stacklevel=2
            )
        self._paths, self._labels = [path for path, _ in files], [label for _, label in files]
        names = [f"{self.classes[label]}/{split}/{path.stem}" for path, label in files]
        recipe = Recipe(cameras, stored, stored_orientations, bool(rotated), int(seed), image_size, mode)
        folder = Path(self.processed_dir if cache_dir is None else cache_dir).expanduser()
        self._cache = ViewCache(folder, self._paths, names, recipe, log=log)

        self._kept = [i for i in range(len(files)) if pre_filter is None or pre_filter(self._item(i, draw=False))]
        self._items = None if pre_transform is None else [pre_transform(self._item(i, draw=False)) for i in self._kept]

    def _locate(self, root: Path) -> Path:
        return only_tree(root, find_trees(root))

    @property
    def num_classes(self) -> int:
        return len(self.classes)

    @property
    def paths(self) -> list[Path]:
        """Each item's file."""
        return [self._paths[self._kept[index]] for index in self.indices()]

    @property
    def labels(self) -> Tensor:
        """Each item's class, without loading its views."""
        return torch.tensor([self._labels[self._kept[index]] for index in self.indices()], dtype=torch.long)

    def first_views(self, num_views: int) -> Self:
        """The same objects with their first ``num_views`` stored views and nothing drawn at random, for evaluation."""
        stored = self._cache.recipe.views
        if not 1 <= num_views <= stored or self._items is not None:
            raise ValueError(f"first_views needs a number from 1 to {stored}, and no pre_transform. Got {num_views}.")
        dataset = copy.copy(self)
        dataset.num_views, dataset._draws = num_views, False
        return dataset

    def len(self) -> int:
        return len(self._kept)

    def get(self, idx: int) -> Data:
        if self._items is not None:
            return copy.deepcopy(self._items[idx])
        return self._item(self._kept[idx], draw=self._draws)

    def _item(self, index: int, *, draw: bool) -> Data:
        record, recipe = self._cache[index], self._cache.recipe
        orientation = int(torch.randint(recipe.orientations, ())) if draw else 0
        views = torch.randperm(recipe.views)[: self.num_views].numpy() if draw else np.arange(self.num_views)
        image, rotations = (
            torch.from_numpy(record[key][orientation, views]).to(torch.get_default_dtype())
            for key in ("image", "rotation")
        )
        data = assemble(rotations, image, self.neighbors)
        data.y = torch.tensor([self._labels[index]])
        return data


def _cameras(rig: str | Tensor, count: int | None) -> tuple[list[Any] | None, int]:
    """A rig's rotations as `Recipe` holds them, and their number."""
    if isinstance(rig, str):
        rotations = camera_rig(rig, count, generator=torch.Generator(), dtype=torch.float64)
        return None if rig == "random" else rotations.round(decimals=14).tolist(), len(rotations)
    rotations = torch.as_tensor(rig, dtype=torch.float64).cpu()
    check_cameras(rotations)
    if count not in (None, len(rotations)):
        raise ValueError(
            f"The rig has {len(rotations)} cameras, not {count}. Leave num_views out, or set stored_views."
        )
    return get_group("SO3").project(rotations).tolist(), len(rotations)
