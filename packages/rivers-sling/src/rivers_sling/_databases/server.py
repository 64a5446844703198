"""What Postgres and MySQL have in common: we connect beside sling, and lock in the target."""

import re
from collections.abc import Collection, Iterator, Mapping, Sequence
from contextlib import ExitStack, closing, suppress
from dataclasses import dataclass
from fnmatch import fnmatchcase
from functools import cached_property, partial
from importlib import import_module
from typing import Any

from rivers_sling._databases.arrow import arrow_type, tables_of
from rivers_sling._databases.base import Declared, own_temp_table
from rivers_sling._databases.locks import Lock
from rivers_sling._databases.tested import (
    TEMP_PREFIX,
    Column,
    Spellings,
    TestedDatabase,
    only_shape,
    temp_prefix,
)
from rivers_sling._sling.client import Client
from rivers_sling._sling.objects import Table, object_of, parts_of
from rivers_sling._sling.stream import SlingStream, keeps_columns
from rivers_sling.errors import RefusedError, SlingError

_PLAIN_NAME = re.compile(r"[a-z_][a-z\d_]*")  # which sling spells as it stands
_ONLY_SLING = ("ssh_tunnel", "use_iam_auth", "gcp_instance", "cloudsql_instance")


@dataclass(frozen=True)
class _Session:
    connection: Any
    descriptor: int

    def fileno(self) -> int:
        return self.descriptor

    def is_alive(self) -> bool:
        with suppress(Exception):
            return bool(execute(self.connection, "select 1"))
        return False


