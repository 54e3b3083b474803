"""Finding a file that another names. A download must not get to read, or to copy, just any file of the user's."""

import os
import re
from collections.abc import Sequence
from pathlib import Path

# A URL's scheme, a Windows drive, or the root.
_ABSOLUTE = re.compile(r"[A-Za-z][A-Za-z0-9+.-]*:|[/\\]")


class NotFound(ValueError):
    """A named file is missing, or out of bounds. The message completes "It names X, which ..."."""


def home_of(path: Path) -> Path:
    """The folder from which a file's names start. That of a link is its target's."""
    return Path(os.path.realpath(path)).parent


def locate(spellings: Sequence[str], folder: Path, bounds: Sequence[Path] = ()) -> Path:
    """The first of a name's spellings that is a file, from ``folder``.

    With its links followed, it must lie at or below one of the ``bounds``, or by default ``folder``.
    """
    fault = "is missing"
    for name in spellings:
        if _ABSOLUTE.match(name) or "\0" in name:
            fault = "is not a relative path"
            continue
        path = Path(os.path.normpath(folder / name.replace("\\", "/")))
        if _is_within(path, bounds or [folder]):
            path = _in_any_case(path)
        if not _is_within(path, bounds or [folder]):
            fault = "lies outside its folder"
        elif os.path.isfile(path):  # noqa: PTH113  Path's own raises for a name that is too long.
            return path
    raise NotFound(fault)


def or_beside(name: str) -> list[str]:
    """The spellings of a name that may be a path on its author's machine. Importers then look beside the file."""
    return [name, re.split(r"[/\\]", name)[-1]]


def _is_within(path: Path, bounds: Sequence[Path]) -> bool:
    real = Path(os.path.realpath(path))
    return any(real.is_relative_to(os.path.realpath(bound)) for bound in bounds)


def _in_any_case(path: Path) -> Path:
    """Files made on Windows name each other in any case."""
    if os.path.lexists(path) or path == path.parent:
        return path
    parent = _in_any_case(path.parent)
    try:
        matches = [entry for entry in parent.iterdir() if entry.name.casefold() == path.name.casefold()]
    except OSError:
        return path
    return matches[0] if len(matches) == 1 else path
