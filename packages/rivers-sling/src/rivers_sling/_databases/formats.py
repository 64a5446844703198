"""Reads what decides the columns of local files, which spares a sample through sling."""

import csv
import gzip
import re
from collections import defaultdict
from collections.abc import Iterator, Sequence
from contextlib import suppress
from itertools import accumulate, groupby, islice
from pathlib import Path
from typing import IO, Any

from pydantic_core import from_json

from rivers_sling._databases.base import Declared
from rivers_sling._databases.duckdb import ask_duckdb
from rivers_sling._sling.client import Client
from rivers_sling._sling.guesses import DOUBT, GUESSED_ROWS, TIME_OR_TEXT, kind_of
from rivers_sling._sling.shapes import Shape, shape_of
from rivers_sling._sling.stream import SlingStream, keeps_columns, option, setting

_FIRST_BYTES = 500_000  # of several files, where not all rows count
_PLAIN_HEADING = re.compile(r"[a-z_]([\w -]{0,60}\w)?", re.I | re.ASCII)


def declared_by(
    paths: Sequence[Path], stream: SlingStream, client: Client, *, is_whole: bool
) -> Declared:
    """Nothing, unless all files agree beyond doubt."""
    with suppress(Exception):  # sling may still read them, or will say why not
        (ending,) = {Path(path.name.removesuffix(".gz")).suffix for path in paths}
        own_options = {".csv": ["delimiter"], ".jsonl": ["flatten"], ".parquet": []}[ending]
        if setting(stream, "where") or not keeps_columns(stream, own_options):
            return Declared()
        if not is_whole:
            starts = accumulate((path.stat().st_size for path in paths), initial=0)
            paths = [path for path, at in zip(paths, starts, strict=False) if at < _FIRST_BYTES]
        if ending == ".parquet":
            return Declared(_parquet_schema(paths, client))
        if ending == ".jsonl":
            is_flattened = option(stream, "source_options", "flatten") not in (None, False)
            shapes = (_json_fields(path, is_whole) for path in paths)
            return Declared(_common(shapes) if is_flattened else "one column")
        delimiter = str(option(stream, "source_options", "delimiter") or ",")
        if columns := _common(_csv_columns(path, delimiter) for path in paths):
            return Declared(None if TIME_OR_TEXT in columns.values() else columns, columns)
    return Declared()


def _common(shapes: Iterator[Shape]) -> Shape:
    """It stops at the first that differs."""
    first, *others = (shape for shape, _ in islice(groupby(shapes), 2))
    return {} if others or DOUBT in first.values() else first


def _csv_columns(path: Path, delimiter: str) -> Shape:
    with _open(path) as file:
        rows = filter(None, csv.reader(file, delimiter=delimiter, strict=True))
        header, *records = islice(rows, 1 + GUESSED_ROWS)
    kinds = {
        re.sub("[ -]", "_", name).lower(): kind_of(values)
        for name, values in zip(header, zip(*records, strict=True), strict=True)
        if _PLAIN_HEADING.fullmatch(name)
    }
    return {name: kinds[name] for name in shape_of(kinds)} if len(kinds) == len(header) else {}


def _json_fields(path: Path, is_whole: bool) -> Shape:
    """Any record may bring a new field, whose type no later value changes."""
    values: dict[str, list[Any]] = defaultdict(list)
    with _open(path) as file:
        records = map(from_json, filter(str.strip, file))
        for record in islice(records, GUESSED_ROWS):
            for name, value in _flat(record):
                values[name].append(value)
        early = set(values)
        for _, alike in groupby(records, _keys) if is_whole else ():
            values |= {name: [value] for name, value in _flat(next(alike)) if name not in values}
    return {n if n in early else f"{n}, late": _json_kind(values[n]) for n in sorted(values)}


def _keys(record: dict[str, Any]) -> tuple[object, ...]:
    return tuple([(k, _keys(v)) if type(v) is dict else k for k, v in record.items()])


def _flat(record: dict[str, Any], prefix: str = "") -> Iterator[tuple[str, Any]]:
    for name, value in record.items():
        if value and isinstance(value, dict):
            yield from _flat(value, f"{prefix}{name}__")
        else:
            yield prefix + name, value


def _json_kind(values: Sequence[Any]) -> str:
    given = [value for value in values if value is not None]
    types = {"number" if type(v) in (int, float) else type(v).__name__ for v in given}
    kind = kind_of(list(map(str, given)))
    return DOUBT if len(types) > 1 or kind in (DOUBT, TIME_OR_TEXT) else f"{types} {kind}"


def _parquet_schema(paths: Sequence[Path], client: Client) -> object:
    is_plain = all(re.fullmatch(r"[\w./ -]+", str(path)) for path in paths)  # no quote or pattern
    if not (is_plain and client.duckdb_program()):
        return None
    ((schema,),) = ask_duckdb(
        client,
        ":memory:",
        "select distinct list((name, type, repetition_type, num_children, converted_type, scale, "
        "precision, logical_type))::text "
        f"from parquet_schema({list(map(str, paths))}) group by file_name",
    )
    return schema


def _open(path: Path) -> IO[str]:
    # As in sling, a lone carriage return ends no line.
    opener = gzip.open if path.suffix == ".gz" else open
    return opener(path, "rt", encoding="utf-8-sig", newline="\n")
