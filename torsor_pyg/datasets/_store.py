"""Chosen views of many objects in one call, for training."""

from typing import NamedTuple

import numpy as np
import torch
from torch import Tensor

from ._multi_view import MultiView

_SHARE_OF_FREE_MEMORY = 0.5


class Views(NamedTuple):
    """A row for each view. ``rotation`` is on the CPU, and the others are on the store's device."""

    image: Tensor
    rotation: Tensor
    feature_map: Tensor | None


class ViewStore:
    """A dataset's stored views. They are copied to a GPU if they fit there, and else read from the cache as needed.

    Attributes:
        counts: The number of each item's real views.
        has_basis: Whether a loss may read the absolute poses.
        shape: The numbers of items, and of orientations and views that each may have.
        device: Where the images are kept, and where `gather` gives them.
    """

    def __init__(self, dataset: MultiView, device: torch.device) -> None:
        if dataset.transform is not None or dataset.pre_transform is not None:
            raise ValueError("The stored views have not been through the dataset's transforms. Read its items instead.")
        self._objects = [dataset._kept[index] for index in dataset.indices()]
        self._records = {"image": dataset._views}
        if dataset._features is not None:
            self._records["feature_map"] = dataset._features
        self.has_basis = dataset._basis
        self.shape = len(dataset), dataset._recipe.orientations, dataset._recipe.stored

        self.counts = np.zeros(len(dataset), np.int64)
        self._rotations = np.zeros((*self.shape, 3, 3))
        for item, index in enumerate(self._objects):
            record = dataset._views[index]
            count = self.counts[item] = record["count"]
            self._rotations[item, :, :count] = record["rotation"][:, :count]

        size = sum(records.types[index].itemsize for records in self._records.values() for index in self._objects)
        size = size * len(dataset) * self.shape[2] // int(self.counts.sum())  # Shorter records are padded.
        self.device = device if size <= _room(device) else torch.device("cpu")
        self._tables = {key: self._upload(key) for key in self._records} if self.device != torch.device("cpu") else None

    def _upload(self, key: str) -> Tensor:
        """One table ``[items × orientations × views, ...]`` on the device."""
        records = self._records[key]
        view_shape = records.types[0][key].shape[2:]
        table = torch.zeros(*self.shape, *view_shape, dtype=torch.float16, device=self.device)
        for item, index in enumerate(self._objects):
            count = int(self.counts[item])
            table[item, :, :count] = torch.tensor(records[index][key][:, :count])
        return table.flatten(0, 2)

    def gather(self, item: np.ndarray, orientation: np.ndarray, view: np.ndarray) -> Views:
        """The views with those numbers. Images and rotations are in torch's default dtype, as a dataset's are."""
        if self._tables is None:
            rows = {key: self._read(key, item, orientation, view) for key in self._records}
        else:
            places = torch.from_numpy(np.ravel_multi_index((item, orientation, view), self.shape))
            places = places.to(self.device, non_blocking=True)
            rows = {key: table.index_select(0, places) for key, table in self._tables.items()}
        dtype = torch.get_default_dtype()
        rotation = torch.from_numpy(self._rotations[item, orientation, view])
        return Views(rows["image"].to(dtype), rotation.to(dtype), rows.get("feature_map"))

    def _read(self, key: str, item: np.ndarray, orientation: np.ndarray, view: np.ndarray) -> Tensor:
        records = self._records[key]
        stored = {number: records[self._objects[number]][key] for number in set(item.tolist())}
        chosen = zip(item.tolist(), orientation.tolist(), view.tolist(), strict=True)
        return torch.from_numpy(np.stack([stored[number][turn, camera] for number, turn, camera in chosen]))


def _room(device: torch.device) -> int:
    """The bytes that the views may take on a device. The rest is for training itself."""
    return int(_SHARE_OF_FREE_MEMORY * torch.cuda.mem_get_info(device)[0]) if device.type == "cuda" else 0
