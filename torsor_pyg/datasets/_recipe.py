"""How an object on disk becomes views. Each kind of object is one subclass of `Recipe`, in ``_kinds``."""

import functools
from abc import ABC, abstractmethod
from collections.abc import Iterable
from enum import IntEnum
from pathlib import Path
from typing import Any, ClassVar, NamedTuple

import numpy as np
import torch
from torch import Tensor
from torch_geometric.data import Data

from .._cameras import assemble, check_cameras, check_neighbors
from .._options import check_count
from ..groups import get_group
from ..render import camera_rig
from ._sources import Folder, Source, entries, same_objects

MAX_VIEWS = 4096


class ViewOptions(NamedTuple):
    """What a run asks of its views, once its model has had its say. `TrainConfig` describes each, and None is unset."""

    num_views: int | None
    step_views: int | None
    stored_views: int
    rig: str | None
    direction: str | None
    rotated: bool
    stretch: float
    image_size: int
    mode: str | None
    neighbors: int | None
    masks: bool
    unposed: bool
    copies: int
    angles: str | None
    elevation: float | None
    up: str | None


class Evidence(IntEnum):
    """How surely a folder is of some kind. Reconstructions come with point clouds, and meshes with textures."""

    NONE = 0
    SLIGHT = 1
    WEAK = 2
    GOOD = 3
    CERTAIN = 4


