"""How like its training objects a model of orientation finds another, once that stands as the model would have it."""

from collections.abc import Iterable, Iterator, Sequence
from typing import Any, NamedTuple

import numpy as np
import torch
from torch import Tensor
from torch.nn import functional as F
from torch_geometric.data import Data

from .._fourier import recentre, rotation_peaks
from ..datasets._internal import MultiView, recipe_of, to_z_up
from ..io._internal import read_arrays
from ._base import in_evaluation
from ._typed import NEAR_DEGREES, some_views, within
from ._view_task import ViewTask

_MOST_EXAMPLES = 1000
_MOST_MESHES = 50
_PICTURES_EACH = 8
_USUAL = 0.9  # That share of the training objects is within reach of another.
_LEAST_REACH = 0.15  # A pack's variants of one shape lie closer together than any two real shapes do.
_MOSTLY = 0.8
_FOOT = 0.02  # Of the radius. What is that near to the floor touches it.
_TIPPING_DIRECTIONS = 32


class Reading(NamedTuple):
    """What a model makes of one object, in the axes of its file. Those of a picture with no pose are its camera's.

    Attributes:
        density: The coefficients of its `RotationDensity`.
        views: The same from each view's own features, if the model gives those.
        features: Its pooled irreps, standardised.
        num_views: How many it has.
        posed: Whether they have poses.
    """

    density: Tensor
    views: Tensor | None
    features: Tensor
    num_views: int
    posed: bool


class Known(NamedTuple):
    """What a checkpoint keeps of the training objects.

    Attributes:
        objects: The `standing_features` of some of them.
        reach: The distance within which most have another.
        pictures: The same for single pictures, which a model of meshes has none of.
        picture_reach: The distance within which most have one of another object.
        rest: Whether they mostly would not topple on a floor. Aeroplanes and guitars would.
    """

    objects: Tensor
    reach: float
    pictures: Tensor
    picture_reach: float
    rest: bool

    def familiarity(self, features: Tensor, num_views: int) -> float:
        """1 within reach of a training object, and beyond that the reach over the distance."""
        is_picture = num_views == 1 and len(self.pictures)
        examples, reach = (self.pictures, self.picture_reach) if is_picture else (self.objects, self.reach)
        distance = 1 - float((examples.to(features) @ features).max())
        return reach / max(distance, reach)


def readings(model: Any, graphs: Iterable[Data]) -> Iterator[list[Reading]]:
    """For each batch of the graphs, which must hold ``basis``."""
    fourier = model.head.fourier
    for data in ViewTask.collate(graphs, 32, next(model.parameters()).device):
        basis = data.basis.double()
        posed = basis[:, 0, 0].isfinite()
        basis[~posed] = torch.eye(3, dtype=basis.dtype)
        firsts = data.ptr[:-1]
        sizes = data.ptr.diff().tolist()
        with in_evaluation(model) as device:
            encoding = model.encode_views(data.to(device))
            density = recentre(fourier(encoding).cpu().double(), basis[firsts].mT)
            features = model.irreps.act(basis[firsts], fourier.norm(encoding.pooled).cpu().double())
            views: Sequence[Tensor | None] = [None] * len(sizes)
            if encoding.views is not None:
                own = fourier(encoding._replace(pooled=encoding.views))
                views = recentre(own.cpu().double(), basis.mT).split(sizes)
        yield list(map(Reading, density, views, features, sizes, posed[firsts].tolist()))


def standing_features(model: Any, features: Tensor, poses: Tensor) -> Tensor:
    """Unit vectors that describe objects in their own axes, which ``poses`` take to those of the features."""
    return F.normalize(model.irreps.act(poses.mT, features))


def topples(pos: np.ndarray, face: np.ndarray) -> bool:
    """Whether the centroid of a mesh or a cloud, with z up, lies beside what touches the floor."""
    centre = pos.mean(0)
    if len(face):
        corners = pos[face]
        areas = np.linalg.norm(np.cross(corners[:, 1] - corners[:, 0], corners[:, 2] - corners[:, 0]), axis=1)
        centre = areas @ corners.mean(1) / areas.sum()
        pos = pos[np.unique(face)]
    pos = pos - centre
    foot = pos[pos[:, 2] <= pos[:, 2].min() + _FOOT * np.linalg.norm(pos, axis=1).max()]
    angles = np.linspace(0, 2 * np.pi, _TIPPING_DIRECTIONS, endpoint=False)
    return bool((foot[:, :2] @ [np.cos(angles), np.sin(angles)]).max(0).min() < 0)


def get_to_know(model: Any, training: MultiView) -> Known:
    """Describe the training objects, as a trained model sees them."""
    objects = training.fixed_views(training.num_views)
    recipe: Any = recipe_of(training)
    wholes = _gallery(model, _spread(objects, _MOST_EXAMPLES), None)
    if not recipe.is_pictures:
        meshes = ((path, *read_arrays(path)) for path in _spread(objects, _MOST_MESHES).paths)
        rests = [not topples(pos @ to_z_up(recipe.up, path).T, face) for path, pos, face in meshes]
        return Known(*wholes, wholes[0][:0].clone(), _LEAST_REACH, bool(np.mean(rests) >= _MOSTLY))
    pictures = []
    owners = []
    for number, data in enumerate(_spread(objects, _MOST_EXAMPLES // _PICTURES_EACH)):
        for view in _spread(range(data.num_nodes), _PICTURES_EACH):
            pictures.append(some_views(data, slice(view, view + 1)))
            owners.append(number)
    return Known(*wholes, *_gallery(model, pictures, torch.tensor(owners)), False)


def _spread(items: Any, most: int) -> Any:
    count = min(len(items), most)
    chosen = (np.arange(count) * len(items) // count).tolist()
    return items[chosen] if isinstance(items, MultiView) else [items[index] for index in chosen]


def _gallery(model: Any, graphs: Iterable[Data], owners: Tensor | None) -> tuple[Tensor, float]:
    """Each graph is described as the model stands it, where that is right, since a query has the model's errors too."""
    rows = []
    for batch in readings(model, graphs):
        found = rotation_peaks(torch.stack([reading.density for reading in batch]))[:, 0]
        true = torch.eye(3, dtype=found.dtype).expand_as(found)
        poses = found.where(within(found, true, NEAR_DEGREES)[:, None, None], true)
        rows.append(standing_features(model, torch.stack([reading.features for reading in batch]), poses))
    features = torch.cat(rows)
    owners = torch.arange(len(features)) if owners is None else owners
    nearest = (features @ features.T).masked_fill(owners[:, None] == owners, -1).amax(1)
    return features.half(), max(float((1 - nearest).quantile(_USUAL)), _LEAST_REACH)
