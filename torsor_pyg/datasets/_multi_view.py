"""What the datasets share: classes, splits, the cache, and drawing views."""

import copy
import hashlib
import os
from collections.abc import Callable, Iterator
from pathlib import Path
from typing import Any, NamedTuple, Self

import numpy as np
import torch
from torch import Tensor
from torch_geometric.data import Data, Dataset

from .._files import user_path
from ._cache import Cache, Records
from ._find import find_objects
from ._recipe import Recipe
from ._sources import Source, name_below
from ._tree import read_loose_tree, read_tree


class MultiView(Dataset):
    """One view graph for each object in a folder of classes.

    ``found`` is what `find_objects` gave for ``root``, and saves walking the folder again. With ``loose``, the
    objects need no classes. With ``basis``, items hold their absolute poses under that name, for a loss to read.

    Attributes:
        classes: The sorted class folders, which ``y`` numbers.
    """

    def __init__(
        self,
        root: str | os.PathLike[str],
        train: bool | None,
        recipe: Recipe,
        *,
        found: list[Source] | None = None,
        draws: bool = False,
        loose: bool = False,
        basis: bool = False,
        cache_dir: str | os.PathLike[str] | None = None,
        transform: Callable[[Data], Any] | None = None,
        pre_transform: Callable[[Data], Any] | None = None,
        pre_filter: Callable[[Data], bool] | None = None,
        log: bool = True,
    ) -> None:
        root = user_path(root)
        super().__init__(str(root), transform, pre_transform, pre_filter, log)
        if train not in (True, False, None):
            raise ValueError(f"train must be True or False, or None for every object, got {train!r}.")
        if draws and pre_transform is not None:
            raise ValueError("pre_transform runs once, but these items are drawn afresh on each access. Use transform.")
        located = self._locate(root)
        if found is None:
            found = find_objects(located, type(recipe)).sources
        found = recipe.select(found, queries=False)
        tree = (read_loose_tree if loose else read_tree)(located, found, train)
        sources = recipe.prepare(tree.sources)
        self.classes = tree.classes
        self.num_views = recipe.num_views
        self._labels = tree.labels
        self._sources = sources
        self._recipe = recipe
        self._draws = draws
        self._basis = basis

        self._cache = Cache(user_path(self.processed_dir if cache_dir is None else cache_dir), sources)
        types = list(map(recipe.record, sources))
        self._views = self._build(recipe.settings, types, lambda index: recipe.make(sources[index]), "Views")
        self._features: Records | None = None
        recipe.inspect(self._made())

        self._kept = [i for i in range(len(sources)) if pre_filter is None or pre_filter(self._item(i, draw=False))]
        self._items = None if pre_transform is None else [pre_transform(self._item(i, draw=False)) for i in self._kept]

    def _made(self) -> Iterator[tuple[Source, np.void]]:
        return ((source, self._views.read(index)) for index, source in enumerate(self._sources))

    def _locate(self, root: Path) -> Path:
        return root

    def _build(self, settings: Any, types: list[np.dtype], make: Callable[[int], np.void], label: str) -> Records:
        return Records(self._cache, settings, types, make, label if self.log else None)

    @property
    def num_classes(self) -> int:
        return len(self.classes)

    @property
    def paths(self) -> list[Path]:
        """Each item's mesh, folder of photographs, or first picture."""
        return [self._sources[self._kept[index]].path for index in self.indices()]

    @property
    def labels(self) -> Tensor:
        """Each item's class, without loading its views."""
        return torch.tensor([self._labels[self._kept[index]] for index in self.indices()], dtype=torch.long)

    def fixed_views(self, num_views: int) -> Self:
        """The same objects with ``num_views`` of their stored views and nothing drawn at random, for evaluation."""
        if num_views < 1 or (num_views > self._recipe.stored and not self._recipe.counts_vary):
            raise ValueError(f"fixed_views needs a number from 1 to {self._recipe.stored}, got {num_views}.")
        dataset = self._copy()
        dataset.num_views, dataset._draws = num_views, False
        return dataset

    def with_features(self, encoder: Any) -> Self:
        """The same items with a frozen `PretrainedEncoder`'s ``feature_map`` of each view, computed once and cached.

        A model with that encoder reads the maps in place of running it. It checks the first, to refuse stale ones.
        """
        if not getattr(encoder, "frozen", False):
            raise ValueError(
                "Only the maps of a PretrainedEncoder with frozen=True can be cached. Others would go stale."
            )

        def encode(index: int) -> np.ndarray:
            image = torch.tensor(self._views[index]["image"]).to(next(encoder.parameters()))
            maps = encoder(image.flatten(0, 1)).unflatten(0, image.shape[:2]).half()
            if not maps.isfinite().all():
                raise ValueError(
                    f"The encoder's maps of {self._sources[index].path} are not finite in float16, in which they would "
                    "be cached. Check its weights, or run it without cached maps."
                )
            return maps.cpu().numpy()

        def make(index: int) -> np.void:
            return np.array([(encode(index),)], types[index])[0]

        map_shape = encode(0).shape[2:]
        type_of = {
            views: np.dtype([("feature_map", "<f2", (*views["image"].shape[:2], *map_shape))])
            for views in set(self._views.types)
        }
        types = [type_of[views] for views in self._views.types]
        dataset = self._copy()
        dataset._features = self._build([self._recipe.settings, _hash_weights(encoder)], types, make, "Features")
        return dataset

    def _copy(self) -> Self:
        if self._items is not None:
            raise ValueError("These items were fixed by pre_transform. Use transform instead.")
        return copy.copy(self)

    def len(self) -> int:
        return len(self._kept)

    def get(self, idx: int) -> Data:
        if self._items is not None:
            return copy.deepcopy(self._items[idx])
        return self._item(self._kept[idx], draw=self._draws)

    def _item(self, index: int, *, draw: bool) -> Data:
        record, recipe = self._views[index], self._recipe
        count, orientation = int(record["count"]), int(torch.randint(recipe.orientations, ())) if draw else 0
        views = torch.randperm(count)[: self.num_views].numpy() if draw else recipe.choose(count, self.num_views)
        data = recipe.graph(record, orientation, views, basis=self._basis)
        data.y = torch.tensor([self._labels[index]])
        if self._features is not None:
            data.feature_map = torch.from_numpy(self._features[index]["feature_map"][orientation, views])
        return data


def _hash_weights(encoder: torch.nn.Module) -> str:
    """What ties cached maps to the encoder that made them. Its ``repr`` has the settings that are no weights."""
    digest = hashlib.sha256(repr(encoder).encode())
    for tensor in encoder.state_dict().values():
        digest.update(tensor.detach().cpu().float().contiguous().numpy())
    return digest.hexdigest()


class Fingerprint(NamedTuple):
    """What an object is, wherever its tree lies: its path below the root, its class, and a hash of its files."""

    name: str
    class_name: str
    content: str


def fingerprints(dataset: MultiView) -> list[Fingerprint]:
    """One for each item."""
    root = Path(str(dataset.root))
    contents = [dataset._cache.contents[dataset._kept[index]] for index in dataset.indices()]
    rows = zip(dataset.paths, dataset.labels.tolist(), contents, strict=True)
    return [Fingerprint(name_below(root, path), dataset.classes[label], content) for path, label, content in rows]


def recipe_of(dataset: MultiView) -> Recipe:
    """The rules of a dataset's kind, and the shape of its views."""
    return dataset._recipe
