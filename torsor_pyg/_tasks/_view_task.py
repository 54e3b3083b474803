"""What the tasks share that learn from the views of objects."""

import functools
import importlib.util
import math
import warnings
from abc import abstractmethod
from collections.abc import Iterable, Iterator, Mapping, Sequence
from pathlib import Path
from typing import Any, ClassVar

import torch
from torch import Tensor, nn
from torch_geometric.data import Batch, Data

from .._multiview import Addition
from ..datasets._internal import MultiView, fingerprints, make_recipe, recipe_of
from ..models import Encoding, Model, PretrainedEncoder
from ..models._internal import CellModel, encoder_arguments, find_model, model_arguments, model_identity
from ..reps import Rep
from ._base import Course, Share, Task, Trained, in_evaluation, join, task_for_config, task_of
from ._batches import RandomBatches
from ._config import TrainConfig, arguments_for_model, view_conflicts
from ._splits import Splits, load_splits, survey
from ._typed import turning_type

# The most pixels and edges in a batch, which between them decide its memory. A larger graph goes alone.
_CPU_ROOM = 2**19, 2**16
_GPU_ROOM = 2**21, 2**18
_MOST_OBJECTS = 200  # Their views are plenty to tell how a descriptor varies.


class ViewTask(Task):
    """A task for a `Model`, with a head of its own.

    Attributes:
        head: The class of the models' heads. A head takes an `Encoding`, and gives a named tuple of tensors with a row
            for each object.
        needs_classes: Whether it learns from classes. If not, it takes any folder, and its data hold ``basis``.
    """

    config_type = TrainConfig
    head: ClassVar[type[nn.Module]]
    needs_classes: ClassVar[bool] = True

    @classmethod
    def conflicts(cls, config: TrainConfig) -> Iterator[str]:
        yield from super().conflicts(config)
        yield from view_conflicts(config)
        if not cls.needs_classes and (config.frustration or config.triplet):
            yield "The frustration and triplet losses are additions to classification. Leave them out."

    @classmethod
    def configure(cls, root: Path, given: Mapping[str, Any]) -> TrainConfig:
        """Pictures start from a pretrained encoder, unless the options say otherwise."""
        # Whether these two need an encoder that was not named shows only once the objects are known.
        draft = TrainConfig(**{name: given[name] for name in given.keys() - {"epochs", "freeze_encoder"}})
        with warnings.catch_warnings(action="ignore"):  # Loading the objects gives those.
            is_pictures = survey(root, draft).kind.is_pictures
        if not is_pictures or not issubclass(find_model(draft.model), CellModel):
            return TrainConfig(**given)
        config = TrainConfig.for_pictures(**given)
        if config.encoder and importlib.util.find_spec("transformers") is None:
            raise ValueError(
                "Pictures start from a pretrained encoder, which needs the pretrained extra. In a clone of torsor_pyg, "
                'run: pip install ".[pretrained]". Or pass --encoder none, for a far less accurate model.'
            )
        return config

    @classmethod
    def settings(cls, config: TrainConfig) -> dict[str, Any]:
        name = model_identity(find_model(config.model))["model"]
        return super().settings(config) | {"model": name, "model_options": config.model_options or None}

    @classmethod
    def prepare(cls, root: Path, config: TrainConfig, share: Share, *, cache_dir: str | None, log: bool) -> Course:
        objects = survey(root, config)
        native = config.native_encoder
        if native is None:
            native = objects.kind.is_pictures or config.epochs == 0
        frozen = config.freeze_encoder
        encoder = PretrainedEncoder(config.encoder, frozen=frozen, native=native) if config.encoder else None
        training, validation, test, views = splits = load_splits(root, config, cache_dir, log=log, objects=objects)
        torch.manual_seed(config.seed)
        model = build_model(config, splits, encoder).to(share.device)
        if frozen:
            training = training.with_features(encoder)
            validation = validation.with_features(encoder)
        task: Any = task_of(model)(model, config)
        task.begin(training)
        batches = task.batches(training, share)
        return Course(
            task=task,
            batch=batches.__getitem__,
            steps=batches.steps,
            validation=validation,
            test=test or (),
            fingerprints=fingerprints(training),
            classes=training.classes if cls.needs_classes else (),
            inputs=views,
            layout=[training.classes, training.labels.tolist()],
            workers=batches.store.device != share.device,  # They serve only a GPU that has no room for the views.
            finish=functools.partial(task.finish, training),
        )

    @classmethod
    def check_data(cls, training: MultiView) -> None:
        """Raise if there is nothing to learn from these objects."""
        if len(training) < 2:
            raise ValueError(f"{training.root} has one training object, and a step needs two or more. Add more.")

    @classmethod
    @abstractmethod
    def build(cls, model: type[Model], classes: Sequence[str], arguments: Mapping[str, Any]) -> Model:
        """A new model with this task's head. With None for ``num_classes``, a model leaves out the classifier."""

    @classmethod
    def owns(cls, model: nn.Module) -> bool:
        return isinstance(model, Model) and type(getattr(model, "head", None)) is cls.head

    @classmethod
    def check_model(cls, trained: Trained) -> None:
        """Raise if the model was not built for these classes and views."""
        model = trained.model
        try:
            recipe = make_recipe(trained.views)
        except (TypeError, KeyError):
            raise ValueError(
                "views takes the kind of object, and its dataset's num_views, rig, direction, rotated, seed, "
                f"image_size, mode, neighbors and up. Got {trained.views}."
            ) from None

        # The library's encoder knows what it was built for, also where a subclass chose that.
        built = vars(model.encoder) if isinstance(model, CellModel) else model_arguments(model)
        needed = {"in_channels": recipe.image_shape[0], "depth": recipe.depth}
        if any(built.get(name, value) != value for name, value in needed.items()):
            raise ValueError(
                f"These views need a model with in_channels={needed['in_channels']} and depth={needed['depth']}. Give "
                "the kind and mode that the model was trained on."
            )
        _check_rig(type(model), trained.views)

    @classmethod
    def record(cls, trained: Trained) -> dict[str, Any]:
        cls.check_model(trained)
        arguments = model_arguments(trained.model)
        encoder = arguments.get("encoder")
        if isinstance(encoder, nn.Module) and not isinstance(encoder, PretrainedEncoder):
            raise ValueError(
                "A checkpoint holds one of the library's encoders, since loading it runs no code. Save the state_dict "
                "of a model with any other, or build the encoder inside a subclass of Model."
            )
        if encoder is None or isinstance(encoder, PretrainedEncoder):
            arguments.pop("encoder", None)
        return {
            **model_identity(type(trained.model)),
            "config": {"num_classes": len(trained.classes), **arguments},
            "encoder": encoder_arguments(encoder) if isinstance(encoder, PretrainedEncoder) else None,
        }

    @classmethod
    def rebuild(cls, content: Mapping[str, Any]) -> Model:
        arguments = {key: value for key, value in content["config"].items() if key != "num_classes"}
        if content["encoder"]:
            arguments["encoder"] = PretrainedEncoder(**content["encoder"])
        return cls.build(find_model(content["model"], content.get("module")), content["classes"], arguments)

    @classmethod
    def test_split(cls, trained: Trained, root: Any, *, num_views: int | None = None, **options: Any) -> MultiView:
        views = trained.views if num_views is None else trained.views | {"num_views": num_views}
        _check_rig(type(trained.model), views)
        loose = not cls.needs_classes
        dataset = MultiView(root, False, make_recipe(views), loose=loose, basis=loose, **options)
        if not loose and dataset.classes != trained.classes:
            raise ValueError(
                f"The model knows the classes {trained.classes}, but {root} has {dataset.classes}. Use a tree with the "
                "same class folders."
            )
        return dataset

    @classmethod
    def collate(cls, items: Iterable[Data], batch_size: int, device: torch.device) -> Iterator[Batch]:
        most_pixels, most_edges = _CPU_ROOM if device.type == "cpu" else _GPU_ROOM
        waiting: list[Data] = []
        pixels = edges = 0
        for data in items:
            own_pixels = data.image[:, :1].numel() if "image" in data else 0
            own_edges = data.num_edges
            full = len(waiting) == batch_size or pixels + own_pixels > most_pixels or edges + own_edges > most_edges
            if waiting and full:
                yield Batch.from_data_list(waiting)
                waiting = []
                pixels = edges = 0
            waiting.append(data)
            pixels += own_pixels
            edges += own_edges
        yield Batch.from_data_list(waiting)

    @classmethod
    def judge(cls, model: nn.Module, data: Batch) -> tuple[Any, Any]:
        return _answer(model, data), cls.targets(data)

    @classmethod
    @abstractmethod
    def targets(cls, data: Data) -> Any:
        """The right answer for each object of a batch."""

    @classmethod
    def turning_features(cls, model: Model, encoding: Encoding, output: Any) -> tuple[Rep | None, Any]:
        """The type and the values of the features by which two objects are aligned. The type is None without any."""
        return None if encoding.pooled is None else turning_type(model), encoding.pooled

    def begin(self, training: MultiView) -> None:
        """Set the first weights from the training objects."""
        model = self.model
        self.predict(model, training.fixed_views(training.num_views)[:2])  # A model that cannot answer says so now.
        addition = getattr(model.head, "addition", None)
        if isinstance(model, CellModel) and isinstance(addition, Addition) and self.config.epochs != 0:
            sample = training.fixed_views(recipe_of(training).stored)[:: math.ceil(len(training) / _MOST_OBJECTS)]
            addition.calibrate(*_describe_views(model, sample, by_class=self.needs_classes))
            addition.limit(len(training))

    def finish(self, training: MultiView) -> None:
        """Note in the trained model what it needs to know of the training objects."""

    def batches(self, training: MultiView, share: Share) -> RandomBatches:
        """One process's share of the batches to train on."""
        return RandomBatches(training, self.config, share)


