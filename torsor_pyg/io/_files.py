"""What every reader and writer shares: the limit on size, errors that name the file, and atomic writes."""

import os
import uuid
from collections.abc import Iterator
from contextlib import contextmanager
from pathlib import Path
from typing import BinaryIO

MAX_BYTES = 2**31


@contextmanager
def reading(path: Path) -> Iterator[None]:
    """Refuse a file that is empty or too large, and put its name in front of any complaint about it."""
    try:
        if path.is_dir():
            raise ValueError("it is a folder. Give the file in it.")
        if (size := path.stat().st_size) > MAX_BYTES:
            raise ValueError(f"it has {size} bytes, and the limit is {MAX_BYTES}. Simplify or split it.")
        if not size:
            raise ValueError("it is empty. Export or copy it again.")
        yield
    except ValueError as error:
        raise ValueError(f"Cannot read {path}: {error}") from None


def decode(content: bytes) -> str:
    """Text with plain newlines. Bytes that are not UTF-8 survive as they do in file names."""
    text = content.decode("utf-8-sig", errors="surrogateescape")
    if "\0" in text[:64]:
        raise ValueError("it is binary or UTF-16, not plain text. Save it as ASCII or UTF-8.")
    return text.replace("\r\n", "\n").replace("\r", "\n")


@contextmanager
def replacing(path: Path) -> Iterator[BinaryIO]:
    """A file that takes the place of ``path`` once it is whole, so that a kill leaves the old one or the new one."""
    if path.is_dir():
        raise ValueError(f"{path} is a folder. Give the name of a file to write.")
    path.parent.mkdir(parents=True, exist_ok=True)
    partial = path.with_name(f".{uuid.uuid4().hex}.partial")
    try:
        with partial.open("wb") as file:
            yield file
            file.flush()
            os.fsync(file.fileno())
        partial.replace(path)
    finally:
        partial.unlink(missing_ok=True)
