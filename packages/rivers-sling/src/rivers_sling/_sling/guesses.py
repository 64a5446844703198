"""The type that sling guesses for the values of a file, where they leave no doubt."""

import re
from collections.abc import Collection
from contextlib import suppress
from datetime import UTC, datetime

from rivers_sling._sling.shapes import Shape

GUESSED_ROWS = 900
EMPTY = "empty"
TIME_OR_TEXT = "time or text"
DOUBT = ""

_IN_SQLITE = dict.fromkeys([EMPTY, TIME_OR_TEXT, "date", "timestamp", "timestamptz"], "text")
_IN_SQLITE |= {"decimal": "float"}
_PLAIN = {
    "bigint": re.compile(r"-?(0|[1-9][0-9]{0,17})"),
    "decimal": re.compile(r"-?(0|[1-9][0-9]{0,17})(\.[0-9]+)?"),
    "boolean": re.compile(r"true|false|True|False|TRUE|FALSE"),
}
_ISO_TIME = re.compile(r"[12]\d{3}-\d\d-\d\d([ T]\d\d:\d\d:\d\d(\.\d{1,6})?(Z|[+-]\d\d:\d\d)?)?")
_MAY_BE_PLAIN = re.compile(
    r"[-+]?([\d_,]*(\.[\d_,]*)?(e[-+]?[\d_]+)?|0x.*|nan|inf(inity)?)|t(rue)?|f(alse)?|null", re.I
)
_MAY_BE_TIME = re.compile(
    r"\s*(\d|(jan|feb|mar|apr|may|jun|jul|aug|sep|oct|nov|dec|mon|tue|wed|thu|fri|sat|sun).*\d)",
    re.I,
)


def kind_of(texts: Collection[str]) -> str:
    if not (values := set(texts) - {"", "NULL"}):
        return EMPTY
    if plain := next((k for k, form in _PLAIN.items() if all(map(form.fullmatch, values))), None):
        return plain
    if all(map(_ISO_TIME.fullmatch, values)):
        return _time_kind(values)
    kind = DOUBT
    for value in values:
        if not _MAY_BE_PLAIN.fullmatch(value.strip()) or re.fullmatch(r"0[0-9]+", value):
            if not _MAY_BE_TIME.match(value):
                return "text"
            kind = TIME_OR_TEXT
    return kind


def as_in_sqlite(shape: Shape) -> Shape:
    """As a sample would show it, which goes there when the target is files."""
    return {name: _IN_SQLITE.get(kind, kind) for name, kind in shape.items()}


def _time_kind(values: Collection[str]) -> str:
    with suppress(ValueError):
        moments = list(map(datetime.fromisoformat, values))
        # sling takes the first second of a day in UTC for a date.
        has_clock = any(m.replace(tzinfo=m.tzinfo or UTC).timestamp() % 86400 >= 1 for m in moments)
        has_offset = {value[-6] in "+-" and len(value) > 10 for value in values}
        if has_offset == {False}:
            return "timestamp" if has_clock else "date"
        if has_offset == {True} and has_clock:
            return "timestamptz"
    return TIME_OR_TEXT
