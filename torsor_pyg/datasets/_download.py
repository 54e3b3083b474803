"""Fetching a zipped tree of meshes. Nothing that was in the folder before is changed or deleted."""

import http.client
import shutil
import tempfile
import urllib.request
import zipfile
import zlib
from pathlib import Path, PurePosixPath

from tqdm.auto import tqdm

from ._tree import SPLITS, class_folders

MAX_UNPACKED_BYTES = 2**35


def fetch_tree(url: str, tree: Path, classes: set[str], *, log: bool) -> Path:
    """Make the folder ``tree`` from the zip beside it or, if there is none, from ``url``.

    It appears whole or not at all.
    """
    if tree.exists() and (not tree.is_dir() or any(tree.iterdir())):
        raise ValueError(f"{tree} is in the way: it holds no <class>/<split>/ tree. Move it, or use another root.")
    tree.parent.mkdir(parents=True, exist_ok=True)
    with tempfile.TemporaryDirectory(prefix=".download-", dir=tree.parent) as scratch:
        archive, source = tree.with_suffix(".zip"), str(tree.with_suffix(".zip"))
        if not archive.exists():
            archive, source = Path(scratch, "archive.zip"), url
            _download(url, archive, tree, log)
        unpacked = Path(scratch, "tree")
        try:
            _unpack(archive, unpacked, classes, log)
        except (zipfile.BadZipFile, zlib.error, EOFError, ValueError) as error:
            raise ValueError(f"Cannot use {source}: {error}. Fetch a whole copy, and unpack it as {tree}.") from None
        try:
            unpacked.rename(tree)
        except OSError:
            if not class_folders(tree):  # Otherwise another process has just finished the same job.
                raise
    return tree


def _download(url: str, archive: Path, tree: Path, log: bool) -> None:
    try:
        with urllib.request.urlopen(url, timeout=60) as response, archive.open("wb") as file:
            size = int(response.headers.get("Content-Length", 0)) or None
            with tqdm.wrapattr(
                response, "read", total=size, desc=f"Downloading {tree.name}", disable=not log
            ) as stream:
                shutil.copyfileobj(stream, file)
    except (OSError, http.client.HTTPException) as error:
        raise OSError(f"Cannot download {url} ({error}). Fetch it yourself, and save it as {tree}.zip.") from None


def _unpack(archive: Path, tree: Path, classes: set[str], log: bool) -> None:
    with zipfile.ZipFile(archive) as zipped:
        members = {}
        for member in zipped.infolist():
            path = PurePosixPath(member.filename.replace("\\", "/"))
            if path.is_absolute() or ".." in path.parts:
                raise ValueError(f"its entry {member.filename!r} points outside the folder")
            hidden = any(part.startswith((".", "__MACOSX")) for part in path.parts)
            if path.suffix == ".off" and len(path.parts) >= 3 and path.parts[-2] in SPLITS and not hidden:
                members[path.parts[-3:]] = member
        found, expected = {parts[:2] for parts in members}, {(name, split) for name in classes for split in SPLITS}
        for fault, folders in (("lacks the", expected - found), ("has the unexpected", found - expected)):
            if folders:
                raise ValueError(f"it {fault} class folders {', '.join(map('/'.join, sorted(folders)[:5]))}")
        if (size := sum(member.file_size for member in members.values())) > MAX_UNPACKED_BYTES:
            raise ValueError(f"it unpacks to {size} bytes, and the limit is {MAX_UNPACKED_BYTES}")

        for parts, member in tqdm(members.items(), desc="Unpacking", unit="file", disable=not log):
            target = tree.joinpath(*parts)
            target.parent.mkdir(parents=True, exist_ok=True)
            with zipped.open(member) as stream, target.open("wb") as file:
                shutil.copyfileobj(stream, file)  # Reading to the end checks the CRC.
