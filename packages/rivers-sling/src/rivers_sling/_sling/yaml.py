"""YAML as sling's parser, Go's yaml.v2, reads it. PyYAML's own rules give other values."""

import math
import re
from collections.abc import Iterator, Mapping
from contextlib import suppress
from datetime import date, time
from decimal import Decimal
from os import PathLike
from typing import Any

import yaml

MAX_BYTES = 10_000_000
TOO_LARGE = "it is larger than 10 MB, counting what its aliases stand for. Split it"
_MAX_DEPTH = 100

_WORDS: dict[str, object] = {
    spelling: value
    for value, words in [(None, "~ null"), (True, "y yes on true"), (False, "n no off false")]
    for word in words.split()
    for spelling in (word, word.title(), word.upper())
} | {"": None}
_INTEGER = re.compile(r"[-+]?(?:0x[\da-f]+|0b[01]+|0o?[0-7]+|[1-9]\d{0,19}|0)", re.I | re.A)
_FLOAT = re.compile(r"[-+]?(?:\.\d+|\d+(?:\.\d*)?)(?:e[-+]?\d+)?", re.I | re.A)


def load(data: bytes) -> Any:
    """The first document, with text for keys. Raises `ValueError`."""
    try:
        events = yaml.parse(data, yaml.CSafeLoader)
        for event in events:
            if isinstance(event, yaml.NodeEvent):
                return _Reader(events).read(event, ())
    except yaml.YAMLError as error:
        raise ValueError(f"it is not valid YAML: {' '.join(str(error).split())}") from None
    return None


class _Reader:
    def __init__(self, events: Iterator[Any]) -> None:
        self._events = events
        self._anchors: dict[str, tuple[Any, int]] = {}
        self._size = 0

    def read(self, event: Any, path: tuple[str, ...]) -> Any:
        if len(path) > _MAX_DEPTH:
            raise ValueError(f"it is nested more than {_MAX_DEPTH} levels deep")
        if isinstance(event, yaml.AliasEvent):
            if event.anchor not in self._anchors:
                raise ValueError(f"the alias *{event.anchor} has no anchor before it")
            value, size = self._anchors[str(event.anchor)]
            self._grow(size)
            return value
        before = self._size
        self._grow(1 + len(getattr(event, "value", "")))
        if isinstance(event, yaml.ScalarEvent):
            is_typed = event.implicit[0] or re.search(r":(int|float|bool|null)$", event.tag or "")
            value = _scalar(event.value) if is_typed else event.value
        elif isinstance(event, yaml.SequenceStartEvent):
            value = [self.read(item, (*path, "")) for item in self._children()]
        else:
            value = self._mapping(path)
        if event.anchor:
            self._anchors[event.anchor] = value, self._size - before
        return value

    def _mapping(self, path: tuple[str, ...]) -> dict[str, Any]:
        mapping: dict[str, Any] = {}
        for event in self._children():
            key = self.read(event, (*path, ""))
            value = self.read(next(self._events), (*path, text(key)))
            if key != "<<" or not getattr(event, "implicit", [False])[0]:
                mapping[text(key)] = value
            elif path != ("streams",):  # sling never runs streams that are merged in
                for merged in reversed(value) if isinstance(value, list) else [value]:
                    if not isinstance(merged, dict):
                        raise ValueError("`<<` must be followed by a mapping or a list of them")
                    mapping.update(merged)
        return mapping

    def _children(self) -> Iterator[Any]:
        while not isinstance(event := next(self._events), yaml.CollectionEndEvent):
            yield event

    def _grow(self, size: int) -> None:
        self._size += size
        if self._size > MAX_BYTES:
            raise ValueError(TOO_LARGE)


def _scalar(plain: str) -> object:
    if plain in _WORDS:
        return _WORDS[plain]
    digits = plain if plain.startswith("_") else plain.replace("_", "")
    if _INTEGER.fullmatch(digits):
        with suppress(ValueError):
            number = int(digits, 8 if re.match(r"[-+]?0\d", digits) else 0)
            if -(2**63) <= number < 2**64:
                return number
    return float(digits) if _FLOAT.fullmatch(digits) and math.isfinite(float(digits)) else plain


def text(value: object) -> str:
    """A scalar as Go prints it."""
    if isinstance(value, bool):
        return str(value).lower()
    if isinstance(value, float):
        return f"{Decimal(repr(value)).normalize():f}"
    return "" if value is None else str(value)


def plain(value: object) -> Any:
    """A copy of a user's dict that holds only what `load` can return."""
    if isinstance(value, Mapping):
        return {text(plain(key)): plain(item) for key, item in value.items()}
    if isinstance(value, list | tuple):
        return [plain(item) for item in value]
    if isinstance(value, str):
        return str.__str__(value)  # an enum member's value
    if isinstance(value, PathLike | date | time):
        return str(value)
    if value is None or isinstance(value, int | float):
        return value
    raise ValueError(f"it holds a {type(value).__name__}. Use text, numbers, lists and dicts")


def dump(value: object) -> str:
    """Text that sling reads back as `value`."""
    if isinstance(value, dict):
        # `?` lifts the limit on a key's length.
        return "{" + ", ".join(f"? {dump(k)} : {dump(v)}" for k, v in value.items()) + "}"
    if isinstance(value, list):
        return "[" + ", ".join(map(dump, value)) + "]"
    if isinstance(value, str):
        # `{` is escaped, or sling would put `env` values into the text a second time.
        return '"' + re.sub(r'[^ -~]|["\\{]', lambda found: f"\\U{ord(found[0]):08x}", value) + '"'
    return "null" if value is None else repr(value).lower()
