"""From mesh files to prepared surfaces, and the cache of those."""

import functools
import pickle
import warnings
from collections.abc import Sequence
from concurrent.futures import ThreadPoolExecutor
from pathlib import Path
from typing import Any

import torch
import xxhash
from threadpoolctl import threadpool_limits
from torch import Tensor
from torch_geometric.data import Data
from tqdm.auto import tqdm

from .._files import hash_files, replacing
from ..io import read_mesh
from ..io._internal import PARSERS, read_arrays
from ..transforms import PrepareSurface, weld
from ._sources import walk

# Raise this when the same file would give another surface.
VERSION = 1
_SELF_CONTAINED = (".off", ".obj", ".ply", ".stl")


def find_meshes(root: Path) -> list[Path]:
    """The meshes and clouds at or below ``root``. A folder that links lead to by several ways counts once."""
    if not root.exists():
        raise ValueError(f"There is no folder or file {root}. Check the path.")
    if not root.is_dir():
        return [root]
    folders: dict[Path, list[Path]] = {}
    for folder in walk(root):
        folders.setdefault(folder.path.resolve(), folder.with_suffix(PARSERS))
    paths = [path for some in folders.values() for path in some]
    if not paths:
        raise ValueError(f"Found no meshes ({', '.join(PARSERS)}) at {root}.")
    return paths


def prepare_file(path: Path, modes: int) -> Data:
    """A mesh file's distinct vertices, prepared. ``vertex_index`` says which of them each of its own is."""
    mesh = read_mesh(path, dtype=torch.float64)
    try:
        surface, vertex_index = weld(mesh)
        surface = PrepareSurface(modes=modes)(surface)
    except ValueError as error:
        raise ValueError(f"Cannot prepare {path}: {error}") from None
    surface.vertex_index = vertex_index
    return surface.apply(_in_float32)


def _in_float32(values: Tensor) -> Tensor:
    return values.float() if values.is_floating_point() else values


class SurfaceCache:
    """A file for each prepared mesh, named by a hash of its content, which appears by an atomic rename.

    So none is ever stale or half written, and a killed build resumes.
    """

    def __init__(self, folder: Path, paths: Sequence[Path], modes: int, *, log: bool) -> None:
        self._paths = paths
        self._modes = modes
        self._hashes = list(map(_content, paths))
        folder = folder.resolve() / f"surfaces-v{VERSION}-{modes}"
        self._files = [folder / f"{key}{path.suffix.lower()}.pt" for key, path in zip(self._hashes, paths, strict=True)]
        missing = [index for index, file in enumerate(self._files) if not file.exists()]
        if not missing:
            return
        try:
            folder.mkdir(parents=True, exist_ok=True)
        except OSError as error:
            raise ValueError(f"Cannot keep the surfaces in {folder} ({error.strerror}). Choose a cache_dir.") from None

        done = len(paths) - len(missing)
        with (
            tqdm(desc="Surfaces", total=len(paths), initial=done, unit="mesh", disable=not log) as bar,
            threadpool_limits(1, "blas"),
            ThreadPoolExecutor(torch.get_num_threads()) as pool,
        ):
            for _ in pool.map(self._write, missing):
                bar.update()

    def _write(self, index: int) -> None:
        path = self._paths[index]
        surface = prepare_file(path, self._modes)
        if _content(path) != self._hashes[index]:
            raise ValueError(f"{path} changed while it was being read. Start again.")
        with replacing(self._files[index]) as file:
            torch.save(surface.to_dict(), file)

    def __getitem__(self, index: int) -> Data:
        try:
            content = _map(self._files[index])
        except (OSError, RuntimeError, EOFError, pickle.UnpicklingError):
            warnings.warn(f"The cached surface of {self._paths[index]} is damaged, so it is made again.", stacklevel=2)
            self._write(index)
            content = _map(self._files[index])
        return Data.from_dict(content | {"laplacian": dict(content["laplacian"])})


def _content(path: Path) -> str:
    """A hash of the file or, in a format that can refer to other files, of what is read from it."""
    if path.suffix.lower() in _SELF_CONTAINED:
        return hash_files((path,))
    return xxhash.xxh3_128_hexdigest(b"".join(array.tobytes() for array in read_arrays(path)))


@functools.lru_cache(maxsize=20_000)  # Linux allows a process 65,530 maps.
def _map(file: Path) -> dict[str, Any]:
    return torch.load(file, mmap=True, weights_only=True)
