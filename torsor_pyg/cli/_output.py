"""Results as a table, JSON, CSV or a picture. Names come from users' files, and stay plain text in each."""

import csv
import json
import sys
from collections.abc import Callable, Sequence
from pathlib import Path
from typing import Any

from .._files import user_path


def printable(text: str) -> str:
    """With escapes for whatever would move the cursor, or is not text."""
    return "".join(char if char.isprintable() else ascii(char)[1:-1] for char in text)


def short(path: Path) -> str:
    return str(path.relative_to(Path.cwd()) if path.is_relative_to(Path.cwd()) else path)


def print_rows(rows: list[dict[str, Any]], form: str = "table", columns: Sequence[str] = ()) -> None:
    """``columns`` is the heading where there are no rows."""
    heading = list(rows[0] if rows else columns)
    if form == "json":
        print(json.dumps(rows, indent=2))
    elif form == "csv":
        csv.writer(sys.stdout, lineterminator="\n", quoting=csv.QUOTE_NONNUMERIC).writerows(
            [heading, *([_inert(value) for value in row.values()] for row in rows)]
        )
    else:
        cells = [[_cell(value) for value in row.values()] for row in rows]
        widths = [max(map(len, column)) for column in zip(heading, *cells, strict=True)]
        for line in [heading, *cells]:
            print("  ".join(cell.ljust(width) for cell, width in zip(line, widths, strict=True)).rstrip())


def _cell(value: Any) -> str:
    if isinstance(value, list):
        return f"[{', '.join(map(_cell, value))}]"
    return f"{value:z.3f}" if isinstance(value, float) else printable(str(value))


def _inert(value: Any) -> Any:
    """A spreadsheet runs text that starts like a formula, unless an apostrophe comes first."""
    if not isinstance(value, str):
        return value
    return f"'{printable(value)}" if value.lstrip().startswith(tuple("=+-@＝＋－＠")) else printable(value)


def drawer(path: str | None, name: str) -> Callable[..., None]:
    """What saves a picture, if one is wanted. A missing extra or a wrong suffix shows now, before any long work."""
    if path is None:
        return lambda *_, **__: None
    from .. import plot
    from ..plot import saver

    save = saver(user_path(path))
    return lambda *args, **kwargs: save(getattr(plot, name)(*args, **kwargs))
