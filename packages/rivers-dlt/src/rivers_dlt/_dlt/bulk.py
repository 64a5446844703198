"""Lets dlt write its usual INSERT files in a form that a database can load in bulk.

Only dlt's hook for spelling a literal changes. So each value has the text that dlt would give it,
and the database parses that text as it would the literal. The fields follow Postgres' text format
for COPY, with commas between them and NULL for none.
"""

import re
from collections.abc import Generator, Sequence
from dataclasses import dataclass
from datetime import date, time
from decimal import Decimal
from functools import cached_property
from itertools import islice
from pathlib import Path
from typing import Any

from dlt.common import json
from dlt.common.schema import Schema
from dlt.common.storages import FileStorage

from rivers_dlt._dlt.packages import Job

# In the order of decoding. NULL is a text's whole value here.
ESCAPES = {",": r"\054", "\n": r"\012", "\r": r"\015", "NULL": r"\116ULL", "\\": r"\134"}
FORMAT = "insert_values"
HEADER_LINES = 2
MIN_BYTES = 4000  # of the average extracted file; below that, INSERT is as quick


def suits(extracted: Sequence[Job], schema: Schema) -> bool:
    """Whether the files are large enough, and the user has not asked for INSERT statements."""
    chosen: set[str | None] = {job.name.file_format for job in extracted}
    chosen.update(table.get("file_format") for table in schema.tables.values())
    size = sum(job.path.stat().st_size for job in extracted)
    return size >= MIN_BYTES * len(extracted) and FORMAT not in chosen


def field(value: Any) -> str:
    kind = type(value)
    if kind is str:
        # Quicker than a regular expression, above all on long text.
        if "," in value or "\\" in value or "\n" in value or "\r" in value or "\0" in value:
            return _escaped(value)
        return value if value != "NULL" else ESCAPES["NULL"]
    if kind is int:
        return str(value)
    if kind is float:
        return str(value + 0.0)  # SQL has no literal for -0.0
    if kind is bool:
        return "true" if value else "false"
    if value is None:
        return "NULL"
    if isinstance(value, (date, time)):
        return value.isoformat()
    if isinstance(value, Decimal):
        return f"{value:f}"  # DuckDB rounds text with an exponent wrongly
    if isinstance(value, list | dict):
        return _escaped(json.dumps(value))
    return _escaped(rf"\x{value.hex()}" if isinstance(value, bytes) else str(value))


def _escaped(text: str) -> str:
    text = text.replace("\0", "")  # as dlt does
    for plain in ("\\", ",", "\n", "\r"):
        text = text.replace(plain, ESCAPES[plain])
    return ESCAPES["NULL"] if text == "NULL" else text


@dataclass(frozen=True)
class BulkFile:
    """`INSERT INTO {}(columns)`, `VALUES`, and then `(fields),` on each line. The last has `;`."""

    path: Path

    @cached_property
    def columns(self) -> list[str]:
        """Quoted."""
        with self._open() as file:
            return re.findall(r'"(?:[^"]|"")*"', file.readline().decode())

    def longest_row(self) -> int:
        with self._open() as file:
            return max(map(len, islice(file, HEADER_LINES, None)), default=0)

    def chunks(self) -> Generator[bytes, None, None]:
        """Whole rows, without their brackets."""
        with self._open() as file:
            for _ in range(HEADER_LINES):
                file.readline()
            while chunk := file.read(1 << 20) + file.readline():
                yield chunk.removesuffix(b"\n")[1:-2].replace(b"),\n(", b"\n") + b"\n"

    def _open(self) -> Any:
        return FileStorage.open_zipsafe_ro(str(self.path), "rb")
