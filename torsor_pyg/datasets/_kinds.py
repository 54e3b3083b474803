"""From the plain values that a checkpoint stores to the recipe of their kind."""

from collections.abc import Callable
from typing import Any

from ._mesh_multi_view import MeshRecipe
from ._photo_multi_view import PhotoRecipe
from ._recipe import Recipe
from ._rendered_multi_view import RenderedRecipe

_RECIPES: dict[str, Callable[..., Recipe]] = {"meshes": MeshRecipe, "photos": PhotoRecipe, "rendered": RenderedRecipe}


def make_recipe(views: dict[str, Any]) -> Recipe:
    arguments = dict(views)
    return _RECIPES[arguments.pop("kind", "meshes")](**arguments)
