"""The settings of the tasks that learn from views."""

import inspect
import json
import math
from collections.abc import Iterator, Mapping
from dataclasses import dataclass
from typing import Any, Literal, Self

from .._options import check_stretch
from ..datasets._internal import Recipe, Up, ViewOptions, to_z_up
from ..models import Model, PretrainedEncoder
from ..models._internal import CellModel, built_in_models, find_model, model_options
from ._base import RunConfig, bad_counts
from ._defaults import with_picture_defaults

# The settings that go to the argument of the same name, in the models that have one.
_SHARED_OPTIONS = ("use_poses", "aggr", "hidden_channels", "num_layers", "encoder", "quarter_turns")
# The arguments that the images decide.
_FROM_IMAGES = ("in_channels", "depth")


@dataclass(frozen=True, kw_only=True)
class TrainConfig(RunConfig):
    """The settings of a run on views, beside those of `RunConfig`. The defaults are the recipe for rotated ModelNet10.

    Attributes:
        orient: Learn to stand meshes as their files have them, in place of naming classes.
        labels: If False, learn descriptors for retrieval from the views alone, in any folder.
        model: ``"torsor"``, ``"mvcnn"``, ``"emvn"``, or a subclass of `Model` or its name.
        model_options: The model's arguments that have no setting here, such as ``{"lift_channels": 8}``.
        use_poses: If False, the Torsor CNN is trained and tested with its poses ignored.
        aggr: How MVCNN pools its views, ``"mean"`` or ``"max"``.
        hidden_channels: The width of a cell's features.
        num_layers: The number of MLPs on the cells.
        encoder: The name of a `PretrainedEncoder`, in place of the small CNN.
        freeze_encoder: Keep its weights, and cache its maps. Training then neither mirrors nor turns the views.
        native_encoder: Start from the encoder's own descriptor: see `PretrainedEncoder`. By default this holds for
            pictures, and with no epochs.
        quarter_turns: Make the model exactly invariant to quarter turns of each camera.
        views: The views of a validation or test object: by default 12, or all of a fixed rig's.
        step_views: The views of an object in a training step. By default 3 to 6, or 1 to 6 pictures, and never more
            than ``views``. A model that declares its number, as EMVN does, gets that.
        rig: A name that `camera_rig` knows. Meshes get random cameras by default, and numbered pictures need a name.
        direction: The camera's way round, for a ring of pictures or for ``angles``: see `RenderedMultiView`.
        angles: A pattern for the angles in pictures' names, such as ``"{polar}-{azimuth}"``: see `PhotoMultiView`.
        elevation: The cameras' degrees over the horizon, for a ring, or for ``angles`` that give only the azimuth.
        masks: Take the pictures' backgrounds away where a mask, alpha or a plain colour tells them, and crop.
        unposed: Use the pictures that have no pose, as views with no edges. Orientation always skips them.
        augmented_copies: How many copies of each training picture are kept, with other framing and colours.
        rotated: Turn each mesh by a random rotation.
        up: The axis that is up in meshes whose format has no convention: see `MeshMultiView`.
        image_size: The images' height and width.
        mode: For meshes ``"depth"`` (the default), ``"shaded"`` or ``"both"``; for pictures ``"rgb"`` or ``"gray"``.
        neighbors: Join each view to that many nearest. The default is a complete graph.
        stored_views: About how many views of each training object are kept to draw from.
        stretch: Share those views out among copies of each training mesh, ``views`` to a copy. All copies but one are
            stretched along the file's axes, by factors up to ``1 + stretch``.
        epochs: Passes over the training objects, of 8 steps or more. With 0, a pretrained encoder's model is saved
            untrained, and each class is the mean of its objects' descriptors.
        lr: The peak learning rate of the weight matrices. A pretrained encoder gets a fiftieth, and the rest a fifth.
        cell_loss: The weight of a loss that asks every cell to name the class on its own.
        frustration: The weight of the views' normalised frustration.
        triplet: The weight of the aligned triplet loss, with negatives from other classes.

    Example:
        >>> config = TrainConfig(model="mvcnn", minutes=2)
        >>> config.epochs, config.minutes, config.image_size
        (None, 2, 32)
    """

    orient: bool = False
    labels: bool = True
    model: str | type[Model] = "torsor"
    model_options: Mapping[str, Any] | None = None
    use_poses: bool = True
    aggr: Literal["mean", "max"] = "mean"
    hidden_channels: int = 64
    num_layers: int = 3
    encoder: str | None = None
    freeze_encoder: bool = False
    native_encoder: bool | None = None
    quarter_turns: bool = False
    views: int | None = None
    step_views: int | None = None
    rig: str | None = None
    direction: str | None = None
    angles: str | None = None
    elevation: float | None = None
    masks: bool = True
    unposed: bool = True
    augmented_copies: int = 1
    rotated: bool = True
    up: Up | None = "z"
    image_size: int = 32
    mode: str | None = None
    neighbors: int | None = None
    stored_views: int = 48
    stretch: float = 0.0
    epochs: int | None = 40
    minutes: float | None = None
    batch_size: int = 32
    cell_loss: float = 1.0
    frustration: float = 0.0
    triplet: float = 0.0

    @classmethod
    def for_pictures(cls, **settings: Any) -> Self:
        """The settings that ``torsor train`` takes for pictures: a frozen DINOv2 at 112 pixels, unless given others."""
        return cls(**with_picture_defaults(settings))


