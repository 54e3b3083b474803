"""The settings of a training run."""

import functools
import math
from dataclasses import dataclass
from typing import Any, Literal

import torch

from ..potentials._check import choose
from ..render import camera_rig
from ..render._images import Mode, check_format

ModelName = Literal["torsor", "mvcnn"]


@dataclass(frozen=True, kw_only=True)
class TrainConfig:
    """The settings of a run. The defaults are the recipe for rotated ModelNet10 on two cores.

    Attributes:
        model: ``"torsor"`` or ``"mvcnn"``.
        use_poses: If False, the Torsor CNN is trained and tested with its poses ignored.
        views: The views of a validation or test object: by default 12, or all of a fixed rig's. A training step
            draws 3 to 6, and never more than this.
        rig: A name that `camera_rig` knows.
        rotated: Turn each object by a random rotation.
        image_size: The images' height and width.
        mode: ``"depth"``, ``"shaded"`` or ``"both"``.
        neighbors: Join each view to that many nearest. The default is a complete graph.
        stored_views: About how many views of each training object are rendered to draw from.
        epochs: Passes over the training objects.
        batch_size: Objects per step.
        lr: The peak learning rate of the weight matrices. The other parameters get a fifth of it.
        validation: The share of each class's training objects that is held out.
        test: Evaluate on the test split at the end. Turn it off while tuning.
        seed: The seed of the weights and the draws. The images and the validation split do not depend on it.
        accelerator: Lightning's name of the device.
    """

    model: ModelName = "torsor"
    use_poses: bool = True
    views: int | None = None
    rig: str = "random"
    rotated: bool = True
    image_size: int = 32
    mode: Mode = "depth"
    neighbors: int | None = None
    stored_views: int = 48
    epochs: int = 40
    batch_size: int = 32
    lr: float = 0.02
    validation: float = 0.1
    test: bool = True
    seed: int = 0
    accelerator: str = "auto"

    def __post_init__(self) -> None:
        choose("model", self.model, ModelName)
        if self.views is not None and (not isinstance(self.views, int) or self.views < 1):
            raise ValueError(f"views must be a whole number of 1 or more, got {self.views!r}.")
        check_format(self.image_size, self.mode)
        least = {"image_size": 8, "stored_views": 1, "epochs": 1, "batch_size": 2, "seed": 0}
        for name, bound in least.items():
            if not isinstance(value := getattr(self, name), int) or not bound <= value < 2**32:
                raise ValueError(f"{name} must be a whole number of {bound} or more, got {value!r}.")
        if not 0 < self.lr < math.inf:
            raise ValueError(f"lr must be above 0, got {self.lr}.")
        if not 0 <= self.validation < 1:
            raise ValueError(
                f"validation is a share of the training objects, from 0 to below 1, got {self.validation}."
            )
        if self.model == "mvcnn" and not self.use_poses:
            raise ValueError("MVCNN reads no poses, so there are none to ignore. That control is for the torsor model.")

    @functools.cached_property
    def _num_views(self) -> int:
        return len(camera_rig(self.rig, self.views, generator=torch.Generator()))

    def _view_arguments(self) -> dict[str, Any]:
        """How `MeshMultiView` renders an object for evaluation."""
        names = ("rig", "rotated", "image_size", "mode", "neighbors")
        return {"num_views": self._num_views, "seed": 0, **{name: getattr(self, name) for name in names}}
