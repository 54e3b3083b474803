"""What every reader and writer shares: the limit on size, errors that name the file, atomic writes and hashes."""

import errno
import hashlib
import io
import os
import shutil
import uuid
from collections.abc import Iterator
from contextlib import contextmanager, suppress
from pathlib import Path
from typing import Any, BinaryIO

import xxhash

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
    """A file that takes the place of ``path`` once it is whole, so that a kill leaves the old one or the new one.

    A link is followed, and a file keeps its permissions. Any failure to write becomes one `OSError` that names ``path``
    and the cause, whatever the writer made of it.
    """
    if path.is_dir():
        raise ValueError(f"{path} is a folder. Give the name of a file to write.")
    target = Path(os.path.realpath(path))
    partial = target.with_name(f".{uuid.uuid4().hex}.partial")
    with _writing(path):
        target.parent.mkdir(parents=True, exist_ok=True)
        raw = _WatchedFile(partial, "wb")
    file = io.BufferedWriter(raw)
    try:
        with suppress(OSError):  # It is new, or the disk has no permissions.
            shutil.copymode(target, partial)
        try:
            yield file
        except Exception:
            if raw.failure is None:
                raise
        with _writing(path):
            if raw.failure is not None:
                raise raw.failure
            file.flush()
            raw.sync()
            file.close()
            partial.replace(target)
    finally:
        with suppress(OSError):  # Closing tries the failed write again.
            file.close()
        partial.unlink(missing_ok=True)


@contextmanager
def _writing(path: Path) -> Iterator[None]:
    try:
        yield
    except OSError as error:
        is_full = error.errno in (errno.ENOSPC, errno.EDQUOT)
        advice = "Free some space, or write elsewhere." if is_full else "Write elsewhere."
        failure = type(error)(f"Cannot write {path}: {error.strerror or error}. {advice}")
        failure.errno = error.errno
        raise failure from None


class _WatchedFile(io.FileIO):
    """Remembers why a write failed, since torch raises an error of its own that does not say."""

    failure: OSError | None = None

    def write(self, content: Any, /) -> int:
        try:
            return super().write(content)
        except OSError as error:
            self.failure = self.failure or error
            raise

    def fileno(self) -> int:
        """NumPy and Pillow would write to the descriptor, unseen. Without one they call `write`."""
        raise io.UnsupportedOperation("fileno")

    def sync(self) -> None:
        os.fsync(super().fileno())


def hash_files(paths: tuple[Path, ...]) -> str:
    """A hash of the files' bytes, in 32 hexadecimal digits."""
    whole = xxhash.xxh3_128()
    for path in paths:
        with path.open("rb") as file:
            whole.update(hashlib.file_digest(file, xxhash.xxh3_128).digest())
    return whole.hexdigest()
