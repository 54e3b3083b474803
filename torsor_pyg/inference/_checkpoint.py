"""A trained model on disk."""

import os
from pathlib import Path
from typing import Any, Self

import numpy as np
import torch

from .._files import user_path
from .._tasks import Paths, Trained, ViewTask, find_task, task_of
from ._sharing import choose_device
from ._stored import load_stored, save_stored

VERSION = 2
FILE_NAME = "model.pt"


class Checkpoint(Trained):
    """A model, with what is needed to use it on new objects.

    Attributes:
        model: One of the library's models, or another subclass of `Model`.
        classes: The name of each logit. A model that names no classes has none.
        views: How files become its input, as plain values that its task reads. For a `Model`, those are the objects'
            ``kind`` (``"meshes"``, the default, ``"photos"`` or ``"rendered"``), and that kind's dataset's arguments.

    Example:
        >>> from torsor_pyg.models import MVCNN
        >>> Checkpoint(MVCNN(2), ["chair", "table"], {"num_views": 6}).save("model.pt")
        >>> Checkpoint.load("model.pt").classes
        ['chair', 'table']
    """

    def save(self, path: str | os.PathLike[str]) -> None:
        """Write one file, atomically. It holds only tensors and plain values."""
        save_stored(user_path(path), "checkpoint", VERSION, checkpoint_content(self))

    @classmethod
    def load(cls, path: str | os.PathLike[str], *, device: str | torch.device = "cpu") -> Self:
        """Read a checkpoint, or the one in a run folder. The model is in evaluation mode.

        Args:
            path: The file or the folder. If the model is your own, import the file that defines it first.
            device: Where the model runs. ``"auto"`` is an NVIDIA GPU where there is one.
        """
        path = user_path(path)
        advice = f"Give the folder of a finished `torsor train`, or its {FILE_NAME}. To finish one, run it again."
        content = load_stored(path / FILE_NAME if path.is_dir() else path, "checkpoint", VERSION, advice)
        return cls._of(second_version(content) if content["version"] == 1 else content, device)

    @classmethod
    def _of(cls, content: dict[str, Any], device: str | torch.device) -> Self:
        task = find_task(content.get("task", "classification"))
        weights = content["state_dict"]
        try:
            with torch.random.fork_rng([]):  # The first weights are thrown away, and should not move the user's seed.
                model = task.rebuild(content)
            *_, last = dict(model.named_parameters())
            model.to(weights[last].dtype).load_state_dict(weights)
        except (TypeError, KeyError, RuntimeError) as error:
            raise ValueError(
                f"The stored model does not fit {content['model']} as it is now defined. Use the code that trained it. "
                f"({' '.join(str(error).split()):.300})"
            ) from None
        return cls(model.to(choose_device(device)).eval(), content["classes"], content["views"])

    def predict(self, paths: Paths, *, progress: bool = False, skip_bad: bool = False) -> dict[Path, dict[str, float]]:
        """For each object, every class with its probability, likeliest first.

        Args:
            paths: Objects of the kind that the model was trained on, or folders with any number of them. Every mesh
                gets the same cameras, so its name and place do not matter.
            progress: Show a progress bar when it takes a while.
            skip_bad: Leave out the objects that cannot be read, with a warning for each.
        """
        return task_of(self.model).classify(self, paths, progress=progress, skip_bad=skip_bad)

    def test_split(self, root: str | os.PathLike[str], num_views: int | None = None, **options: Any) -> Any:
        """The test split of a folder, as this model takes it.

        Args:
            root: A folder with the model's classes, if it has any.
            num_views: Another number of views, for a model that takes views.
            **options: A dataset's ``cache_dir``, ``transform`` and ``log``.
        """
        if num_views is not None:
            options["num_views"] = num_views
        return task_of(self.model).test_split(self, root, **options)


def checkpoint_content(checkpoint: Checkpoint) -> dict[str, Any]:
    """What a file holds of a checkpoint. It raises if that could not be loaded and used."""
    task = task_of(checkpoint.model)
    return {
        "model": type(checkpoint.model).__name__,
        "task": task.name,
        **_plain(task.record(checkpoint)),
        "state_dict": {key: value.cpu() for key, value in checkpoint.model.state_dict().items()},
        "classes": list(map(str, checkpoint.classes)),
        "views": _plain(checkpoint.views),
    }


def second_version(content: dict[str, Any]) -> dict[str, Any]:
    """A model of version 1 took every mesh's axes as they were, whatever its format, and so it goes on doing."""
    takes_views = issubclass(find_task(content.get("task", "classification")), ViewTask)
    if takes_views and content["views"].get("kind", "meshes") == "meshes":
        return content | {"views": content["views"] | {"up": None}}
    return content


def _plain(value: Any) -> Any:
    """NumPy's numbers and strings, or anything else that loading would refuse, must not get into a file."""
    if isinstance(value, np.generic | np.ndarray):
        return torch.tensor(value) if value.ndim else value.item()
    if type(value) in (list, tuple):
        return type(value)(map(_plain, value))
    if isinstance(value, dict):
        return {_plain(key): _plain(entry) for key, entry in value.items()}
    if type(value) not in (str, int, float, bool, type(None), torch.Tensor):
        raise ValueError(
            f"A checkpoint holds only strings, numbers, tensors, and lists and dicts of them, so it cannot hold "
            f"{value!r:.80}. Give the model and the views plain values."
        )
    return value
