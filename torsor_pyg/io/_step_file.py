"""The entities of a STEP file, as ISO 10303-21 writes them. Only those that are asked for are parsed."""

import re
from collections import defaultdict
from collections.abc import Iterable
from typing import Any

# Exporters forget to double apostrophes, so a string ends only where an argument can.
_STRING = r"'(?:[^']++|''|'(?!\s*(?:[,)]|/\*)))*+'"
_COMMENT = r"/\*.*?\*/"
_STATEMENT = re.compile(
    rf"{_COMMENT}|{_STRING}|(ENDSEC|END-ISO-10303-21)\s*;|#(\d+)\s*=((?:[^;'/]++|{_STRING}|{_COMMENT}|/)*+);",
    re.DOTALL | re.IGNORECASE,
)
_PROSE = re.compile(rf"({_STRING})|{_COMMENT}", re.DOTALL)
_KIND = re.compile(r"([A-Z][A-Z0-9_]*)\(")
_TOKEN = re.compile(r"[^(),]*\(|\)|[^(),]+")
_ESCAPE = re.compile(r"\\X2\\((?:[0-9A-F]{4})+)\\X0\\|\\X\\([0-9A-F]{2})|\\S\\(.)|\\(\\)|'(')")
REFERENCE = re.compile(r"#(-?\d+)")


class Refused(ValueError):
    """Its message names the cause and the fix. Any other error means that an entity has the wrong form."""


def damaged(cause: object) -> Refused:
    return Refused(f"it is truncated, or not valid STEP ({cause}). Export or copy it again.")


class StepFile:
    """A file's entities, by their numbers.

    Attributes:
        text: The file, with a character for each byte.
        spans: Where each entity lies in it, between its ``=`` and its ``;``.
        bare: Each entity in capitals, with its strings emptied, and with no spaces or comments.
        end: Where the last entity's ``;`` ends.
    """

    def __init__(self, content: bytes) -> None:
        if b"\0" in content[:64]:
            raise Refused("it is binary or UTF-16, not plain text. Save it as ASCII or UTF-8.")
        self.text = content.decode("latin-1")
        self.spans: dict[int, tuple[int, int]] = {}
        self.bare: dict[int, str] = {}
        self.end = 0
        self._of_kind: dict[str, list[int]] = defaultdict(list)
        is_closed = False
        for match in _STATEMENT.finditer(self.text):
            if match[1]:
                is_closed = bool(self.bare)
            elif match[2]:
                is_closed = False
                self._add(int(match[2]), match)
        if not is_closed:
            raise damaged("it has no whole DATA section")

    def _add(self, number: int, match: re.Match[str]) -> None:
        bare = "".join(_PROSE.sub(lambda prose: "''" if prose[1] else "", match[3]).split()).upper()
        if self.bare.setdefault(number, bare) != bare:
            raise damaged(f"#{number} is defined twice")
        if number not in self.spans:
            for kind in self.kinds(number):
                self._of_kind[kind].append(number)
        self.spans[number] = match.span(3)
        self.end = match.end()

    def kinds(self, number: int) -> list[str]:
        """An entity's type. A complex entity has several, and a missing one has none."""
        bare = self.bare.get(number, "")
        return _KIND.findall(bare) if bare.startswith("(") else [bare.partition("(")[0]] if bare else []

    def is_a(self, number: int, pattern: str) -> bool:
        return any(re.fullmatch(pattern, kind) for kind in self.kinds(number))

    def all(self, pattern: str) -> list[int]:
        """The entities that have a type like that, in the order of their numbers."""
        return sorted({each for kind, some in self._of_kind.items() if re.fullmatch(pattern, kind) for each in some})

    def arguments(self, number: int, part: str = "") -> list[Any]:
        """Those of an entity, or of that part if it is complex. A reference is an int, and ``$`` is None."""
        if number not in self.bare:
            raise damaged(f"its geometry needs #{number}, which is missing")
        lists: list[list[Any]] = [[]]
        parts: dict[str, list[Any]] = {}
        for token in _TOKEN.findall(self.bare[number]):
            if token.endswith("("):
                lists.append(parts.setdefault(token[:-1], []) if len(lists) == 2 and token[:-1] == part else [])
            elif token == ")":
                closed = lists.pop()
                lists[-1].append(closed)
            else:
                lists[-1].append(_value(token))
        return parts[part] if self.bare[number].startswith("(") else lists[0][0]

    def strings(self, number: int) -> list[str]:
        """An entity's strings, with their escapes undone."""
        start, end = self.spans[number]
        text = self.text[start:end].encode("latin-1").translate(None, b"\r\n").decode(errors="surrogateescape")
        return [_ESCAPE.sub(_unescape, quoted[1:-1]) for quoted in _PROSE.findall(text) if quoted]

    def first_list(self, number: int) -> int:
        """Where in the text the entries start of the first list after an entity's name."""
        start, end = self.spans[number]
        blanked = _PROSE.sub(lambda prose: " " * len(prose[0]), self.text[start:end])
        return start + blanked.index("(", blanked.index(",")) + 1

    def closure(self, numbers: Iterable[int]) -> list[int]:
        """Those entities, and all that they refer to, directly or not. Missing ones are among them."""
        found = list(dict.fromkeys(numbers))
        seen = set(found)
        for number in found:
            for other in map(int, REFERENCE.findall(self.bare.get(number, ""))):
                if other not in seen:
                    seen.add(other)
                    found.append(other)
        return found


class NewEntities:
    """Lines for a STEP file, numbered from ``first``."""

    def __init__(self, first: int) -> None:
        self.lines: list[str] = []
        self._first = first

    @property
    def next(self) -> int:
        return self._first + len(self.lines)

    def add(self, entity: str) -> str:
        """The reference to it."""
        reference = f"#{self.next}"
        self.lines.append(f"{reference}={entity};")
        return reference

    def product(self, name: str, shape: str) -> str:
        """The definition of a new product, which has that shape representation."""
        application = self.add("APPLICATION_CONTEXT('mechanical design')")
        context = self.add(f"PRODUCT_CONTEXT('',{application},'mechanical')")
        product = self.add(f"PRODUCT('{name}','{name}','',({context}))")
        formation = self.add(f"PRODUCT_DEFINITION_FORMATION('','',{product})")
        stage = self.add(f"PRODUCT_DEFINITION_CONTEXT('part definition',{application},'design')")
        definition = self.add(f"PRODUCT_DEFINITION('design','',{formation},{stage})")
        defined = self.add(f"PRODUCT_DEFINITION_SHAPE('','',{definition})")
        self.add(f"SHAPE_DEFINITION_REPRESENTATION({defined},{shape})")
        return definition


def reals(values: Iterable[float]) -> str:
    """Exactly, and with the point and the capital E that STEP wants."""
    return ",".join(f"{value:.16E}" for value in values)


def _value(token: str) -> Any:
    if token.startswith("#"):
        return int(token[1:])
    if token in "$*":
        return None
    return float(token) if re.match(r"[-+]?\.?\d", token) else token


def _unescape(match: re.Match[str]) -> str:
    wide, narrow, shifted, backslash, apostrophe = match.groups()
    if wide:
        return bytes.fromhex(wide).decode("utf-16-be", errors="replace")
    if narrow or shifted:
        return chr(int(narrow, 16) if narrow else ord(shifted) + 128)
    return backslash or apostrophe
