"""What was made of objects, on disk.

The cache has a folder for each setting, and in it a file for each object: the bytes of one NumPy record. The file is
named by a hash of all that it was made from, and appears by an atomic rename. So a record is never stale or half
written, a killed build resumes, and two builds at once only repeat each other's work. Nothing is locked or deleted.
"""

import contextlib
import functools
import hashlib
import json
import operator
import os
import threading
import time
from collections.abc import Callable, Sequence
from concurrent.futures import ThreadPoolExecutor
from pathlib import Path
from typing import Any

import numpy as np
import torch
from tqdm.auto import tqdm

from .._files import replacing
from ._sources import Source

# Raise this when the same settings would give other pictures or another layout.
VERSION = 3
_CLOCK_TICK = 2  # Seconds, on the coarsest file systems.


class Cache:
    """The place of some prepared objects in the cache that lies in ``folder``.

    Attributes:
        contents: The hash of each object's files.
        keys: The name of each object's records.
    """

    def __init__(self, folder: Path, sources: Sequence[Source]) -> None:
        self.folder = folder.resolve() / f"views-v{VERSION}"
        self.sources = sources
        self.contents = self._hash_contents()
        self.keys = list(map(_key, sources, self.contents))

    def _hash_contents(self) -> list[str]:
        """The files are read again unless they are the very files that were hashed before, and untouched since."""
        stats = [[(os.fspath(path.absolute()), path.stat()) for path in source.all_files()] for source in self.sources]
        stamps = [
            [(path, stat.st_dev, stat.st_ino, stat.st_size, stat.st_mtime_ns, stat.st_ctime_ns) for path, stat in files]
            for files in stats
        ]
        memo = self.folder / f"{_hash(stamps)}.hashes"
        with contextlib.suppress(OSError, ValueError):
            return json.loads(memo.read_bytes())

        # A file that has only just changed could change again and keep its times.
        is_settled = all(stat.st_ctime < time.time() - _CLOCK_TICK for files in stats for _, stat in files)
        contents = [source.content() for source in self.sources]
        if is_settled:
            with contextlib.suppress(OSError), replacing(memo) as file:  # A read-only cache still serves.
                file.write(json.dumps(contents).encode())
        return contents


class Records:
    """A record for each object of a `Cache`, under one setting. Makes the missing ones, and maps them on demand.

    Args:
        cache: The objects.
        settings: All else that a record depends on, as plain values.
        types: The type of each object's record.
        make: Gives the record of the object with that number.
        progress: The label of a progress bar, if one is wanted.
    """

    def __init__(
        self,
        cache: Cache,
        settings: Any,
        types: Sequence[np.dtype],
        make: Callable[[int], np.void],
        progress: str | None,
    ) -> None:
        self.cache = cache
        self.types = types
        self.folder = cache.folder / _hash(settings)
        missing = [index for index in range(len(types)) if not self._is_whole(index)]
        if not missing:
            return
        try:
            self.folder.mkdir(parents=True, exist_ok=True)
        except OSError as error:
            raise ValueError(
                f"Cannot keep the views in {cache.folder} ({error.strerror}). Choose a cache_dir."
            ) from None
        _map_once.cache_clear()  # A damaged record may be among them.
        self._write(missing, make, progress)

    def _write(self, missing: list[int], make: Callable[[int], np.void], progress: str | None) -> None:
        """Half of the threads make records while the others wait for the disk. An error cancels the rest."""
        threads = torch.get_num_threads()
        making = threading.Semaphore(threads)

        def write(index: int) -> None:
            with making:
                record = make(index)
            source = self.cache.sources[index]
            if source.content() != self.cache.contents[index]:
                raise ValueError(f"{source.path} changed while it was being read. Start again.")
            with replacing(Path(self.path(index))) as file:
                file.write(record.tobytes())

        total = len(self.types)
        with (
            tqdm(desc=progress, total=total, initial=total - len(missing), unit="object", disable=not progress) as bar,
            ThreadPoolExecutor(2 * threads) as pool,
        ):
            for _ in pool.map(write, missing):
                bar.update()

    def path(self, index: int) -> str:
        return f"{self.folder}{os.sep}{self.cache.keys[index]}.record"

    def _is_whole(self, index: int) -> bool:
        try:
            return Path(self.path(index)).stat().st_size == self.types[index].itemsize
        except OSError:
            return False

    def __getitem__(self, index: int) -> np.void:
        return _map_once(self.path(index), self.types[index])

    def read(self, index: int) -> np.void:
        """A record that is wanted only once, so its map need not be kept."""
        return _map(self.path(index), self.types[index])


def _hash(value: Any) -> str:
    return hashlib.sha256(json.dumps(value, default=operator.index).encode()).hexdigest()[:32]


def _key(source: Source, content: str) -> str:
    """The name seeds the cameras, and the files' names tell their formats and which belong together."""
    files = [os.path.relpath(path, source.path) if source.shots else path.name for path in source.files]
    return _hash([source.name, content, files, None if source.rotations is None else source.rotations.tolist()])


def _map(path: str, record: np.dtype) -> np.void:
    # Unlike NumPy's maps, torch's keep no file open.
    try:
        content = torch.from_file(os.fsencode(path), size=record.itemsize, dtype=torch.uint8, device="cpu").numpy()  # type: ignore[arg-type]
    except RuntimeError as error:
        raise OSError(f"Cannot read the cached views in {path} ({error}). Make the dataset again.") from None
    content.flags.writeable = False
    return content.view(record)[0]


_map_once = functools.lru_cache(maxsize=30_000)(_map)  # Linux allows a process 65,530 maps.
