"""What the databases that our tests run have in common."""

import hashlib
import re
import secrets
from collections.abc import Collection, Iterator, Sequence
from typing import Any, NamedTuple

from rivers_sling._databases.base import Database, Declared, last_moment, own_temp_table, with_range
from rivers_sling._shared.partitions import Window
from rivers_sling._sling.objects import Table, parts_of, unquoted
from rivers_sling._sling.shapes import Shape, shape_of
from rivers_sling._sling.stream import (
    SlingStream,
    mode_of,
    option,
    rowless_sql,
    setting,
    sql_file,
    sql_of,
    with_options,
)
from rivers_sling.errors import SlingError

# A guard raises this, with the column's name between the two words.
LOSSY = ("rivers_lossy ", " rivers_end")
TEMP_PREFIX = "rivers_tmp_"

Spellings = dict[str, dict[str, str]]  # the columns of tables whose names differ only in case


class Column(NamedTuple):
    sql: str  # that selects it
    arrow: Any  # its type there


class TestedDatabase(Database):
    has_exact_windows = True
    names_temp_tables = True
    text_type = "text"
    exact_type = "data_type"  # the catalog's field that tells all which sling goes by

    def with_window(self, stream: SlingStream, window: Window, kind: str | None) -> SlingStream:
        return with_range(stream, window.start, last_moment(window))

    def declared(self, streams: Sequence[SlingStream], *, is_whole: bool) -> list[Declared]:
        tables = [None if sql_of(s) else Table.parse(s.name, self.default_schema) for s in streams]
        found = self.catalog(set(filter(None, tables)), self.exact_type)
        return [
            self.declared_table(stream, found.get(table, {}))
            if table
            else Declared(self.result_types(rowless_sql(stream)))
            for stream, table in zip(streams, tables, strict=True)
        ]

    def declared_table(self, stream: SlingStream, spellings: Spellings) -> Declared:
        return Declared(spellings)

    def result_types(self, sql: str) -> object:
        """The names and types of a query's columns, or None."""
        return None

    def prepared(self, stream: SlingStream) -> SlingStream:
        if own_temp_table(stream):
            return stream
        target, name = str(setting(stream, "object") or ""), ""
        if self.names_temp_tables:
            # sling's own name is shared between runs, and may be a table of the user's.
            name = f"{temp_prefix(self.table_of(stream))}{secrets.token_hex(4)}"
            # Without a schema it would go to the connection's, not the object's.
            beside = ".".join([*parts_of(target)[:-1], name])
            stream = with_options(stream, "target_options", table_tmp=beside)
        keeps_table = mode_of(stream) != "full-refresh"
        adjusts = option(stream, "target_options", "adjust_column_type")
        if keeps_table and not adjusts and not re.search(r"['\\]", target):
            return _with_guard(stream, self.rounding_guard(stream, name))
        return stream

    def rounding_guard(self, stream: SlingStream, temp_table: str) -> str:
        """SQL that raises `LOSSY` if the target would round a number or cut a time to its date.

        sling runs it once the temp table is full, and fills in the object's schema and table.
        """
        return ""

    def explain(self, cause: str) -> str:
        # The error also quotes the guard, where the name is not yet filled in.
        if found := re.search(f"{LOSSY[0]}([^'\n]+?){LOSSY[1]}", cause):
            return (
                f"the target's column {found[1]} cannot hold the source's values, and would round "
                "them. Widen that column, run a full refresh, or give it a type under `columns`"
            )
        return cause

    def drop_temp_table(self, name: str) -> None:
        if Table.parse(name).name.startswith(TEMP_PREFIX):
            self.query(f"drop table if exists {name}")

    def columns(self, objects: Collection[str]) -> dict[str, dict[str, str]]:
        tables = {name: Table.parse(name, self.default_schema) for name in objects}
        found = self.catalog(set(tables.values()))
        return {
            name: found[table][_closest(found[table], name)] if table in found else {}
            for name, table in tables.items()
        }

    def catalog(
        self, tables: Collection[Table], field: str = "data_type"
    ) -> dict[Table, Spellings]:
        """The columns of each table that exists, by its exact, quoted name."""
        found: dict[Table, Spellings] = {}
        for schema, name, column, kind in self._catalog_rows(tables, field) if tables else ():
            if (table := Table(schema.lower(), name.lower())) in tables:
                found.setdefault(table, {}).setdefault(self.quoted(schema, name), {})[column] = kind
        return found

    def count(self, objects: Collection[str]) -> int:
        counts = ", ".join(f"(select count(*) from {o}) as n{n}" for n, o in enumerate(objects))
        return sum(map(int, self.query(f"select {counts}")[0]))

    def count_if_there(self, name: str) -> int:
        return self.count([quoted]) if (quoted := self.spelling_of(name)) else 0

    def spelling_of(self, name: str) -> str | None:
        """The table's quoted name, if it exists."""
        table = Table.parse(name, self.default_schema)
        spellings = self.catalog({table}).get(table)
        return _closest(spellings, name) if spellings else None

    def create_table(self, name: str, columns: Sequence[str]) -> None:
        """With columns of text."""
        listed = ", ".join(f"{column} {self.text_type}" for column in columns)
        statement = f"create table if not exists {name} ({listed})"
        try:
            self.query(statement)
        except SlingError:  # another run was creating it too
            self.query(statement)

    # For downstream assets

    def readable_columns(self, table: str) -> dict[str, Column]:
        raise NotImplementedError

    def batches(self, query: str, types: Sequence[Any]) -> Iterator[Any]:
        """The query's rows as Arrow tables, from a session in UTC."""
        raise NotImplementedError

    def in_window(self, column: str, window: Window) -> str:
        return f"({column} >= '{window.start}' and {column} < '{window.end}')"

    def quoted(self, *parts: str) -> str:
        return ".".join('"' + part.replace('"', '""') + '"' for part in parts)

    def literals(self, texts: Collection[str]) -> str:
        return ", ".join("'" + text.replace("'", "''") + "'" for text in texts)

    def _catalog_rows(self, tables: Collection[Table], field: str) -> Sequence[Any]:
        return self.query(
            f"select table_schema, table_name, column_name, {field} "
            "from information_schema.columns "
            f"where lower(table_schema) in ({self.literals({table.schema for table in tables})}) "
            f"and lower(table_name) in ({self.literals({table.name for table in tables})}) "
            "order by ordinal_position"
        )


def only_shape(spellings: Spellings) -> Shape:
    """Of tables that differ only in case, we cannot tell which is meant."""
    return shape_of(next(iter(spellings.values()))) if len(spellings) == 1 else {}


def _closest(spellings: Collection[str], name: str) -> str:
    return next((one for one in spellings if unquoted(one) == unquoted(name)), min(spellings))


def temp_prefix(table: Table) -> str:
    return f"{TEMP_PREFIX}{hashlib.sha256(str(table).encode()).hexdigest()[:12]}_"


def _with_guard(stream: SlingStream, guard: str) -> SlingStream:
    own = str(option(stream, "target_options", "pre_sql") or "")
    if path := sql_file(own):
        if not path.is_file():
            return stream
        own = path.read_text("utf-8-sig", "replace")
    # Last, since the user's own SQL may widen the column.
    statements = filter(None, [own.strip().removesuffix(";"), re.sub(r"\n\s*", " ", guard)])
    return (
        with_options(stream, "target_options", pre_sql="\n;\n".join(statements))
        if guard
        else stream
    )
