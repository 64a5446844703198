"""The table or file that sling makes of a stream's `object`."""

import re
from collections.abc import Callable
from dataclasses import dataclass
from pathlib import PurePosixPath

from rivers_sling._sling.stream import SlingStream, setting

LEDGER = "_rivers_sling"

_PART = re.compile(r'(?:"[^"]*"|`[^`]*`|\{[^}]*\}|[^.])+')
_VARIABLE = re.compile(r"\{(\w+?)(_lower|_upper)?\}")
_COMPRESSED = (".gz", ".zst", ".snappy", ".zip")


@dataclass(frozen=True, order=True)
class Table:
    """In lower case: tables that differ only in case count as one."""

    schema: str
    name: str

    @classmethod
    def parse(cls, text: str, default_schema: str = "") -> "Table":
        *qualifiers, name = [unquoted(part).lower() for part in parts_of(text)] or [""]
        return cls(qualifiers[-1] if qualifiers else default_schema.lower(), name)

    def __str__(self) -> str:
        return f"{self.schema}.{self.name}"


def parts_of(name: str) -> list[str]:
    return _PART.findall(name.strip())


def unquoted(name: str) -> str:
    """`raw.orders` for `"raw"."orders"`. A file's URL stays as it is."""
    return name if "://" in name else re.sub(r'["`]|(?<![^.])\[|\](?![^.])', "", name)


def object_of(stream: SlingStream) -> str:
    """A variable that we do not know, such as a date, stays in its braces."""
    return _filled(stream, lambda value: re.sub(r"\W+", "_", value, flags=re.ASCII))


def intended_object_of(stream: SlingStream) -> str:
    """What the object would be if sling kept every character of the stream's name."""
    return _filled(stream, str)


def _filled(stream: SlingStream, clean: Callable[[str], str]) -> str:
    *schema, table = [unquoted(part) for part in parts_of(stream.name)] or [""]
    path = PurePosixPath(stream.name.split("://")[-1])
    values = {
        "stream_table": table,
        "stream_schema": "".join(schema[-1:]),
        "stream_name": unquoted(stream.name).lower(),
        "stream_file_name": path.name if path.suffix in _COMPRESSED else path.stem,
        "stream_file_folder": path.parent.name,
        "stream_file_ext": path.suffix.removeprefix("."),
    }

    def value(found: re.Match[str]) -> str:
        if found[1] not in values:
            return found[0]
        text = clean(values[found[1]])
        return {"_lower": text.lower(), "_upper": text.upper()}.get(found[2], text)

    return _VARIABLE.sub(value, str(setting(stream, "object") or ""))
