"""Rendered views on disk.

The cache is a folder of ``.npy`` shards, each a record array with the ``image`` and ``rotation`` of a run of objects.
A shard's name is a hash of everything that decides its content, and it appears by an atomic rename. So a shard is
never stale or half written, a killed build resumes, and two builds at once only repeat each other's work.
"""

import functools
import hashlib
import json
import os
import uuid
from collections.abc import Sequence
from concurrent.futures import ThreadPoolExecutor
from dataclasses import asdict, dataclass
from pathlib import Path
from typing import Any

import numpy as np
import torch
from scipy.spatial.transform import Rotation
from tqdm.auto import tqdm

from ..io._mesh import read_arrays
from ..render._images import CHANNELS, draw

# Raise this when the same settings would give other pictures or another layout.
VERSION = 1
_SHARD_OBJECTS, _SHARD_BYTES = 128, 2**26


@dataclass(frozen=True)
class Recipe:
    """What is rendered of each object. ``rig`` holds rotations as nested lists, or None for random cameras."""

    rig: list[Any] | None
    views: int
    orientations: int
    rotated: bool
    seed: int
    image_size: int
    mode: str

    @property
    def record(self) -> np.dtype:
        cameras, size = (self.orientations, self.views), self.image_size
        return np.dtype(
            [("image", "<f2", (*cameras, len(CHANNELS[self.mode]), size, size)), ("rotation", "<f8", (*cameras, 3, 3))]
        )

    def cameras(self, name: str) -> np.ndarray:
        """Object-to-camera rotations ``[orientations, views, 3, 3]``.

        Asking for more of either keeps the first ones.
        """
        rotations = []
        for orientation in range(self.orientations):
            key = hashlib.sha256(json.dumps([self.seed, name, orientation]).encode()).digest()
            quaternions = np.random.default_rng(int.from_bytes(key)).standard_normal((1 + self.views, 4))
            turn, *random = Rotation.from_quat(quaternions).as_matrix()
            rig = np.array(random if self.rig is None else self.rig)
            rotations.append(rig @ turn if self.rotated else rig)
        return np.stack(rotations)


class ViewCache:
    """Renders the shards that are missing, and maps them all into memory on demand."""

    def __init__(self, folder: Path, paths: Sequence[Path], names: Sequence[str], recipe: Recipe, *, log: bool) -> None:
        self.recipe = recipe
        self.run = max(1, min(_SHARD_OBJECTS, _SHARD_BYTES // recipe.record.itemsize))
        objects = list(zip(paths, names, strict=True))
        runs = [objects[start : start + self.run] for start in range(0, len(objects), self.run)]
        self.shards = [folder.absolute() / f"views-v{VERSION}" / f"{self._key(run)}.npy" for run in runs]
        missing = {shard: run for shard, run in zip(self.shards, runs, strict=True) if not _is_whole(shard)}
        if missing:
            self._build(missing, len(objects), log)

    def __getitem__(self, index: int) -> np.void:
        return _open(self.shards[index // self.run])[index % self.run]

    def _key(self, run: list[tuple[Path, str]]) -> str:
        stats = [(name, path.suffix, path.stat()) for path, name in run]
        sources = [(name, suffix, stat.st_size, stat.st_mtime_ns, stat.st_ctime_ns) for name, suffix, stat in stats]
        return hashlib.sha256(json.dumps([asdict(self.recipe), sources]).encode()).hexdigest()[:32]

    def _build(self, missing: dict[Path, list[tuple[Path, str]]], total: int, log: bool) -> None:
        folder = self.shards[0].parent
        try:
            folder.mkdir(parents=True, exist_ok=True)
        except OSError as error:
            raise ValueError(
                f"Cannot keep the rendered views in {folder} ({error.strerror}). Choose a cache_dir."
            ) from None
        done = total - sum(map(len, missing.values()))
        with (
            tqdm(desc="Rendering", total=total, initial=done, unit="object", disable=not log) as progress,
            ThreadPoolExecutor(torch.get_num_threads()) as pool,
        ):
            for shard, run in missing.items():
                records = np.zeros(len(run), self.recipe.record)
                for index, record in enumerate(pool.map(self._render, *zip(*run, strict=True))):
                    records[index] = record
                    progress.update()
                _write(shard, records)

    def _render(self, path: Path, name: str) -> tuple[np.ndarray, np.ndarray]:
        recipe, (pos, face), cameras = self.recipe, read_arrays(path), self.recipe.cameras(name)
        try:
            image = draw(pos, face, cameras.reshape(-1, 3, 3), image_size=recipe.image_size, mode=recipe.mode)
        except ValueError as error:
            raise ValueError(f"Cannot render {path}: {error} Repair or remove the file.") from None
        return image.reshape(recipe.record["image"].shape), cameras


def _write(shard: Path, records: np.ndarray) -> None:
    partial = shard.with_name(f".{uuid.uuid4().hex}.partial")
    try:
        with partial.open("wb") as file:
            np.save(file, records)
            file.flush()
            os.fsync(file.fileno())
        partial.replace(shard)
    finally:
        partial.unlink(missing_ok=True)


def _is_whole(shard: Path) -> bool:
    try:
        np.load(shard, mmap_mode="r")
    except (OSError, ValueError, EOFError):
        return False
    return True


@functools.lru_cache(maxsize=192)  # Each map holds a file descriptor.
def _open(shard: Path) -> np.ndarray:
    return np.asarray(np.load(shard, mmap_mode="r"))