def build_model(config: TrainConfig, splits: Splits, encoder: PretrainedEncoder | None = None) -> Model:
    task: Any = task_for_config(config)
    arguments = arguments_for_model(config, recipe_of(splits.training), encoder)
    return task.build(find_model(config.model), splits.training.classes, arguments)


def outputs(model: nn.Module, graphs: Iterable[Data]) -> Any:
    """What the model gives in evaluation mode, on the CPU. It must be given a graph."""
    with in_evaluation(model) as device:
        batches = ViewTask.collate(graphs, 32, device)
        return join([_answer(model, data.to(device, non_blocking=device.type == "cuda")) for data in batches])


def _answer(model: nn.Module, data: Batch) -> Any:
    answer = model(data)
    if len(answer[0]) != data.num_graphs:
        raise ValueError(
            f"The model gave {len(answer[0])} rows for {data.num_graphs} objects. In encode_views, pool each object's "
            "views into one row of Encoding.objects, by data.batch."
        )
    return answer


def _check_rig(model: type[Model], views: dict[str, Any]) -> None:
    rig = views.get("rig")
    if model.rig is not None and (rig is None or (isinstance(rig, str) and rig != model.rig)):
        raise ValueError(f"{model.__name__}'s views need rig={model.rig!r}.")
    if model.num_views is not None and views.get("num_views") not in (None, model.num_views):
        raise ValueError(f"{model.__name__} takes all {model.num_views} views, not {views['num_views']}.")


def _describe_views(model: CellModel, objects: MultiView, *, by_class: bool) -> tuple[Tensor, Tensor]:
    """The encoder's own descriptor of every view, and the view's class or object."""
    descriptors = []
    groups = []
    with in_evaluation(model) as device:
        for number, data in enumerate(objects):
            data = data.to(device)
            descriptors.append(model.encoder(data.image, data.get("feature_map")).descriptor.cpu())
            groups += [int(data.y) if by_class else number] * data.num_nodes
    return torch.cat(descriptors), torch.tensor(groups)
