"""Files of tensors and plain values, each with the name and the version of its format. Loading them runs no code."""

import pickle
import struct
import zipfile
from pathlib import Path
from typing import Any

import torch

from .._files import replacing

_DAMAGE = (
    zipfile.BadZipFile,
    pickle.UnpicklingError,
    struct.error,
    RuntimeError,
    EOFError,
    LookupError,
    ValueError,
    OSError,
)


def save_stored(path: Path, kind: str, version: int, content: dict[str, Any]) -> None:
    with replacing(path) as file:
        torch.save({"format": f"torsor_pyg.{kind}", "version": version, **content}, file)


def load_stored(path: Path, kind: str, version: int, advice: str) -> dict[str, Any]:
    if not path.is_file():
        raise ValueError(f"There is no {kind} at {path}. {advice}")
    content = load_plain(path)
    if (found := str(content.get("format"))).startswith("torsor_pyg.") and found != f"torsor_pyg.{kind}":
        if found == "torsor_pyg.index":
            advice = "Give its run. To search an index or --add to it, use `torsor retrieve` with no FOLDER."
        raise ValueError(f"{path} is a {found.replace('.', ' ')}, but this needs the {kind}. {advice}")
    if found != f"torsor_pyg.{kind}" or not isinstance(content.get("version"), int):
        raise ValueError(f"{path} is damaged, or not a torsor_pyg {kind}. {advice}")
    check_version(path, content["version"], version)
    return content


def load_plain(path: Path) -> dict[str, Any]:
    """What a file holds, or nothing if it is damaged or holds more than tensors and plain values."""
    with path.open("rb") as file:
        try:
            if zipfile.ZipFile(file).testzip() is not None:  # torch writes checksums, but does not read them.
                return {}
            file.seek(0)
            content = torch.load(file, map_location="cpu", weights_only=True)
        except _DAMAGE:
            return {}
    return content if isinstance(content, dict) else {}


def check_version(path: Path, found: int, newest: int) -> None:
    if found > newest:
        raise ValueError(
            f"{path} has format version {found}, and this release reads up to {newest}. Upgrade torsor_pyg."
        )
