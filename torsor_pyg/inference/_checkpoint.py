"""A trained model on disk."""

import os
import pickle
from dataclasses import dataclass
from pathlib import Path
from typing import Any, Self

import torch

from ..datasets import MeshMultiView
from ..models import MVCNN, TorsorCNN

FORMAT, VERSION = "torsor_pyg.checkpoint", 1
FILE_NAME = "model.pt"
MODELS: dict[str, type[TorsorCNN | MVCNN]] = {"torsor": TorsorCNN, "mvcnn": MVCNN}


@dataclass
class Checkpoint:
    """A model, with what is needed to use it on new objects.

    Attributes:
        model: A `TorsorCNN` or an `MVCNN`.
        classes: The name of each logit.
        views: The keyword arguments of `MeshMultiView` that render the model's input.
    """

    model: TorsorCNN | MVCNN
    classes: list[str]
    views: dict[str, Any]

    def save(self, path: str | os.PathLike[str]) -> None:
        """Write one file, atomically.

        It holds only tensors and plain values, so it loads with ``weights_only=True``.
        """
        kind = next((name for name, model in MODELS.items() if type(self.model) is model), None)
        if kind is None:
            raise ValueError(
                f"A checkpoint holds a TorsorCNN or an MVCNN. Save a {type(self.model).__name__}'s state_dict."
            )
        content = {
            "format": FORMAT,
            "version": VERSION,
            "model": kind,
            "config": self.model._config,
            "state_dict": {key: value.cpu() for key, value in self.model.state_dict().items()},
            "classes": list(self.classes),
            "views": dict(self.views),
        }
        partial = Path(path).with_name(f".{Path(path).name}.partial")
        with partial.open("wb") as file:
            torch.save(content, file)
        partial.replace(path)

    @classmethod
    def load(cls, path: str | os.PathLike[str]) -> Self:
        """Read a checkpoint, or the one in a run folder. The model is on the CPU, in evaluation mode."""
        path = Path(path, FILE_NAME) if Path(path).is_dir() else Path(path)
        if not path.exists():
            raise ValueError(f"There is no checkpoint at {path}. Give the folder of a finished `torsor train`.")
        try:
            content = torch.load(path, map_location="cpu", weights_only=True)
        except (pickle.UnpicklingError, RuntimeError, EOFError, LookupError, ValueError, OSError):
            content = None
        if not isinstance(content, dict) or content.get("format") != FORMAT:
            raise ValueError(f"{path} is damaged, or not a torsor_pyg checkpoint. Give the {FILE_NAME} of a run.")
        if content["version"] > VERSION:
            raise ValueError(
                f"{path} has format version {content['version']}, and this release reads up to {VERSION}. Upgrade "
                "torsor_pyg."
            )
        with torch.random.fork_rng([]):  # The initial weights are thrown away, and should not move the user's seed.
            model = MODELS[content["model"]](**content["config"])
        model.to(content["state_dict"]["head.classes"].dtype).load_state_dict(content["state_dict"])
        return cls(model.eval(), content["classes"], content["views"])

    def test_split(self, root: str | os.PathLike[str], **options: Any) -> MeshMultiView:
        """The test split of a tree, rendered for this model. ``options`` override `MeshMultiView`'s arguments."""
        dataset = MeshMultiView(root, train=False, **{**self.views, **options})
        if dataset.classes != self.classes:
            raise ValueError(
                f"The model knows the classes {self.classes}, but {root} has {dataset.classes}. Use a tree with the "
                "same class folders."
            )
        return dataset
