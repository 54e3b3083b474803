"""Retrieval: the descriptors of a folder's objects, with the model that made them."""

import os
from dataclasses import dataclass
from pathlib import Path
from typing import Self

from torch import Tensor

from .._options import check_count
from ._checkpoint import Checkpoint, Paths
from ._stored import load_stored, save_stored

VERSION = 1


@dataclass
class Index:
    """Objects to search among.

    Attributes:
        checkpoint: The model, which also describes the queries.
        paths: Each object's absolute path.
        descriptors: Unit vectors, one row for each.
    """

    checkpoint: Checkpoint
    paths: list[Path]
    descriptors: Tensor

    @classmethod
    def build(cls, checkpoint: Checkpoint, paths: Paths, *, progress: bool = False) -> Self:
        """Describe every object at or below ``paths``. They need no classes."""
        found, prediction = checkpoint._apply(paths, progress)
        return cls(checkpoint, [path.absolute() for path in found], prediction.descriptor)

    def search(self, queries: Paths, top: int = 5) -> dict[Path, dict[Path, float]]:
        """For each query, the ``top`` nearest objects with their cosine similarities, nearest first.

        A query that is in the index finds itself.
        """
        check_count("top", top)
        (found, prediction), results = self.checkpoint._apply(queries, False), {}
        for query, descriptor in zip(found, prediction.descriptor, strict=True):
            similarity, order = (self.descriptors @ descriptor).clamp(-1, 1).sort(descending=True, stable=True)
            results[query] = {self.paths[i]: float(value) for i, value in zip(order[:top], similarity, strict=False)}
        return results

    def save(self, path: str | os.PathLike[str]) -> None:
        """Write one file, atomically. It replaces an index, but no other file."""
        if (path := Path(path).expanduser()).exists():
            load_stored(path, "index", VERSION, "Saving would overwrite it, so name another file.")
        content = {"checkpoint": self.checkpoint._content(), "paths": list(map(str, self.paths))}
        save_stored(path, "index", VERSION, content | {"descriptors": self.descriptors})

    @classmethod
    def load(cls, path: str | os.PathLike[str]) -> Self:
        """Read an index. The objects need not be where they were."""
        advice = "Give a saved index or, to `torsor retrieve`, a run and then the folder to search."
        content = load_stored(Path(path).expanduser(), "index", VERSION, advice)
        return cls(Checkpoint._of(content["checkpoint"]), list(map(Path, content["paths"])), content["descriptors"])
