"""A driver's rows as Arrow tables, in the types of the catalog."""

import re
from collections.abc import Iterator, Sequence
from importlib import import_module
from typing import Any

from rivers_sling._shared.frames import BATCH_ROWS

_PLAIN = {
    "smallint": "int16",
    "integer|int|mediumint|tinyint": "int32",
    "bigint": "int64",
    "real|float": "float32",
    "double precision|double": "float64",
    "boolean": "bool",
    "date": "date32",
    "time without time zone": "time64[us]",
    "timestamp without time zone|datetime": "timestamp[us]",
    r"bytea|\w*blob|\w*binary": "binary",
}


def arrow_type(kind: str, precision: int | None = None, scale: int | None = None) -> Any:
    """None for a type that is read as text."""
    arrow = import_module("pyarrow")
    if kind in ("numeric", "decimal"):
        digits = precision or 38
        return (arrow.decimal128 if digits <= 38 else arrow.decimal256)(digits, scale or 0)
    if kind in ("timestamp with time zone", "timestamp"):
        return arrow.timestamp("us", "UTC")
    alias = next((alias for form, alias in _PLAIN.items() if re.fullmatch(form, kind)), None)
    return alias and arrow.type_for_alias(alias)


def tables_of(cursor: Any, types: Sequence[Any]) -> Iterator[Any]:
    arrow = import_module("pyarrow")
    while rows := cursor.fetchmany(BATCH_ROWS):
        columns = map(arrow.array, zip(*rows, strict=True), types)
        yield arrow.table(list(columns), names=[str(number) for number in range(len(types))])
