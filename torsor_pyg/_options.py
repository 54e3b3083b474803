"""Arguments that take one of a few values."""

from typing import get_args


def choose(name: str, value: object, options: object, advice: str = "") -> None:
    """Raise unless ``value`` is one of the values of the `Literal` ``options``."""
    if value not in get_args(options):
        raise ValueError(f"{name} must be one of {', '.join(map(repr, get_args(options)))}, got {value!r}.{advice}")
