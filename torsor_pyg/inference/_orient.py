"""Standing objects upright."""

import math
import warnings
from collections.abc import Iterator
from pathlib import Path
from typing import Any, NamedTuple, Self

import torch
from torch import Tensor

from .._fourier import Belief, axis_probabilities, beliefs
from .._tasks import Objects, Orienting, Paths, Reading, readings, require_meshes, standing_features, topples
from ..datasets._internal import Up, format_up, to_z_up
from ..io._internal import read_arrays
from ._checkpoint import Checkpoint
from ._level import Flats

_PLAUSIBLE = 0.25  # How an object lies in its file may be right if it is at least that likely, beside the best pose.
_TOPPLING = 0.5  # The trust that is left in an answer that would topple, where the training objects do not.


class _Pair(NamedTuple):
    rotation: Tensor
    confidence: float


class Orientation(_Pair):
    """How to stand an object as the model's training objects stood. It unpacks as ``rotation, confidence``.

    Attributes:
        rotation: ``[3, 3]``, in float64. It acts on the file's coordinates, as in ``pos @ rotation.T``. For
            pictures, those are the coordinates of their poses.
        confidence: The probability that the rotation is within 15° of the right one. An object that looks the same
            in two ways gets about a half, and one that is unlike the training objects gets less.

    Example:
        >>> table = Orientation(torch.eye(3, dtype=torch.float64), 0.5, up_confidence=0.98)
        >>> rotation, confidence = table
        >>> confidence, table.up_confidence
        (0.5, 0.98)
    """

    def __new__(cls, rotation: Tensor, confidence: float, up_confidence: float | None = None) -> Self:
        self = super().__new__(cls, rotation, confidence)
        if up_confidence is not None:
            vars(self)["up_confidence"] = up_confidence
        return self

    @property
    def up_confidence(self) -> float:
        """The probability that the object is then the right way up, whichever way it faces."""
        return vars(self).get("up_confidence", self.confidence)

    def __repr__(self) -> str:
        return f"{super().__repr__()[:-1]}, up_confidence={self.up_confidence})"


class Viewpoint(Orientation):
    """The `Orientation` of a single picture. Its rotation acts on the camera's axes, so it tells where that stood."""

    @property
    def azimuth(self) -> float:
        """In degrees from 0 to 360, anticlockwise as seen from above."""
        return math.degrees(math.atan2(-self.rotation[1, 2], -self.rotation[0, 2])) % 360

    @property
    def elevation(self) -> float:
        """In degrees over the horizon."""
        return math.degrees(math.atan2(-self.rotation[2, 2], self.rotation[:2, 2].norm()))


def orient(
    checkpoint: Checkpoint,
    paths: Paths,
    *,
    up: Up | None = None,
    level: bool = True,
    face_forward: bool = False,
    progress: bool = False,
    skip_bad: bool = False,
) -> dict[Path, Orientation]:
    """For each object, the rotation that stands it upright. Each picture with no pose gets a `Viewpoint`.

    Args:
        checkpoint: A model that was trained with ``orient=True``.
        paths: Meshes or pictures, as the model takes, or folders with any number of them.
        up: The axis to stand meshes along, unless they are glTF, whose y is up. The default is that of the training.
            For a model that does not know its training files' up, this also says what that was.
        level: Make each mesh's rotation exact by its flat faces, and give the identity to one that already stands.
        face_forward: Turn a mesh that already stands about its up axis, to face as the training objects did.
        progress: Show a progress bar when it takes a while.
        skip_bad: Leave out the objects that cannot be read, with a warning for each.
    """
    objects = Objects(checkpoint, paths, progress=progress, skip_bad=skip_bad, apart=True)
    if not Orienting.owns(checkpoint.model):
        raise ValueError("This model was not trained to orient. Train one with --orient, or orient=True.")
    if up is not None:
        require_meshes(checkpoint, "up")
        to_z_up(up)
    found = {}
    for number, (reading, belief) in enumerate(_answers(checkpoint.model, objects)):
        path = objects.paths[number]
        if checkpoint.views.get("kind", "meshes") == "meshes":
            found[path] = _orient_mesh(checkpoint, path, reading, belief, up, level, face_forward)
        else:
            kind = Orientation if reading.posed else Viewpoint
            confidences = _confidences(
                checkpoint.model, reading, belief, belief.peak, belief.peak.new_tensor([0, 0, 1])
            )
            found[path] = kind(belief.peak.T.contiguous(), *confidences)
    if checkpoint.views.get("up", "z") is None and up is None and any(map(format_up, found)):
        warnings.warn(
            "This model does not know which axis was up in its training files, so it stands glTF along that axis, "
            "whichever it was. Unless it was y, name it, as with --up z.",
            stacklevel=2,
        )
    return found


