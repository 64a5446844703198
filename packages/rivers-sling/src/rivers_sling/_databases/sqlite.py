"""SQLite."""

import re
import sqlite3
from collections.abc import Collection, Iterator, Sequence
from contextlib import closing
from datetime import timedelta
from importlib import import_module
from typing import Any

from rivers_sling._databases.arrow import tables_of
from rivers_sling._databases.base import Database, cursor_of, with_range
from rivers_sling._databases.embedded import EmbeddedDatabase
from rivers_sling._databases.tested import Column
from rivers_sling._shared.partitions import Window
from rivers_sling._sling.failures import refusal
from rivers_sling._sling.objects import Table
from rivers_sling._sling.stream import (
    WHERE_CONDITION,
    SlingStream,
    mode_of,
    setting,
    sql_of,
    with_settings,
)

_TYPES = {"int": "int64", "real|floa|doub|numeric|decimal": "float64", "blob": "binary"}


class SQLite(EmbeddedDatabase):
    types = ("sqlite",)
    time_types = (*Database.time_types, "text", "string")
    keeps_times_as_text = True

    def with_window(self, stream: SlingStream, window: Window, kind: str | None) -> SlingStream:
        """SQLite compares times as text, so the range is wide and a condition makes it exact."""
        key = cursor_of(stream).strip('"').replace('"', '""')
        exact = self.in_window(f'"{key}"', window)
        if sql := sql_of(stream):
            both = f"({WHERE_CONDITION} and {exact})"
            stream = with_settings(stream, sql=sql.replace(WHERE_CONDITION, both))
        else:
            where = setting(stream, "where")
            stream = with_settings(stream, where=f"({where}) and {exact}" if where else exact)
        first, last = window.start.date() - timedelta(1), window.end.date() + timedelta(2)
        return with_range(stream, first, last)

    def in_window(self, column: str, window: Window) -> str:
        return super().in_window(f"strftime('%Y-%m-%d %H:%M:%f', {column})", window)

    def readable_columns(self, table: str) -> dict[str, Column]:
        arrow, columns = import_module("pyarrow"), {}
        for name, kind in self.columns([table])[table].items():
            column = self.quoted(name)
            if kind.startswith("bool"):
                columns[name] = Column(f"lower({column}) in ('1', 'true')", arrow.bool_())
            elif alias := next((a for form, a in _TYPES.items() if re.search(form, kind)), None):
                columns[name] = Column(column, arrow.type_for_alias(alias))
            else:
                columns[name] = Column(f"cast({column} as text)", arrow.string())
        return columns

    def batches(self, query: str, types: Sequence[Any]) -> Iterator[Any]:
        with closing(sqlite3.connect(str(self.path), timeout=30)) as connection:
            # Its booleans are numbers.
            yield from tables_of(
                connection.execute(query), [None if t == "bool" else t for t in types]
            )

    def check_target(self, stream: SlingStream, *, is_partial: bool) -> None:
        appends = mode_of(stream) == "incremental" and not setting(stream, "primary_key")
        if appends and cursor_of(stream).lower() == "_sling_loaded_at":
            raise refusal(
                stream.name,
                "would load its files again in each run, since sling cannot read _sling_loaded_at "
                "back from SQLite. Add a primary_key, or use mode full-refresh",
            )

    def query(self, sql: str) -> Sequence[Any]:
        if not self.path:
            return super().query(sql)
        with closing(sqlite3.connect(self.path, timeout=30, isolation_level=None)) as connection:
            return connection.execute(sql).fetchall()

    def _catalog_rows(self, tables: Collection[Table], field: str) -> Sequence[Any]:
        return self.query(
            "select 'main' as s, t.name as t, c.name as c, lower(c.type) as k "
            "from sqlite_master t, pragma_table_info(t.name) c "
            f"where lower(t.name) in ({self.literals({table.name for table in tables})})"
        )