def view_conflicts(config: TrainConfig) -> Iterator[str]:
    yield from bad_counts(config, hidden_channels=1, num_layers=1, image_size=8, stored_views=1)
    yield from bad_counts(config, augmented_copies=0, batch_size=2)
    yield from bad_counts(config, **{name: 1 for name in ("views", "step_views") if getattr(config, name) is not None})
    for name in ("stretch", "cell_loss", "frustration", "triplet"):
        if not isinstance(value := getattr(config, name), int | float) or not 0 <= value < math.inf:
            yield f"{name} must be a Python float of 0 or more, got {value!r}."
    check_stretch(config.stretch)
    to_z_up(config.up)
    for name in ("orient", "labels", "masks", "unposed"):
        if not isinstance(value := getattr(config, name), bool):
            yield f"{name} must be True or False, got {value!r}."
    yield from _model_conflicts(config)
    if not config.use_poses and (config.frustration or config.triplet):
        yield "Those losses read the poses. Leave them out."
    if not isinstance(config.encoder, str | None):
        yield "encoder is a name. To train a module of your own, build it inside a subclass of Model."
    if config.freeze_encoder and not config.encoder:
        yield "Only a pretrained encoder can be frozen. Name one."
    if config.native_encoder and not config.encoder:
        yield "Only a pretrained encoder has a descriptor of its own. Name one."
    if config.epochs == 0 and (not config.encoder or config.native_encoder is False or config.orient):
        yield (
            "epochs must be 1 or more, except to classify or retrieve with a pretrained encoder's own descriptor, "
            "as with --encoder dinov2-small."
        )
    if config.quarter_turns and config.freeze_encoder:
        yield "quarter_turns cannot be combined with a frozen encoder."


def _model_conflicts(config: TrainConfig) -> Iterator[str]:
    model = find_model(config.model)
    if inspect.isabstract(model):
        yield f"{model.__name__} is abstract. Give a subclass that has an encode_views."
    if model.forward is not Model.forward:
        yield f"{model.__name__} overrides forward, which training does not call. Override encode_views instead."
    options = model_options(model)
    for name in _SHARED_OPTIONS:
        if getattr(config, name) != getattr(TrainConfig, name) and name not in options:
            takers = [known for known, other in built_in_models().items() if name in model_options(other)]
            yield f"Only the {' or '.join(takers)} model takes {name}. Leave it out for {model.__name__}."
    for name, unset in (("cell_loss", (0, TrainConfig.cell_loss)), ("freeze_encoder", (False,))):
        if getattr(config, name) not in unset and not issubclass(model, CellModel):
            yield f"{name} needs the library's encoder of cells, which {model.__name__} lacks. Leave it out."

    given = {} if config.model_options is None else config.model_options
    if not _is_json_object(given):
        yield f"model_options must be a dict of numbers, strings and lists of those, got {given!r:.80}."
        return
    own = [name for name in options if name not in (*_SHARED_OPTIONS, *_FROM_IMAGES)]
    for name in given:
        if name in _SHARED_OPTIONS and name in options:
            yield f"{name} is a setting of its own. Give it as that, and not as a model option."
        elif name not in own:
            yield f"{model.__name__} has no option {name!r} to set. Its own are: {', '.join(own) or 'none'}."
    for name in own:
        if options[name].required and not options[name].inherited and name not in given:
            yield f"{model.__name__} needs {name}. Give it as a model option."
    if model.rig is not None and config.rig not in (None, model.rig):
        yield f"{model.__name__} takes the {model.rig} rig alone. Leave out rig."
    if model.num_views is not None and (
        {config.views, config.step_views} - {None, model.num_views} or config.neighbors
    ):
        yield f"{model.__name__} takes all {model.num_views} views. Leave out views, step_views and neighbors."


def _is_json_object(value: object) -> bool:
    try:
        json.dumps(value, allow_nan=False)
    except (TypeError, ValueError):
        return False
    return isinstance(value, dict)


def view_options(config: TrainConfig) -> ViewOptions:
    """What the settings and the model between them ask of the views."""
    model = find_model(config.model)
    settings: dict[str, Any] = vars(config) | {
        "num_views": model.num_views or config.views,
        "step_views": model.num_views or config.step_views,
        "rig": model.rig or config.rig,
        "unposed": config.unposed and not config.orient,
        "copies": 0 if config.epochs == 0 else config.augmented_copies,
    }
    return ViewOptions(**{name: settings[name] for name in ViewOptions._fields})


def arguments_for_model(config: TrainConfig, recipe: Recipe, encoder: PretrainedEncoder | None) -> dict[str, Any]:
    """The options of the model that the settings ask for, to read these views."""
    offered = {name: getattr(config, name) for name in _SHARED_OPTIONS}
    offered |= {"in_channels": recipe.image_shape[0], "depth": recipe.depth, "encoder": encoder}
    arguments = dict(config.model_options or {})
    for name, option in model_options(find_model(config.model)).items():
        # A subclass may fix an argument of its parent's, so a default is not handed down again.
        if name in offered and not (option.inherited and offered[name] == option.default):
            arguments[name] = offered[name]
    return arguments
