"""The interface of a model."""

from abc import ABC, abstractmethod
from typing import Any, ClassVar, Self

from torch import nn
from torch_geometric.data import Data

from .._multiview import ClassHead, Encoding
from .._options import check_count
from ..reps import Rep

# Every model that has been defined, by its name and then by its module.
DEFINED: dict[str, dict[str, type["Model"]]] = {}


class Model(nn.Module, ABC):
    """A network for view graphs, which `fit` can train and a `Checkpoint` can hold.

    A subclass takes ``num_classes`` first, ends its constructor with `add_head`, and implements `encode_views`. Its
    other arguments are its options. They are recorded as it is built, so that a checkpoint can build it again. It goes
    by the name of its class, or by one that it gives, as in ``class Mine(Model, name="mine")``.

    Attributes:
        rig: A name that `camera_rig` knows, if the model works with those cameras alone.
        num_views: The number of views, if the model needs exactly that many, in a complete graph.
        irreps: The type of the views' features, if the model gives them.
    """

    rig: ClassVar[str | None] = None
    num_views: ClassVar[int | None] = None
    irreps: Rep
    head: nn.Module
    start_channels = 0

    _name: ClassVar[str]
    _given: tuple[tuple[Any, ...], dict[str, Any]]

    def __init_subclass__(cls, name: str | None = None, **kwargs: Any) -> None:
        super().__init_subclass__(**kwargs)
        cls._name = name or cls.__name__
        DEFINED.setdefault(cls._name, {})[cls.__module__] = cls

    def __new__(cls, *args: Any, **kwargs: Any) -> Self:
        model = super().__new__(cls)
        # Only here are a subclass's own arguments in sight.
        vars(model)["_given"] = args, kwargs
        return model

    def add_head(self, in_channels: int, num_classes: int) -> None:
        """Add the head, which turns ``Encoding.objects`` of that width into a `Prediction`."""
        self.out_channels = in_channels
        if num_classes is not None:  # A task that has no classes brings a head of its own.
            check_count("num_classes", num_classes)
            self.head = ClassHead(in_channels, num_classes, self.start_channels)

    @abstractmethod
    def encode_views(self, data: Data) -> Encoding:
        """Describe a view graph, or each one of a batch. Training calls this and the head, and not `forward`."""

    def forward(self, data: Data, *, return_features: bool = False) -> Any:
        """Classify and describe a view graph, or each one of a batch.

        Returns:
            A `Prediction`. With ``return_features``, a pair of that and each view's features, of the type ``irreps``.
        """
        encoding = self.encode_views(data)
        prediction = self.head(encoding)
        return (prediction, encoding.views) if return_features else prediction
