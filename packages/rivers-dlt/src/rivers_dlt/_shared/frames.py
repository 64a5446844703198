"""Hands a table's rows to a downstream asset, in the type that it asks for."""

import tempfile
from collections.abc import Callable, Collection, Iterator, Sequence
from dataclasses import dataclass
from importlib import import_module
from typing import Any

import rivers as rs

BATCH_ROWS = 20_000


@dataclass(frozen=True, kw_only=True)
class Rows:
    schema: Any  # pyarrow's
    # Arrow tables with these columns, and no more rows than the limit.
    read: Callable[[Sequence[str], int | None], Iterator[Any]]
    blocks_writers: bool = False  # for as long as it is read


def kind_of(context: rs.InputContext) -> str:
    hint = context.type_hint
    if hint in (None, Any):
        return "pyarrow.Table"
    kind = f"{hint.__module__.partition('.')[0]}.{getattr(hint, '__name__', '')}"
    if kind not in _KINDS:
        raise TypeError(
            f"{context.downstream_asset!r} takes {context.asset_name!r} as {hint}. Annotate it "
            f"as {' or '.join(_KINDS)}."
        )
    return kind


def deliver(kind: str, rows: Rows) -> Any:
    return _KINDS[kind](rows)


def chosen_columns(asked: str | None, table: str, columns: Collection[str]) -> list[str]:
    """From a list with commas. None asks for all."""
    if asked is None:
        return list(columns)
    names = list(dict.fromkeys(name.strip() for name in asked.split(",")))
    if missing := [name for name in names if name not in columns]:
        raise ValueError(
            f"Table {table} has no column {missing[0]!r}. Choose from {', '.join(columns)}."
        )
    return names


def _batches(rows: Rows, names: Sequence[str], limit: int | None = None) -> Iterator[Any]:
    schema = import_module("pyarrow").schema([rows.schema.field(name) for name in names])
    for table in rows.read(names, limit) if names else ():
        yield from table.cast(schema).to_batches()


def _stream(rows: Rows, names: Sequence[str], limit: int | None = None) -> Iterator[Any]:
    if not rows.blocks_writers:
        yield from _batches(rows, names, limit)
        return
    # Through a file, so that a slow or idle reader holds no lock.
    arrow = import_module("pyarrow")
    schema = arrow.schema([rows.schema.field(name) for name in names])
    with tempfile.TemporaryFile() as file:
        with arrow.ipc.new_stream(file, schema) as writer:
            for batch in _batches(rows, names, limit):
                writer.write_batch(batch)
        file.seek(0)
        yield from arrow.ipc.open_stream(file)


def _table(rows: Rows) -> Any:
    batches = list(_batches(rows, rows.schema.names))
    return import_module("pyarrow").Table.from_batches(batches, rows.schema)


def _reader(rows: Rows) -> Any:
    reader = import_module("pyarrow").RecordBatchReader
    return reader.from_batches(rows.schema, _stream(rows, rows.schema.names))


def _lazy(rows: Rows) -> Any:
    polars = import_module("polars")

    def scan(names: list[str] | None, predicate: Any, limit: int | None, _: Any) -> Iterator[Any]:
        for batch in _stream(rows, names or rows.schema.names, limit):
            frame = polars.from_arrow(batch)
            yield frame if predicate is None else frame.filter(predicate)

    schema = polars.from_arrow(rows.schema.empty_table()).schema
    return import_module("polars.io.plugins").register_io_source(scan, schema=schema)


_KINDS: dict[str, Callable[[Rows], Any]] = {
    "pyarrow.Table": _table,
    "pyarrow.RecordBatchReader": _reader,
    "pandas.DataFrame": lambda rows: _table(rows).to_pandas(),
    "polars.DataFrame": lambda rows: import_module("polars").from_arrow(_table(rows)),
    "polars.LazyFrame": _lazy,
}