def _answers(model: Any, objects: Objects) -> Iterator[tuple[Reading, Belief]]:
    for batch in readings(model, objects):
        yield from zip(batch, beliefs(torch.stack([reading.density for reading in batch])), strict=True)


def _orient_mesh(
    checkpoint: Checkpoint, path: Path, reading: Reading, belief: Belief, up: Up | None, level: bool, forward: bool
) -> Orientation:
    """The work is done with z up: ``file_to_z`` leads there from the file's axes, ``model_to_z`` from the model's."""
    trained = checkpoint.views.get("up", "z")
    pos, face = read_arrays(path)
    flats = Flats(pos, face)
    peak = belief.peak.numpy()
    if trained or up:
        file_to_z = to_z_up(up or trained, path)
        model_to_z = to_z_up(None if trained else up)
    else:  # The answer is in the training files' axes, and any of those may be up. So all of it counts.
        file_to_z = model_to_z = max(to_z_up("z"), to_z_up("y"), key=lambda axes: flats.evidence(peak @ axes[2]))
        forward = True
    axis = torch.from_numpy(model_to_z[2])
    present = torch.from_numpy(file_to_z.T @ model_to_z)

    may_face = belief.near(present) >= _PLAUSIBLE * belief.near(belief.peak)
    may_stand = belief.near_axis(present @ axis, axis) >= _PLAUSIBLE * belief.near_axis(belief.peak @ axis, axis)
    guess = model_to_z @ peak.T
    if (may_face or (may_stand and not forward)) and flats.stands(file_to_z[2], guess[2]):
        standing = flats.square(file_to_z) if forward else file_to_z
    else:
        standing = flats.square(flats.level(guess, file_to_z[2]))
    rotation = file_to_z.T @ (standing if level else guess)

    pose = torch.from_numpy(rotation.T) @ present
    known = checkpoint.model.head.known
    trust = _TOPPLING if known and known.rest and topples(pos @ standing.T, face) else 1
    axis = axis if trained or up else axis.new_tensor([0, 0, 1])
    confidences = (trust * value for value in _confidences(checkpoint.model, reading, belief, pose, axis))
    return Orientation(torch.from_numpy(rotation + 0.0), *confidences)


def _confidences(model: Any, reading: Reading, belief: Belief, pose: Tensor, axis: Tensor) -> tuple[float, float]:
    """In a pose, and in where it takes the model's up axis: the density's own, times the trust in the density."""
    trust = 1.0
    if reading.views is not None and reading.num_views > 1:
        # The density is the product of the views' own, and stays sharp where they disagree. Their mean does not.
        alone = float(axis_probabilities(reading.views, belief.peak, axis).mean())
        trust *= math.sqrt(min(alone / belief.near_axis(belief.peak @ axis, axis), 1))
    if model.head.known:
        (features,) = standing_features(model, reading.features[None], belief.peak[None])
        trust *= model.head.known.familiarity(features, reading.num_views)
    return trust * belief.near(pose), trust * belief.near_axis(pose @ axis, axis)
