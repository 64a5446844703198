"""Reads the lines that sling prints."""

import json
import logging
import re
from contextlib import suppress
from dataclasses import dataclass

_ANSI = re.compile(r"\x1b\[[\d;?]*[A-Za-z]")
_TEXT = re.compile(r"(?:\d+:\d\d[AP]M|\d{4}-\d\d-\d\d[ T][\d:.]+Z?) ([A-Z]{3}) (.*)")
_LEVELS = {"inf": logging.INFO, "war": logging.WARNING, "wrn": logging.WARNING}
_LEVELS |= {"deb": logging.DEBUG, "dbg": logging.DEBUG, "tra": logging.DEBUG, "trc": logging.DEBUG}

_START = re.compile(
    r"(?:\[\d+ / \d+\] running stream|Sling Replication \| .*? -> .*? \|) (.*)", re.S
)
_COUNTS = [
    re.compile(r"inserted (?P<rows>\d+) rows(?: into (?P<object>.*))? in \d+ secs"),
    re.compile(r"wrote (?P<rows>\d+) rows \[.*?\] to (?P<object>.*)"),
    re.compile(r"wrote (?P<rows>\d+) rows to (?P<object>.*) in \d+ secs"),
]


@dataclass(frozen=True)
class Line:
    text: str
    level: int | None  # None for what is not a log record, such as an error's text

    @property
    def started(self) -> str | None:
        """The name of the stream that this line starts."""
        found = _START.match(self.text) if self.level == logging.INFO else None
        return found[1] if found else None

    @property
    def count(self) -> tuple[int, str | None] | None:
        """The rows that a stream wrote, and where to."""
        found = next(filter(None, (pattern.match(self.text) for pattern in _COUNTS)), None)
        return (int(found["rows"]), found["object"]) if found else None


def parse(raw: str) -> Line:
    text = _ANSI.sub("", raw).rstrip()
    if text.startswith("{"):
        with suppress(ValueError, KeyError, TypeError):
            record = json.loads(text)
            return _record(record["lvl"], _ANSI.sub("", record["msg"]).strip())
    found = _TEXT.match(text)
    return _record(found[1], found[2]) if found else Line(text, None)


def _record(level: str, text: str) -> Line:
    return Line(text, _LEVELS.get(level[:3].lower(), logging.ERROR))
