"""Turning the vectors in a file where they stand, so that every other byte stays."""

import codecs
import re
from collections.abc import Iterable, Iterator, Sequence

import numpy as np

Span = tuple[int, int]

# Windows programs print a NaN as -1.#IND, which is no comment.
_NO_COMMENT = rb"(?<=1\.)#(?=IND|INF|[QS]NAN)"
FIELD = rb"(?:[^\s#\\]++|%b)++" % _NO_COMMENT
_FIELDS = re.compile(FIELD)
_ROW = re.compile(rb"((?:[^#\r\n]++|%b)++)|#[^\r\n]*" % _NO_COMMENT)
# Near the origin, float32 rounds by about a sixteenth of this share of an object's size.
_ROUNDING = 1e-6


class CannotTurn(Exception):
    """The format has no way to hold this file turned. The message says why."""


def rows(content: bytes, start: int = 0) -> Iterator[list[Span]]:
    """Where the fields lie, for each line that holds more than a comment."""
    if content.startswith(codecs.BOM_UTF8, start):
        start += len(codecs.BOM_UTF8)
    for row in _ROW.finditer(content, start):
        if row[1] and (fields := [field.span() for field in _FIELDS.finditer(content, *row.span())]):
            yield fields


def turn(vectors: np.ndarray, rotation: np.ndarray) -> np.ndarray:
    """In float64. One that is not finite, as an unknown normal may be, stays as it is."""
    vectors = vectors.astype(np.float64)
    is_finite = np.isfinite(vectors).all(-1)
    vectors[is_finite] = vectors[is_finite] @ rotation.T + 0.0  # -0.0 + 0.0 is 0.0.
    return vectors


def turn_text(content: bytes, triples: Iterable[Sequence[Span]], rotation: np.ndarray) -> bytes:
    """The text with the vectors at those places turned."""
    spans = list(triples)
    return splice(content, number_edits(spans, turn(numbers(content, spans), rotation)))


def numbers(content: bytes, triples: Sequence[Sequence[Span]]) -> np.ndarray:
    """Shape ``[N, 3]``, with NaN for what is no number."""

    def number(field: bytes) -> float:
        try:
            return float(field)
        except ValueError:
            return np.nan

    return np.array([number(content[start:end]) for triple in triples for start, end in triple]).reshape(-1, 3)


def number_edits(triples: Sequence[Sequence[Span]], vectors: np.ndarray) -> Iterator[tuple[Span, bytes]]:
    """Each finite number with all the digits that float64 needs, and a whole one as an integer."""
    for index in np.flatnonzero(np.isfinite(vectors).all(1)).tolist():
        for span, value in zip(triples[index], vectors[index].tolist(), strict=True):
            yield span, repr(value).removesuffix(".0").encode()


def splice(content: bytes, edits: Iterable[tuple[Span, bytes]]) -> bytes:
    result = bytearray()
    done = 0
    for (start, end), text in sorted(edits):
        result += content[done:start] + text
        done = end
    return bytes(result + content[done:])


def fits(vectors: np.ndarray, dtype: np.dtype, slack: float = 0) -> bool:
    """Whether a type holds them: an integer exactly, and a float to a millionth of their extent, or to ``slack``."""
    vectors = vectors[np.isfinite(vectors).all(1)]
    if not len(vectors):
        return True
    with np.errstate(all="ignore"):
        error = abs(vectors.astype(dtype) - vectors).max()
    return error <= (max(_ROUNDING * np.ptp(vectors, axis=0).max(), slack) if dtype.kind == "f" else 0)


def fits_float32(turned: np.ndarray, original: np.ndarray) -> bool:
    """For a format that has no wider type. It may also round as much as the original's finest coordinate was."""
    return fits(turned, np.dtype("f4"), float(np.spacing(abs(original).max(0).astype("f4")).min()))