class Recipe(ABC):
    """The rules of one kind of object. The class finds such objects, and an instance makes their views.

    An object's record has room for ``orientations`` × up to ``stored`` views, of which the first ``count`` are real.

    Attributes:
        kind: The name that checkpoints store.
        description: What the objects are, for messages.
        counts_vary: Whether an object may have fewer views than were asked for.
        is_pictures: Whether the views are given, and not rendered from a shape.
        lacks_poses: Whether some prepared view has no pose. Its rotation is NaN, and the graphs then hold ``posed``.
        depth: Whether the images' first channel is depth.
        may_roll: Whether a view that is turned about its axis is as likely as the view itself.
        num_views: The views in an item, at most.
        settings: What decides the content of a record.
    """

    kind: ClassVar[str]
    description: ClassVar[str]
    counts_vary: ClassVar[bool] = False
    is_pictures: ClassVar[bool] = False
    lacks_poses = False
    depth = False
    may_roll = False
    orientations = 1
    settings: dict[str, Any]

    @classmethod
    def is_asked_for(cls, options: ViewOptions) -> bool:
        """Whether the options make sense for this kind alone, so that a folder's other objects are ignored."""
        return False

    @classmethod
    def claim(cls, folder: Path) -> Source | None:
        """The object that a folder is as a whole, if it is one. No kind then looks for objects inside it."""
        return None

    @classmethod
    def find(cls, folder: Folder) -> list[Source]:
        """The objects among the files of a folder that nobody claims."""
        return []

    @classmethod
    def object_of(cls, file: Path) -> list[Source]:
        """The object that a file stands for, if there is one."""
        return [source for source in cls.find(Folder(file.parent, entries(file.parent))) if file in source.files]

    @classmethod
    def evidence(cls, sources: list[Source], options: ViewOptions | None) -> Evidence:
        """How much these objects say that a folder is of this kind."""
        return Evidence.GOOD

    @classmethod
    def passed_over(cls, root: Path, folders: list[Folder]) -> dict[str, list[Path]]:
        """What to warn of in the unclaimed folders when ``root`` is read as this kind, by what it is."""
        return {}

    @classmethod
    def advice(cls, path: Path) -> str | None:
        """What to do about a path that has no objects, if it is a known mistake."""
        return None

    @classmethod
    @abstractmethod
    def thumbnail(cls, path: Path, size: int) -> np.ndarray | None:
        """A picture ``[C, size, size]`` of the object at ``path``, or None if it is of another kind."""

    @classmethod
    def evaluation_views(cls, options: ViewOptions) -> dict[str, Any]:
        """The kind and the arguments of the recipe for evaluation, as plain values. Checkpoints store them."""
        if not cls.is_pictures and options.elevation is not None:
            raise ValueError(f"elevation describes the cameras of pictures, and these are {cls.description}.")
        if cls.is_pictures and options.up not in (None, "z"):
            raise ValueError(f"up describes the axes of mesh files, and these are {cls.description}. Leave it out.")
        return {
            "kind": cls.kind,
            "num_views": options.num_views,
            "image_size": options.image_size,
            "neighbors": options.neighbors,
        }

    def __init__(self, num_views: int | None, stored: int, channels: int, size: int, neighbors: int | None) -> None:
        check_neighbors(neighbors)
        self.num_views = stored if num_views is None else num_views
        if not 1 <= self.num_views <= stored:
            raise ValueError(f"num_views must be from 1 to the {stored} stored views, got {num_views}.")
        self.stored, self.image_shape, self.neighbors = stored, (channels, size, size), neighbors

    def training_views(self, options: ViewOptions) -> dict[str, Any]:
        """The arguments to add to this recipe's, so that a training object has more views to draw from."""
        if options.stretch:
            raise ValueError(f"Only meshes can be stretched, and these are {self.description}. Leave out stretch.")
        return {}

    def settled_views(self) -> dict[str, Any]:
        """The arguments that `prepare` or a default has decided, and that other objects must be given too."""
        return {"num_views": self.num_views}

    def select(self, sources: list[Source], *, queries: bool) -> list[Source]:
        """The objects that this recipe makes of what was found, for a dataset or as queries."""
        return [sources[first] for first, *_ in same_objects(sources)] if queries else sources

    def apart(self, source: Source) -> list[Source]:
        """A selected object, or each of its views alone if none has a pose."""
        return [source]

    def learn(self, made: Iterable[tuple[Source, np.void]]) -> None:  # noqa: B027
        """Note what the training objects' records are like, for `settled_views`."""

    def inspect(self, made: Iterable[tuple[Source, np.void]]) -> None:  # noqa: B027
        """Warn of records that are unlike those of the training objects."""

    def prepare(self, sources: list[Source]) -> list[Source]:
        """Check the objects, and complete their files and rotations."""
        return sources

    @abstractmethod
    def views(self, source: Source) -> tuple[np.ndarray, np.ndarray]:
        """The images ``[orientations, count, C, H, W]``, and their world-to-camera rotations."""

    def choose(self, count: int, wanted: int) -> np.ndarray:
        """The views that serve for evaluation. Neighbours in a sequence are alike, so these are spread over it."""
        return np.arange(min(count, wanted)) * count // min(count, wanted)

    def record(self, source: Source) -> np.dtype:
        """The type of a prepared object's record. Other objects have no say in it, so they cannot make it stale."""
        room = self.stored if source.rotations is None else len(source.rotations)
        return _record_type((self.orientations, room), self.image_shape)

    def make(self, source: Source) -> np.void:
        """A prepared object's record."""
        return self._fill(source, *self.views(source))

    def _fill(self, source: Source, image: np.ndarray, rotation: np.ndarray) -> np.void:
        count = image.shape[1]
        record = np.zeros(1, self.record(source))[0]
        record["count"] = count
        record["image"][:, :count] = image
        record["rotation"][:, :count] = rotation
        return record

    def graph(self, record: np.void, orientation: int, views: np.ndarray, *, basis: bool = False) -> Data:
        image, rotations = (
            torch.from_numpy(record[key][orientation, views]).to(torch.get_default_dtype())
            for key in ("image", "rotation")
        )
        posed = rotations[:, 0, 0].isfinite() if self.lacks_poses else None
        data = assemble(rotations, image, self.neighbors, posed)
        if basis:
            data.basis = rotations.mT
        return data

    def load(self, source: Source, *, basis: bool = False) -> Data:
        """One prepared object's view graph, with no cache."""
        record = self.make(source)
        self.inspect([(source, record)])
        return self.graph(record, 0, self.choose(int(record["count"]), self.num_views), basis=basis)


@functools.cache
def _record_type(cameras: tuple[int, int], image_shape: tuple[int, int, int]) -> np.dtype:
    return np.dtype(
        [
            ("count", "<i8"),
            ("rotation", "<f8", (*cameras, 3, 3)),
            ("image", "<f2", (*cameras, *image_shape)),
        ]
    )


def check_counts(**counts: int | None) -> None:
    for name, count in counts.items():
        if count is not None:
            check_count(name, count, 1, MAX_VIEWS)


def rig_rotations(rig: str | Tensor, count: int | None) -> np.ndarray:
    """A named or given rig's rotations, without the rounding noise that would change a cache's key."""
    if isinstance(rig, str):
        return camera_rig(rig, count, generator=torch.Generator(), dtype=torch.float64).round(decimals=14).numpy()
    rotations = torch.as_tensor(rig, dtype=torch.float64).cpu()
    check_cameras(rotations)
    if count not in (None, len(rotations)):
        raise ValueError(
            f"The rig has {len(rotations)} cameras, not {count}. Leave num_views out, or set stored_views."
        )
    return get_group("SO3").project(rotations).numpy()
