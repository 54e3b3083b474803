"""Figures as files."""

from collections.abc import Callable
from pathlib import Path

from matplotlib.figure import Figure

from .._files import replacing

_FORMATS = ("png", "jpg", "jpeg", "pdf", "svg")


def saver(path: Path) -> Callable[[Figure], None]:
    if (form := path.suffix.lower()[1:]) not in _FORMATS:
        raise ValueError(f"The name of the picture {path} must end in one of .{', .'.join(_FORMATS)}.")

    def save(figure: Figure) -> None:
        with replacing(path) as file:
            figure.savefig(file, format=form, dpi=120)

    return save