class ServerDatabase(TestedDatabase):
    ignores_case = False
    cast_to_text = "text"

    def __init__(self, client: Client, name: str, properties: Mapping[str, Any]) -> None:
        super().__init__(client, name, properties)
        self._connections = ExitStack()
        self._waiting: Any = None  # the connection of a lock that was taken

    def connect(self) -> Any:
        """A driver's connection in autocommit."""
        raise NotImplementedError

    def descriptor_of(self, connection: Any) -> int:
        raise NotImplementedError

    def take_locks(self, connection: Any, names: Sequence[str]) -> bool:
        """Take all or none, until the connection closes."""
        raise NotImplementedError

    def briefly(self, sql: str) -> None:
        """Run a statement that gives up soon if it must wait for a table."""
        raise NotImplementedError

    def wait_for_writers(self, table: str) -> None:
        raise NotImplementedError

    def is_timeout(self, error: Exception) -> bool:
        raise NotImplementedError

    def count_ties(self, tables: Collection[Table]) -> int:
        """The foreign keys from or to these tables, and their triggers."""
        raise NotImplementedError

    def relations(self, schema: str) -> Sequence[Any]:
        """The name of all that has rows, and whether it is a plain table or view."""
        raise NotImplementedError

    def streaming_cursor(self, connection: Any) -> Any:
        """One that does not fetch all rows at once, in a session in UTC."""
        raise NotImplementedError

    def close(self) -> None:
        self._connections.close()
        vars(self).pop("driver", None)

    def may_tie(self, tables: Collection[Table]) -> bool:
        with suppress(SlingError):
            return not self.driver or self.count_ties(tables) > 0
        return True

    def matches_of(self, pattern: str) -> list[str] | None:
        if not (re.fullmatch(r"[a-z_][a-z\d_]*\.[a-z\d_*?]+", pattern) and self.driver):
            return None
        schema, _, glob = pattern.partition(".")
        found = [row for row in self.relations(schema) if fnmatchcase(row[0].lower(), glob)]
        if all(is_plain and re.fullmatch(r"[a-z\d_]+", name) for name, is_plain in found):
            return [self.quoted(schema, name) for name, _ in found]
        return None

    def declared_table(self, stream: SlingStream, spellings: Spellings) -> Declared:
        shape = only_shape(spellings)
        is_plain = all(kind and _PLAIN_NAME.fullmatch(name) for name, kind in shape.items())
        return Declared(spellings, shape if is_plain and keeps_columns(stream) else None)

    def result_types(self, sql: str) -> object:
        with suppress(Exception), closing(self.driver.cursor()) as cursor:
            cursor.execute(sql)
            return [tuple(column) for column in cursor.description]
        return None

    def readable_columns(self, table: str) -> dict[str, Column]:
        if not self.driver:
            raise RefusedError(f"Only sling can reach {table}. Use AssetDef.dep, and query it.")
        schema, name = (self.literals([part[1:-1]]) for part in parts_of(table))
        rows = self.query(
            "select column_name, data_type, numeric_precision, numeric_scale "
            f"from information_schema.columns where table_schema = {schema} "
            f"and table_name = {name} order by ordinal_position"
        )
        return {row[0]: self.readable(table, *row) for row in rows}

    def readable(self, table: str, name: str, kind: str, precision: Any, scale: Any) -> Column:
        if found := arrow_type(kind, precision, scale):
            return Column(self.quoted(name), found)
        text = import_module("pyarrow").string()
        return Column(f"cast({self.quoted(name)} as {self.cast_to_text})", text)

    def batches(self, query: str, types: Sequence[Any]) -> Iterator[Any]:
        try:
            with closing(self.connect()) as connection:
                cursor = self.streaming_cursor(connection)
                cursor.execute(query)
                yield from tables_of(cursor, types)
        except Exception as error:
            raise self._error(error) from None

    @cached_property
    def driver(self) -> Any:
        """Our connection for catalog queries. None where only sling can reach the database."""
        if not self.properties.get("host") or any(map(self.properties.get, _ONLY_SLING)):
            return None
        with suppress(Exception):
            return self._open()
        self.client.test(self.name)  # raises if the database is simply down
        with suppress(Exception):
            return self._open()
        return None

    def query(self, sql: str) -> Sequence[Any]:
        if not self.driver:
            return super().query(sql)
        try:
            return execute(self.driver, sql)
        except Exception as error:
            if _Session(self.driver, -1).is_alive():
                raise self._error(error) from error
        del self.driver  # it sat idle for too long, or was cut
        return self.query(sql)

    def create_schemas(self, streams: Sequence[SlingStream]) -> None:
        named = {".".join(parts_of(object_of(stream))[:-1]) for stream in streams}
        with suppress(SlingError):  # sling will try too, and say why it cannot
            listed = self.query("select schema_name from information_schema.schemata")
            for name in filter(_PLAIN_NAME.fullmatch, named - {name for (name,) in listed}):
                self.query(f"create schema {self.quoted(name)}")

    def is_free_once_loaded(self, stream: SlingStream) -> bool:
        return not own_temp_table(stream)

    def lock_warning(self) -> str | None:
        if self.driver:
            return None
        return "Only sling can reach the target, so its tables are locked on this machine alone."

    def try_lock(self, streams: Sequence[SlingStream], holder: ExitStack) -> Lock | None:
        with ExitStack() as taken:
            lock = super().try_lock(streams, taken)
            if lock and self.driver:
                session = self._try_server_lock(sorted(self.lock_names(streams)), taken)
                if not session or not self._fence(streams):
                    return None
                lock = Lock(lock.files, session)
            holder.push(taken.pop_all())
        return lock

    def _try_server_lock(self, names: Sequence[str], holder: ExitStack) -> _Session | None:
        was_waiting, connection, self._waiting = bool(self._waiting), self._waiting, None
        try:
            connection = connection or self._open()
            if not self.take_locks(connection, names):
                self._waiting = connection
                return None
        except Exception as error:
            if was_waiting:
                return None
            raise self._error(error) from None
        holder.callback(_close, connection)
        return _Session(connection, self.descriptor_of(connection))

    def _fence(self, streams: Sequence[SlingStream]) -> bool:
        """Outlast a load whose lock is gone while the server still works for it.

        Dropping its temp table waits for its COMMIT, and fails it if it has not got so far.
        """
        tables = {self.table_of(stream): stream for stream in streams}
        prefixes = tuple(map(temp_prefix, tables))
        leftovers = self.query(
            "select table_schema, table_name from information_schema.tables "
            f"where table_name like '{TEMP_PREFIX}%' "
            f"and lower(table_schema) in ({self.literals({table.schema for table in tables})})"
        )
        steps = [
            partial(self.briefly, f"drop table if exists {self.quoted(schema, name)}")
            for schema, name in leftovers
            if name.startswith(prefixes)
        ]
        is_direct = self.client.variables.get("SLING_DIRECT_INSERT")
        steps += [
            partial(self.wait_for_writers, self.quoted(table.schema, table.name))
            for table, stream in tables.items()
            if is_direct or own_temp_table(stream)
        ]
        for step in steps:
            try:
                step()
            except SlingError as error:  # else the table is missing, or another role's
                if isinstance(error.__cause__, Exception) and self.is_timeout(error.__cause__):
                    return False
        return True

    def _open(self) -> Any:
        connection = self.connect()
        self._connections.callback(_close, connection)
        return connection

    def _error(self, error: Exception) -> SlingError:
        text = self.client.mask(f"{type(error).__name__}: {error}".strip())
        error.args = (*[code for code in error.args if isinstance(code, int)], text)
        return SlingError(self.client.mask(f"Connection {self.name} failed. ") + text)


def execute(connection: Any, sql: str) -> Sequence[Any]:
    with closing(connection.cursor()) as cursor:
        cursor.execute(sql)
        return list(cursor.fetchall()) if cursor.description else []


def _close(connection: Any) -> None:
    with suppress(Exception):  # it may be closed or lost already
        connection.close()
