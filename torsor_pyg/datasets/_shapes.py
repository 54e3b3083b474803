"""Made-up furniture and tableware, for trying the library without a download."""

import os
from collections.abc import Callable
from itertools import product

import numpy as np
import trimesh
from trimesh import creation

from .._files import user_path

# Draws a number between two bounds.
Uniform = Callable[[float, float], float]


def _box(size: tuple[float, float, float], centre: tuple[float, float, float]) -> trimesh.Trimesh:
    return creation.box(size).apply_translation(centre)


def _on_legs(width: float, depth: float, height: float, thickness: float) -> list[trimesh.Trimesh]:
    corners = product((thickness - width, width - thickness), (thickness - depth, depth - thickness))
    legs = [_box((thickness, thickness, height), (x / 2, y / 2, -height / 2)) for x, y in corners]
    return [_box((width, depth, thickness), (0, 0, 0)), *legs]


def _table(between: Uniform) -> list[trimesh.Trimesh]:
    return _on_legs(between(1, 1.8), between(0.7, 1.1), between(0.5, 0.9), between(0.07, 0.13))


def _chair(between: Uniform) -> list[trimesh.Trimesh]:
    width, depth, back, thickness = between(0.7, 1), between(0.7, 1), between(0.6, 1.1), between(0.08, 0.14)
    rest = _box((width, thickness, back), (0, (depth - thickness) / 2, back / 2))
    return [*_on_legs(width, depth, between(0.6, 0.9), thickness), rest]


def _shelf(between: Uniform) -> list[trimesh.Trimesh]:
    width, depth, height = between(0.8, 1.4), between(0.3, 0.5), between(1.1, 1.8)
    boards = [_box((width, depth, 0.06), (0, 0, z)) for z in np.linspace(0, height, int(between(3, 6)))]
    return [*boards, *(_box((0.06, depth, height), (x, 0, height / 2)) for x in (-width / 2, width / 2))]


def _stairs(between: Uniform) -> list[trimesh.Trimesh]:
    width, tread, rise = between(0.7, 1.4), between(0.25, 0.4), between(0.2, 0.35)
    return [_box((width, tread, rise * i), (0, tread * i, rise * i / 2)) for i in range(1, int(between(4, 7)))]


def _turned(*profile: tuple[float, float]) -> trimesh.Trimesh:
    """A surface of revolution, from (radius, height) pairs."""
    return creation.revolve(np.array(profile), sections=16)


def _mug(between: Uniform) -> list[trimesh.Trimesh]:
    radius, height = between(0.4, 0.55), between(0.8, 1.3)
    handle = _turned((0.25, -0.06), (0.36, -0.06), (0.36, 0.06), (0.25, 0.06), (0.25, -0.06))
    handle.apply_transform([[1, 0, 0, radius + 0.15], [0, 0, -1, 0], [0, 1, 0, height / 2], [0, 0, 0, 1]])
    return [_turned((0, 0), (radius * between(0.8, 1), 0), (radius, height)), handle]


def _bottle(between: Uniform) -> list[trimesh.Trimesh]:
    radius, neck, shoulder, top = between(0.25, 0.45), between(0.08, 0.14), between(0.7, 1.1), between(1.5, 1.8)
    return [_turned((0, 0), (radius, 0), (radius, shoulder), (neck, shoulder + 0.25), (neck, top), (0, top))]


def _lamp(between: Uniform) -> list[trimesh.Trimesh]:
    foot, stem, shade, top = between(0.25, 0.4), between(0.6, 1.1), between(0.4, 0.6), between(0.15, 0.3)
    stand = _turned((0, 0), (foot, 0), (foot, 0.06), (0.05, 0.08), (0.05, stem + 0.3))
    return [stand, _turned((shade, stem), (top, stem + between(0.35, 0.55)))]


def _bowl(between: Uniform) -> list[trimesh.Trimesh]:
    depth, power = between(0.45, 0.9), between(2, 4)
    return [_turned(*((radius, depth * radius**power) for radius in np.linspace(0, 1, 6)))]


SHAPES = {build.__name__[1:]: build for build in (_bottle, _bowl, _chair, _lamp, _mug, _shelf, _stairs, _table)}


def write_shapes(root: str | os.PathLike[str], train: int, test: int, seed: int = 0) -> None:
    """Write a ``<class>/<split>/`` tree of eight classes, with that many objects of random proportions in each.

    Example:
        >>> import tempfile
        >>> from pathlib import Path
        >>> with tempfile.TemporaryDirectory() as root:
        ...     write_shapes(root, train=2, test=1)
        ...     sorted(path.name for path in Path(root, "mug").glob("*/*"))
        ['mug_test_000.off', 'mug_train_000.off', 'mug_train_001.off']
    """
    root = user_path(root)
    rng = np.random.default_rng(seed)
    for (name, build), (split, count) in product(SHAPES.items(), (("train", train), ("test", test))):
        (root / name / split).mkdir(parents=True, exist_ok=True)
        for index in range(count):
            parts = build(rng.uniform)
            pos, face = trimesh.util.append_faces([part.vertices for part in parts], [part.faces for part in parts])
            trimesh.Trimesh(pos, face, process=False).export(root / name / split / f"{name}_{split}_{index:03}.off")
