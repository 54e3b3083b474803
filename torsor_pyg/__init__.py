"""Torsor CNNs for PyTorch Geometric: learning on graphs whose nodes each have their own coordinate frame."""

import importlib
from types import ModuleType

__version__ = "0.3.0"

_SUBPACKAGES = "datasets groups inference io loader models nn plot potentials render reps sync testing train transforms"


def __getattr__(name: str) -> ModuleType:
    # Importing torch takes seconds, and `torsor --help` should not wait for it.
    if name in _SUBPACKAGES.split():
        return importlib.import_module(f"{__name__}.{name}")
    raise AttributeError(f"module {__name__!r} has no attribute {name!r}")
