"""Cameras given by two angles: in a table, or in the pictures' names."""

import csv
import io
import itertools
import re
from contextlib import suppress
from pathlib import Path
from typing import Any, NamedTuple

from ..._files import decode, reading

_FILE_COLUMNS = ("file", "filename", "filepath", "name", "path", "image", "picture", "photo")
_UNITS = re.compile(r"(deg|degrees?)$")
_NUMBER = r"[0-9]+(?:\.[0-9]+)?"
_LIKE_RADIANS = 6.3


class Angles(NamedTuple):
    """Where a camera stands, in degrees: anticlockwise as seen from above, and over the horizon."""

    azimuth: float
    elevation: float


def check_elevation(elevation: float) -> None:
    if not isinstance(elevation, int | float) or not -90 <= elevation <= 90:
        raise ValueError(f"An elevation is in degrees over the horizon, from -90 to 90, got {elevation!r}.")


def read_angles(path: Path) -> dict[str, Angles | None]:
    """Each picture's angles by its name, from a CSV with a header. A picture whose angles are blank has None."""
    with reading(path):
        rows, header, columns = _find_header(decode(path.read_bytes()))
        found: dict[str, Angles | None] = {}
        try:
            for row in rows:
                if row != header:
                    _add_row(found, [cell.strip() for cell in row], columns)
        except (ValueError, csv.Error) as error:
            raise ValueError(f"line {rows.line_num}: {error}") from None
        values = [abs(value) for angles in found.values() if angles for value in angles]
        if len(values) > 4 and max(values) < _LIKE_RADIANS and any(value % 1 for value in values):
            raise ValueError("its angles all lie below 2π, so they seem to be radians. Give degrees.")
        return found


class _Columns(NamedTuple):
    file: int
    azimuth: int
    elevation: int
    width: int


def _find_header(text: str) -> tuple[Any, list[str], _Columns]:
    """A reader of the rows below it, and itself. Spreadsheets put titles above it, and in many countries semicolons."""
    for delimiter in ",;\t|":
        rows = csv.reader(io.StringIO(text), delimiter=delimiter, skipinitialspace=True)
        with suppress(csv.Error):
            for row in itertools.islice(rows, 50):
                names = [_UNITS.sub("", re.sub("[^a-z]", "", cell.lower())) for cell in row]
                files = [name for name in _FILE_COLUMNS if name in names]
                if files and names.count("azimuth") == names.count("elevation") == 1:
                    file, azimuth, elevation = map(names.index, (files[0], "azimuth", "elevation"))
                    return rows, row, _Columns(file, azimuth, elevation, len(row))
    raise ValueError("it has no header with the columns file, azimuth and elevation. Add one, with angles in degrees.")


def _add_row(found: dict[str, Angles | None], row: list[str], columns: _Columns) -> None:
    if not any(row):
        return
    if any(row[columns.width :]):
        raise ValueError("it has more cells than the header. Put quotes round a cell that holds the delimiter.")
    row = row + [""] * columns.width
    name = row[columns.file]
    cells = row[columns.azimuth], row[columns.elevation]
    angles = Angles(*map(_degrees, cells)) if any(cells) else None
    if angles:
        check_elevation(angles.elevation)
    if not name or found.setdefault(name, angles) != angles:
        raise ValueError(f"the picture {name!r} has no name, or a second pose. Give each picture one row.")


def _degrees(cell: str) -> float:
    text = cell.removesuffix("°").strip().replace("\N{MINUS SIGN}", "-").replace(",", ".")
    if not re.fullmatch(r"[-+]?([0-9]{1,9}\.?[0-9]*|\.[0-9]+)([eE][-+]?[0-9]{1,2})?", text):
        raise ValueError(f"{cell[:30]!r} is no angle. Give a number of degrees, or leave both angles blank.")
    return float(text)


class AnglePattern:
    """How names end, before their extension, as in ``-{polar}-{azimuth}``. A star stands for any text.

    Args:
        pattern: It has ``{azimuth}``, and perhaps ``{elevation}`` or ``{polar}``, the angle from the top.
        elevation: That of all pictures, if their names do not give it.
        clockwise: Whether the names count the camera's azimuth clockwise.
    """

    def __init__(self, pattern: str, elevation: float | None, clockwise: bool) -> None:
        parts = re.split(r"\{([^{}]*)\}", str(pattern))
        fields = parts[1::2]
        if sorted(fields) not in (["azimuth"], ["azimuth", "elevation"], ["azimuth", "polar"]):
            raise ValueError(
                "angles must hold {azimuth}, and perhaps {elevation} or {polar}, as in '{polar}-{azimuth}'. Got "
                f"{pattern!r}."
            )
        if (len(fields) == 1) == (elevation is None):
            raise ValueError(
                "The cameras' elevation must be given once, and is never guessed: as {elevation} or {polar} in the "
                "pattern of angles, or else in degrees with --elevation."
            )
        if elevation is not None:
            check_elevation(elevation)
        self.pattern = pattern
        self._elevation = elevation
        self._sign = -1 if clockwise else 1

        # A hyphen after a letter or a digit parts two things, and any other is a minus.
        number = rf"(?:(?<![0-9A-Za-z])-|(?<![0-9]))(?<![0-9]){_NUMBER}"
        expression = ""
        for text, field in zip(parts[::2], [*fields, None], strict=True):
            expression += ".*?".join(map(re.escape, re.split(r"\*+", text)))
            if field:
                expression += rf"(?P<{field}>{f'-?{_NUMBER}' if text and text[-1] != '*' else number})"
        self._expression = re.compile(expression + "$", re.DOTALL)

    def prefix(self, path: Path) -> str | None:
        """What stands before the angles, if the name has them."""
        match = self._expression.search(path.stem)
        return match and path.stem[: match.start()]

    def angles(self, path: Path) -> Angles | None:
        if not (match := self._expression.search(path.stem)):
            return None
        values = {field: float(text) for field, text in match.groupdict().items()}
        elevation = 90 - values["polar"] if "polar" in values else values.get("elevation", self._elevation or 0)
        if abs(elevation) > 90:
            raise ValueError(
                f"By the pattern {self.pattern!r}, the name of {path} gives an elevation of {elevation:g}°, which is "
                "past the pole. Check the order of the pattern's fields."
            )
        return Angles(self._sign * values["azimuth"], elevation)
