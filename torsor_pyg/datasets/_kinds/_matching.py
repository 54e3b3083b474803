"""Which picture a pose file means by a name.

A name may be a path from the object's folder, from ``images/`` or from another machine, and may lack its extension.
Masks, depth maps and smaller copies often have the same names as the photographs. So each folder that the poses name
is first given one folder here, its *home*, and a picture that is not in its home is missing.
"""

import math
import posixpath
import re
import unicodedata
from collections import defaultdict
from pathlib import Path
from typing import NamedTuple

from ._companions import names_companions
from ._image import SUFFIXES

_Parts = tuple[str, ...]


class _Match(NamedTuple):
    """A folder that the poses name, and a folder here with some of its pictures. The least ``rank`` is the best.

    ``head`` has the first parts of the home, before the ending that the two share.
    """

    rank: tuple[int, float]
    named: _Parts
    home: _Parts
    head: _Parts


def match_pictures(folder: Path, pictures: list[Path], names: list[str]) -> list[list[Path]]:
    """The pictures below ``folder`` that each name may mean: none if it is missing, several if it is unclear."""
    index = _index(folder, pictures)
    paths = list(map(name_parts, names))
    pairs = {(path[:-1], home) for path in paths for home in index.get(path[-1], ())}
    matches = sorted(_match(*pair) for pair in pairs)
    matches = [match for match in matches if not any(map(names_companions, match.head))]
    if (folder / "images").is_dir():  # Then a folder that the poses do not name holds something else.
        matches = [match for match in matches if match.rank != (0, math.inf)]

    # An object's photographs move together, so the best match says where the others are.
    heads = {match.head for match in matches if match.rank == matches[0].rank}
    best: dict[_Parts, tuple[int, float]] = {}
    homes = defaultdict(list)
    for rank, named, home, head in matches:
        if (head in heads or home in (named, ("images", *named))) and rank == best.setdefault(named, rank):
            homes[named].append(home)
    return [[found for home in homes[path[:-1]] for found in index[path[-1]][home]] for path in paths]


def name_parts(name: str) -> _Parts:
    """The folders and the file of a name, whichever system wrote it."""
    return tuple(posixpath.normpath(unicodedata.normalize("NFC", name).replace("\\", "/")).split("/"))


def _index(folder: Path, pictures: list[Path]) -> dict[str, dict[_Parts, list[Path]]]:
    """The pictures by each name that they answer to, and then by their folder."""
    index: dict[str, dict[_Parts, list[Path]]] = defaultdict(lambda: defaultdict(list))
    for picture in pictures:
        *home, name = name_parts(picture.relative_to(folder).as_posix())
        index[name][tuple(home)].append(picture)
        stem = posixpath.splitext(name)[0]
        if not stem.lower().endswith(SUFFIXES):  # COLMAP calls the mask of 2.jpg 2.jpg.png.
            index[stem][tuple(home)].append(picture)
    return index


def _match(named: _Parts, home: _Parts) -> _Match:
    """The longest shared ending ranks first. Then come images/, the object's own folder, and images_2/ and so on."""
    shared = 0
    while shared < min(len(named), len(home)) and named[-1 - shared] == home[-1 - shared]:
        shared += 1
    head = home[: len(home) - shared]
    copies = re.fullmatch(r"images(?:_([0-9]+))?", "/".join(head).lower())
    place = int(copies[1] or 0) if copies else math.inf if head else 1
    return _Match((-shared, place), named, home, head)
