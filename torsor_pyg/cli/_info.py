"""What ``torsor info`` reports."""

import platform
from importlib import metadata
from typing import Any

import torch
import torch_geometric

from .. import __version__
from .._files import user_path
from ..inference import Checkpoint
from ..inference._internal import RunFolder, checkpoint_content
from ..models._internal import built_in_models, model_options
from ..ops import describe_cpu


def describe_installation() -> dict[str, Any]:
    lines: dict[str, Any] = {"torsor_pyg": __version__, "python": platform.python_version()}
    for package in ("torch", "torch_geometric", "e3nn", "numba", "lightning"):
        found = next(iter(metadata.distributions(name=package)), None)
        lines[package] = found.version if found else "not installed"
    return lines | {
        "torch_scatter": "in use" if torch_geometric.typing.WITH_TORCH_SCATTER else "not installed (optional)",
        "CPU kernel": f"{describe_cpu()}, {torch.get_num_threads()} threads",
        "CUDA": torch.cuda.get_device_name() if torch.cuda.is_available() else "not available",
        **{f"model {name}": ", ".join(model_options(model)) for name, model in built_in_models().items()},
    }


def describe_run(path: str) -> dict[str, Any]:
    checkpoint = Checkpoint.load(path)
    content = checkpoint_content(checkpoint)
    run = RunFolder(path)
    return {
        "model": type(checkpoint.model).__name__,
        "task": content["task"],
        "parameters": sum(parameter.numel() for parameter in checkpoint.model.parameters()),
        **content["config"],
        **({"encoder": content["encoder"]["name"]} if content.get("encoder") else {}),
        "classes": ", ".join(checkpoint.classes),
        **checkpoint.views,
        **(run.read_metrics() if user_path(path).is_dir() and run.metrics.exists() else {}),
    }
