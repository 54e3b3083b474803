"""Finding the objects at a path, and deciding their kind."""

import warnings
from pathlib import Path
from typing import NamedTuple

from ._kinds import KINDS
from ._recipe import Recipe, ViewOptions
from ._sources import Folder, Source, walk


class Found(NamedTuple):
    kind: type[Recipe]
    sources: list[Source]


class _Survey(NamedTuple):
    """The objects of each kind that has any, in the order of `KINDS`, and the folders that are no object themselves."""

    objects: dict[type[Recipe], list[Source]]
    folders: list[Folder]


def find_objects(root: Path, kind: type[Recipe] | None = None, options: ViewOptions | None = None) -> Found:
    """The objects at or below ``root``, of that kind or else of the one that is most evident.

    A file stands for the object that it is part of, as a numbered picture does for its whole run.
    """
    if not root.exists():
        raise ValueError(f"There is no folder or file {root}. Check the path.")
    survey = _survey_folder(root) if root.is_dir() else _survey_file(root)
    chosen = kind or _most_evident(survey, options)
    if chosen is None or chosen not in survey.objects:
        raise ValueError(_nothing_found(root, kind, survey))
    for what, paths in chosen.passed_over(root, survey.folders).items():
        if paths:
            warnings.warn(f"Skipped {len(paths)} {what}, such as {paths[0]}.", stacklevel=1)
    return Found(chosen, survey.objects[chosen])


def _most_evident(survey: _Survey, options: ViewOptions | None) -> type[Recipe] | None:
    return max(survey.objects, key=lambda kind: kind.evidence(survey.objects[kind], options), default=None)


def _survey_folder(root: Path) -> _Survey:
    objects: dict[type[Recipe], list[Source]] = {kind: [] for kind in KINDS.values()}

    def claim(path: Path) -> bool:
        for kind, sources in objects.items():
            if source := kind.claim(path):
                sources.append(source)
                return True
        return False

    folders = list(walk(root, stop=claim))
    for kind, sources in objects.items():
        sources += [source for folder in folders for source in kind.find(folder)]
    return _Survey({kind: sources for kind, sources in objects.items() if sources}, folders)


def _survey_file(path: Path) -> _Survey:
    objects = {kind: kind.object_of(path) for kind in KINDS.values()}
    return _Survey({kind: sources for kind, sources in objects.items() if sources}, [])


def _nothing_found(root: Path, kind: type[Recipe] | None, survey: _Survey) -> str:
    wanted = ", ".join(each.description for each in ([kind] if kind else KINDS.values()))
    message = f"Found no {wanted} at {root}."
    if any(root.rglob("*.g2o")):
        return f"{message} It has pose graphs, which `torsor train --sync` learns from."
    for each in [kind] if kind else KINDS.values():
        if advice := each.advice(root):
            return f"{message} {advice}"
    if other := _most_evident(survey, None):
        what = "a picture" if other.is_pictures and root.is_file() else other.description
        return (
            f"{message} It {'is' if root.is_file() and other.is_pictures else 'has'} {what}, and such objects need a "
            "dataset or a model of their own kind. `torsor train` makes one from a folder of them."
        )
    return message
