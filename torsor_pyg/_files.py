"""What readers and writers share: paths, a limit on size, errors that name the file, atomic writes, locks, hashes."""

import errno
import hashlib
import io
import os
import shutil
import uuid
from collections.abc import Iterator
from contextlib import ExitStack, contextmanager, suppress
from pathlib import Path
from typing import Any, BinaryIO

import filelock
import xxhash

MAX_BYTES = 2**31
_LONGEST_POINTER = 1024
_NO_LOCKS = (errno.ENOLCK, errno.ENOSYS, errno.EOPNOTSUPP)


class Busy(ValueError):
    """Another process is using a file or a folder, or has left its work there."""


class Changed(ValueError):
    """Another process has saved a file since this one read it."""


def user_path(given: str | os.PathLike[str]) -> Path:
    """With ``~`` for the home folder, unless a file or a folder here has that very name."""
    if not os.fspath(given):
        raise ValueError("A path is empty, as from a variable that is not set. For the working folder, write a dot.")
    path = Path(given)
    return path if path.parts and os.path.lexists(path.parts[0]) else Path(os.path.expanduser(path))  # noqa: PTH111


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
        if size < _LONGEST_POINTER and path.read_bytes().startswith(b"version https://git-lfs"):
            raise ValueError("it is a Git LFS pointer, and not the file itself. Run: git lfs pull")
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
    with writing(path):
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
        with writing(path):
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
def writing(path: Path) -> Iterator[None]:
    """Put the file's name, and advice, in any failure to write it."""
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


@contextmanager
def locked(path: Path, busy: str, timeout: float = 0) -> Iterator[None]:
    """Hold the lock of that name, or raise `Busy` with that message. The system releases a killed process's lock."""
    mark = path.with_name(path.name.removesuffix("lock") + "claimed")  # For a disk that has no locks.
    with ExitStack() as held:
        try:
            held.enter_context(filelock.FileLock(path, timeout=timeout))
            held.callback(path.unlink, missing_ok=True)
        except filelock.Timeout:
            raise Busy(busy) from None
        except OSError as error:
            if error.errno not in _NO_LOCKS:
                raise
            path.unlink(missing_ok=True)
            try:
                held.enter_context(filelock.SoftFileLock(mark, timeout=timeout))
            except filelock.Timeout:
                raise Busy(f"{busy} This disk has no locks, so if it was killed, remove {mark}.") from None
        yield


def hash_files(paths: tuple[Path, ...]) -> str:
    """A hash of the files' bytes, in 32 hexadecimal digits."""
    whole = xxhash.xxh3_128()
    for path in paths:
        with path.open("rb") as file:
            whole.update(hashlib.file_digest(file, xxhash.xxh3_128).digest())
    return whole.hexdigest()
