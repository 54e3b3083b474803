"""The kinds of object. Each is one file with a subclass of `Recipe`, and one entry in `KINDS`."""

from pathlib import Path
from typing import Any

import numpy as np

from .._recipe import Recipe, ViewOptions
from .._up import Up
from ._meshes import MeshRecipe as MeshRecipe
from ._photos import PhotoRecipe as PhotoRecipe
from ._pictures import Colour as Colour, Direction as Direction
from ._rendered import RenderedRecipe as RenderedRecipe

KINDS: dict[str, type[Recipe]] = {recipe.kind: recipe for recipe in (PhotoRecipe, MeshRecipe, RenderedRecipe)}


def make_recipe(views: dict[str, Any]) -> Recipe:
    """The recipe of the plain values that a checkpoint stores."""
    arguments = dict(views)
    return KINDS[arguments.pop("kind", MeshRecipe.kind)](**arguments)


def kind_asked_for(options: ViewOptions) -> type[Recipe] | None:
    """The kind that a run's options imply, if they imply one."""
    return next((kind for kind in KINDS.values() if kind.is_asked_for(options)), None)


def thumbnail(path: Path, size: int, up: Up = "z") -> np.ndarray:
    """A picture ``[C, size, size]`` of an object of any kind. ``up`` is for meshes whose format has no convention."""
    for kind in KINDS.values():
        picture = MeshRecipe.thumbnail(path, size, up) if kind is MeshRecipe else kind.thumbnail(path, size)
        if picture is not None:
            return picture
    raise ValueError(f"Cannot draw {path}. Give one of: {', '.join(kind.description for kind in KINDS.values())}.")
