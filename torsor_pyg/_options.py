"""Checks of plain arguments."""

from numbers import Integral, Real
from typing import get_args

# Past these, a network's size is a slip of the keyboard, which would fill the memory before it failed.
MOST_CHANNELS = 4096
MOST_LAYERS = 128

_MAX_STRETCH = 4


def choose(name: str, value: object, options: object, advice: str = "") -> None:
    """Raise unless ``value`` is one of the values of the `Literal` ``options``."""
    if value not in get_args(options):
        raise ValueError(f"{name} must be one of {', '.join(map(repr, get_args(options)))}, got {value!r}.{advice}")


def check_count(name: str, value: object, least: int = 1, most: int | None = None) -> None:
    if not isinstance(value, Integral) or int(value) < least or (most is not None and int(value) > most):
        bounds = f"of {least} or more" if most is None else f"from {least} to {most}"
        raise ValueError(f"{name} must be a whole number {bounds}, got {value!r}.")


def check_probability(name: str, value: float) -> None:
    if not 0 <= value <= 1:
        raise ValueError(f"{name} is a probability, from 0 to 1, got {value}.")


def check_stretch(stretch: object) -> None:
    if isinstance(stretch, bool) or not isinstance(stretch, Real) or not 0 <= float(stretch) <= _MAX_STRETCH:
        raise ValueError(
            f"stretch must be one number from 0 to {_MAX_STRETCH}, as in 0.25 for a quarter, got {stretch!r}."
        )
