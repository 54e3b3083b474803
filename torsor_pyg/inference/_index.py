"""Retrieval: the descriptors of a folder's objects, with the model that made them."""

import itertools
import os
from dataclasses import dataclass
from pathlib import Path
from typing import NamedTuple, Self

import torch
from torch import Tensor

from .._files import Changed, hash_files, locked, user_path
from .._options import check_count
from .._tasks import Objects, Paths, each_path, outputs, refuse_unreadable
from ..datasets._internal import Source
from ._checkpoint import Checkpoint, checkpoint_content, second_version
from ._sharing import own_share, together
from ._stored import load_stored, save_stored

VERSION = 3
_PATIENCE = 600  # Seconds to wait while another process saves.


class _Entry(NamedTuple):
    path: Path
    descriptor: Tensor
    content: str


@dataclass(repr=False)
class Index:
    r"""Objects to search among.

    Attributes:
        checkpoint: The model, which also describes the queries.
        paths: Each object's absolute path.
        descriptors: Unit vectors, one row for each.
        hashes: What the files of each object held when it was described, by its path, where that is known.

    Example:
        >>> from pathlib import Path
        >>> from torsor_pyg.models import MVCNN
        >>> mesh = Path("wedge.obj")
        >>> _ = mesh.write_text("v 0 0 0\nv 3 0 0\nv 0 2 0\nv 0 0 1\nf 1 3 2\nf 1 2 4\nf 1 4 3\nf 2 3 4\n")
        >>> index = Index.build(Checkpoint(MVCNN(2), ["a", "b"], {"num_views": 2}), mesh)
        >>> [match.name for match in index.search(mesh)[mesh]]
        ['wedge.obj']
    """

    checkpoint: Checkpoint
    paths: list[Path]
    descriptors: Tensor
    hashes: dict[Path, str] | None = None

    def __post_init__(self) -> None:
        self._seen: dict[Path, str] = {}  # The hash of each file as this index loaded or saved it.

    def __repr__(self) -> str:
        return f"Index({len(self.paths)} objects)"

    @classmethod
    def build(
        cls,
        checkpoint: Checkpoint,
        paths: Paths,
        *,
        progress: bool = False,
        skip_bad: bool = False,
        distributed: bool = False,
    ) -> Self:
        """Describe every object at or below ``paths``. They need no classes. The options are those of `add`."""
        index = cls(checkpoint, [], torch.zeros(0, 0))
        index.add(paths, progress=progress, skip_bad=skip_bad, distributed=distributed)
        return index

    def add(
        self, paths: Paths, *, progress: bool = False, skip_bad: bool = False, distributed: bool = False
    ) -> list[Path]:
        """Describe the objects that are new or whose files have changed, and no others. An error changes nothing.

        Args:
            paths: Objects, or folders with any number of them.
            progress: Show a progress bar when it takes a while.
            skip_bad: Leave out the objects that cannot be read, with a warning for each.
            distributed: Share the work out among the processes of ``torch.distributed``'s default group. All of them
                must make this call, and each ends with the whole index.

        Returns:
            The objects that were described.
        """
        shares = together(lambda: self._describe_share(paths, progress, skip_bad, distributed), distributed)
        fresh = {place: entry for share in shares for place, entry in share.items()}
        fresh = dict(sorted(fresh.items(), key=lambda item: item[0][0]))
        entries: dict[Path, _Entry | None] = {normal_path(entry.path): entry for entry in self._entries()}
        entries |= {path: entry for (_, path), entry in fresh.items()}
        if not any(entries.values()):
            refuse_unreadable()
        self._keep([entry for entry in entries.values() if entry])
        return [entry.path for entry in fresh.values() if entry]

    def _describe_share(
        self, paths: Paths, progress: bool, skip_bad: bool, distributed: bool
    ) -> dict[tuple[int, Path], _Entry | None]:
        """This process's new and changed objects, by their number and path. One that could not be read has None."""
        objects = Objects(self.checkpoint, paths, progress=progress, skip_bad=skip_bad)
        known = {normal_path(entry.path): entry.content for entry in self._entries()}
        places = {}
        contents = {}
        for number, source in own_share(list(enumerate(objects.sources)), distributed):
            content = _content(source)
            if not content or content != known.get(normal_path(source.path)):
                places[source.path] = number, normal_path(source.path)
                contents[source.path] = content
        objects.sources = [source for source in objects.sources if source.path in places]

        entries: dict[tuple[int, Path], _Entry | None] = dict.fromkeys(places.values())
        graphs = objects.readable()
        if (first := next(graphs, None)) is not None:
            descriptors = outputs(self.checkpoint.model, itertools.chain([first], graphs)).descriptor
            for path, descriptor in zip(objects.paths, descriptors, strict=True):
                entries[places[path]] = _Entry(path.absolute(), descriptor.clone(), contents[path])
        return entries

    def remove(self, paths: Paths) -> list[Path]:
        """Take out the objects at or below ``paths``, which need not exist any more, and return them."""
        entries = self._entries()
        places = [normal_path(entry.path) for entry in entries]
        roots = {normal_path(path) for path in each_path(paths)}
        if unknown := roots.difference(places, *(place.parents for place in places)):
            raise ValueError(f"The index has no object at or below {min(unknown)}. Check the path.")
        leaves = [place in roots or not roots.isdisjoint(place.parents) for place in places]
        self._keep([entry for entry, leaving in zip(entries, leaves, strict=True) if not leaving])
        return [entry.path for entry in itertools.compress(entries, leaves)]

    def _entries(self) -> list[_Entry]:
        hashes = self.hashes or {}
        return [_Entry(path, row, hashes.get(path, "")) for path, row in zip(self.paths, self.descriptors, strict=True)]

    def _keep(self, entries: list[_Entry]) -> None:
        self.descriptors = torch.stack([entry.descriptor for entry in entries]) if entries else self.descriptors[:0]
        self.paths = [entry.path for entry in entries]
        self.hashes = {entry.path: entry.content for entry in entries}

    def search(self, queries: Paths, top: int = 5, *, skip_bad: bool = False) -> dict[Path, dict[Path, float]]:
        """For each query, the ``top`` nearest objects with their cosine similarities, nearest first.

        A query that is in the index finds itself. ``skip_bad`` is as for `Checkpoint.predict`.
        """
        check_count("top", top)
        objects = Objects(self.checkpoint, queries, skip_bad=skip_bad)
        descriptors = outputs(self.checkpoint.model, objects).descriptor
        results = {}
        for query, descriptor in zip(objects.paths, descriptors, strict=True):
            similarity, order = (self.descriptors @ descriptor).clamp(-1, 1).sort(descending=True, stable=True)
            results[query] = {self.paths[i]: float(value) for i, value in zip(order[:top], similarity, strict=False)}
        return results

    def save(self, path: str | os.PathLike[str]) -> None:
        """Write one file, atomically. It replaces an index, but no other file.

        Raises:
            ValueError: This index was loaded from that file, and another process has saved it since.
        """
        path = user_path(path).resolve()
        content = {
            "checkpoint": checkpoint_content(self.checkpoint),
            "paths": list(map(str, self.paths)),
            "descriptors": self.descriptors,
            "hashes": [(self.hashes or {}).get(each, "") for each in self.paths],
        }
        path.parent.mkdir(parents=True, exist_ok=True)
        with locked(path.with_name(f".{path.name}.lock"), f"Another process is still saving {path}.", _PATIENCE):
            if path.is_file() and self._seen.get(path) not in (None, hash_files((path,))):
                raise Changed(f"Another process changed {path} meanwhile, so nothing was saved. Load it again.")
            if path.exists():
                load_stored(path, "index", VERSION, "Saving would overwrite it, so name another file.")
            save_stored(path, "index", VERSION, content)
            self._seen[path] = hash_files((path,))

    @classmethod
    def load(cls, path: str | os.PathLike[str], *, device: str | torch.device = "cpu") -> Self:
        """Read an index. The objects need not be where they were. ``device`` is as for `Checkpoint.load`."""
        advice = "Give a saved index or, to `torsor retrieve`, a run and then the folder to search."
        path = user_path(path)
        seen = hash_files((path,)) if path.is_file() else ""  # First, so that a change between the two reads shows.
        content = load_stored(path, "index", VERSION, advice)
        stored = content["checkpoint"] if content["version"] >= 3 else second_version(content["checkpoint"])
        checkpoint = Checkpoint._of(stored, device)
        paths = list(map(Path, content["paths"]))
        hashes = dict(zip(paths, content["hashes"], strict=True)) if content["version"] >= 2 else None
        descriptors = content["descriptors"]
        if len(descriptors) != len(paths) or not (descriptors.norm(dim=1) < 1.01).all():
            raise ValueError(
                f"{path} is damaged: its descriptors are not one unit vector for each object. Build it again."
            )
        index = cls(checkpoint, paths, descriptors, hashes)
        index._seen[path.resolve()] = seen
        return index


def normal_path(path: Path) -> Path:
    """Absolute, and without ``..``. Links are not followed, since each may stand for an object of its own."""
    return Path(os.path.normpath(path.absolute()))


def _content(source: Source) -> str:
    """Blank if the files cannot be read. Making the views then gives the error."""
    try:
        return source.content()
    except OSError:
        return ""
