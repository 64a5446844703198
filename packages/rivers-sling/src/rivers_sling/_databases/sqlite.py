"""SQLite."""

import sqlite3
from collections.abc import Collection, Sequence
from contextlib import closing
from datetime import timedelta
from typing import Any

from rivers_sling._databases.base import Database, cursor_of, with_range
from rivers_sling._databases.embedded import EmbeddedDatabase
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


class SQLite(EmbeddedDatabase):
    types = ("sqlite",)
    time_types = (*Database.time_types, "text", "string")

    def with_window(self, stream: SlingStream, window: Window, kind: str | None) -> SlingStream:
        """SQLite compares times as text, so the range is wide and a condition makes it exact."""
        key = cursor_of(stream).strip('"').replace('"', '""')
        moment = f"""strftime('%Y-%m-%d %H:%M:%f', "{key}")"""
        exact = f"{moment} >= '{window.start}' and {moment} < '{window.end}'"
        if sql := sql_of(stream):
            both = f"({WHERE_CONDITION} and {exact})"
            stream = with_settings(stream, sql=sql.replace(WHERE_CONDITION, both))
        else:
            where = setting(stream, "where")
            stream = with_settings(stream, where=f"({where}) and {exact}" if where else exact)
        first, last = window.start.date() - timedelta(1), window.end.date() + timedelta(2)
        return with_range(stream, first, last)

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

    def _catalog_rows(self, tables: Collection[Table]) -> Sequence[Any]:
        return self.query(
            "select 'main' as s, t.name as t, c.name as c, lower(c.type) as k "
            "from sqlite_master t, pragma_table_info(t.name) c "
            f"where lower(t.name) in ({self.literals({table.name for table in tables})})"
        )
