"""Meshes and point clouds, one file to an object, which we render."""

import hashlib
import json
from pathlib import Path
from typing import Any

import numpy as np
from scipy.spatial.transform import Rotation
from torch import Tensor
from torch_geometric.data import Data

from ..._cameras import CHANNELS, Mode, check_format
from ..._options import check_stretch
from ...io._internal import PARSERS, read_arrays
from ...render import camera_rig, draw
from .._recipe import Recipe, ViewOptions, check_counts, rig_rotations
from .._sources import Folder, Source
from .._up import Up, to_z_up

_OTHER_FORMATS = (".3ds", ".3mf", ".blend", ".dae", ".fbx", ".gltf", ".step", ".stp", ".usd", ".usdz", ".wrl")


class MeshRecipe(Recipe):
    kind = "meshes"
    description = f"meshes ({', '.join(PARSERS)})"

    @classmethod
    def find(cls, folder: Folder) -> list[Source]:
        return [Source(path, (path,)) for path in folder.with_suffix(PARSERS)]

    @classmethod
    def passed_over(cls, root: Path, folders: list[Folder]) -> dict[str, list[Path]]:
        unread = []
        for folder in folders:
            converted = {path.stem for path in folder.with_suffix(PARSERS)}
            unread += [path for path in folder.with_suffix(_OTHER_FORMATS) if path.stem not in converted]
        advice = "convert them to GLB, OBJ, PLY or STL, or for STEP run `pip install cascadio`"
        return {f"meshes in formats that cannot be read ({advice})": unread}

    @classmethod
    def thumbnail(cls, path: Path, size: int, up: Up = "z") -> np.ndarray | None:
        if path.suffix.lower() not in PARSERS:
            return None
        camera = camera_rig("ring")[10:11].double().numpy()
        return draw(*read_arrays(path), camera @ to_z_up(up, path), image_size=size, mode="shaded")[0]

    @classmethod
    def evaluation_views(cls, options: ViewOptions) -> dict[str, Any]:
        return super().evaluation_views(options) | {
            "mode": options.mode or "depth",
            "rig": options.rig or "random",
            "rotated": options.rotated,
            "seed": 0,
            "up": options.up,
        }

    def __init__(
        self,
        num_views: int | None = None,
        rig: str | Tensor = "random",
        rotated: bool = True,
        seed: int = 0,
        image_size: int = 32,
        mode: Mode = "depth",
        neighbors: int | None = None,
        stored_views: int | None = None,
        stored_orientations: int = 1,
        stretch: float = 0.0,
        up: Up | None = "z",
    ) -> None:
        to_z_up(up)
        check_format(image_size, mode)
        check_counts(num_views=num_views, stored_views=stored_views, stored_orientations=stored_orientations)
        check_stretch(stretch)
        if rotated not in (True, False):
            raise ValueError(f"rotated must be True or False, got {rotated!r}.")
        if stored_orientations > 1 and not rotated and not stretch:
            raise ValueError("Several stored_orientations would all be the same. Set rotated=True, or a stretch.")
        if stretch and stored_orientations == 1:
            raise ValueError("stretch leaves the first orientation as it is. Set stored_orientations to 2 or more.")
        cameras = rig_rotations(rig, num_views if stored_views is None else stored_views)
        if num_views is None:
            num_views = min(len(rig_rotations(rig, None)), len(cameras))
        super().__init__(num_views, len(cameras), len(CHANNELS[mode]), image_size, neighbors)
        self.orientations = stored_orientations
        self.random = isinstance(rig, str) and rig == "random"
        self.depth = mode != "shaded"
        self.may_roll = bool(rotated)
        self.up = up
        self.settings = {
            "rig": len(cameras) if self.random else cameras.tolist(),
            "orientations": stored_orientations,
            "rotated": bool(rotated),
            "stretch": float(stretch),
            "seed": int(seed),
            "image_size": image_size,
            "mode": mode,
            "up": up,
        }

    def training_views(self, options: ViewOptions) -> dict[str, Any]:
        least = max(self.num_views, options.step_views or 1)
        extra: dict[str, Any] = {"num_views": self.num_views}
        if options.stretch:
            extra |= {"stored_orientations": max(2, options.stored_views // least), "stretch": options.stretch}
            if self.random:
                extra["stored_views"] = least
        elif self.random:
            extra["stored_views"] = max(options.stored_views, least)
        elif options.rotated:  # A fixed rig has no more cameras, but the object can be turned.
            extra["stored_orientations"] = max(1, options.stored_views // self.num_views)
        return extra

    def choose(self, count: int, wanted: int) -> np.ndarray:
        # The first random cameras are the same whatever their number.
        return np.arange(wanted) if self.random else super().choose(count, wanted)

    def views(self, source: Source) -> tuple[np.ndarray, np.ndarray]:
        pos, face = read_arrays(source.path)
        pos = pos @ to_z_up(self.up, source.path).T
        cameras, scales = zip(*(self._pose(source.name, turn) for turn in range(self.orientations)), strict=True)
        size, mode = self.image_shape[1], self.settings["mode"]
        try:
            images = [
                draw(pos * scale, face, rig, image_size=size, mode=mode)
                for rig, scale in zip(cameras, scales, strict=True)
            ]
        except ValueError as error:
            raise ValueError(f"Cannot render {source.path}: {error} Repair or remove the file.") from None
        return np.stack(images), np.stack(cameras)

    def load(self, source: Source, *, basis: bool = False) -> Data:
        """A query's ``basis`` leads back to its file's own axes, where a dataset's leads to those with z up."""
        data = super().load(source, basis=basis)
        if basis:
            data.basis = data.basis.new_tensor(to_z_up(self.up, source.path).T) @ data.basis
        return data

    def _pose(self, name: str, orientation: int) -> tuple[np.ndarray, np.ndarray]:
        """The cameras of one orientation, and the object's scale along each axis."""
        key = hashlib.sha256(json.dumps([self.settings["seed"], name, orientation]).encode()).digest()
        generator = np.random.default_rng(int.from_bytes(key))
        turn, *random = Rotation.from_quat(generator.standard_normal((1 + self.stored, 4))).as_matrix()
        rig = np.array(random if self.random else self.settings["rig"])
        scale = (1 + self.settings["stretch"] * (orientation > 0)) ** generator.uniform(-1, 1, 3)
        return rig @ turn if self.settings["rotated"] else rig, scale
