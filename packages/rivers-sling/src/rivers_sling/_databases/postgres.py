"""Postgres."""

import hashlib
import os
import re
from collections.abc import Collection, Sequence
from typing import Any

from rivers_sling._databases.base import last_moment, with_range
from rivers_sling._databases.server import ServerDatabase, execute
from rivers_sling._databases.tested import LOSSY, Column
from rivers_sling._shared.partitions import Window
from rivers_sling._sling.objects import Table
from rivers_sling._sling.stream import SlingStream

_LOST_RACE = re.compile(
    r"could not serialize access|deadlock detected|pg_(namespace|type|class)_\w+_index"
    r'|pq: (schema|relation|type|column) ".*" already exists'
    r"|could not get column list.*\s+did not find any columns"  # created after our snapshot
)
_PASSED_ON = ("host", "port", "user", "password", "sslmode", "sslcert", "sslkey", "sslrootcert")


class Postgres(ServerDatabase):
    types = ("postgres",)
    has_zoned_windows = True

    def with_window(self, stream: SlingStream, window: Window, kind: str | None) -> SlingStream:
        # A column without a zone ignores the offset.
        return with_range(stream, f"{window.start}+00:00", f"{last_moment(window)}+00:00")

    def utc_variables(self, stream: SlingStream) -> dict[str, str]:
        return {"PGTZ": "UTC"}

    def has_lost_race(self, cause: str) -> bool:
        return _LOST_RACE.search(cause) is not None

    def rounding_guard(self, stream: SlingStream, temp_table: str) -> str:
        # Not in dollar quotes, which sling would split at each semicolon.
        block = f"""
            declare c record; lossy boolean;
                new regclass := to_regclass(format('%I.%I', '{{object_schema}}', '{temp_table}'));
                old regclass := to_regclass(
                    format('%I.%I', '{{object_schema}}', '{{object_table}}'));
            begin for c in
                select n.attname, format_type(o.atttypid, o.atttypmod) as kind
                from pg_attribute n join pg_attribute o on lower(o.attname) = lower(n.attname)
                where n.attrelid = new and o.attrelid = old and n.attnum > 0 and (
                    n.atttypid in ('numeric'::regtype, 'float4'::regtype, 'float8'::regtype) and (
                        o.atttypid in ('int2'::regtype, 'int4'::regtype, 'int8'::regtype)
                        or o.atttypid = 'numeric'::regtype and o.atttypmod >= 0)
                    or n.atttypid in ('timestamp'::regtype, 'timestamptz'::regtype)
                        and o.atttypid = 'date'::regtype)
            loop
                execute format('select exists (select from %s where %2$I <> %2$I::%3$s)',
                    new, c.attname, c.kind) into lossy;
                if lossy then raise '%', '{LOSSY[0]}' || c.attname || '{LOSSY[1]}'; end if;
            end loop; end
        """
        return f"do {self.literals([block])}"

    def connect(self) -> Any:
        import psycopg2

        given = {key: self.properties[key] for key in _PASSED_ON if self.properties.get(key)}
        if self.properties.get("url") and "PGSSLMODE" not in os.environ:
            given.setdefault("sslmode", "require")  # as sling's driver does
        connection = psycopg2.connect(
            dbname=self.properties.get("database"),
            application_name="rivers-sling",
            connect_timeout=15,
            tcp_user_timeout=15_000,
            **given,
        )
        connection.autocommit = True
        if role := self.properties.get("role"):
            execute(connection, f"set role {self.quoted(role)}")
        # Raises on products that only speak the protocol.
        execute(connection, "select 1 / (version() like 'PostgreSQL%')::int")
        return connection

    def execute_all(self, statements: Sequence[str]) -> None:
        super().execute_all(["; ".join(statements)] if statements else [])

    def count_ties(self, tables: Collection[Table]) -> int:
        # A foreign key has triggers on both of its tables.
        ((count,),) = self.query(
            "select count(*) from pg_class c join pg_namespace n on n.oid = relnamespace "
            f"where lower(nspname || '.' || relname) in ({self.literals(set(map(str, tables)))}) "
            "and (relhastriggers or relhasrules or relhassubclass or relispartition)"
        )
        return int(count)

    def relations(self, schema: str) -> Sequence[Any]:
        return self.query(
            "select relname, relkind in ('r', 'v') and not relispartition "
            "and has_table_privilege(c.oid, 'select') "
            "from pg_class c join pg_namespace n on n.oid = relnamespace "
            f"where nspname = {self.literals([schema])} and relkind in ('r', 'v', 'm', 'f', 'p')"
        )

    def readable(self, table: str, name: str, kind: str, precision: Any, scale: Any) -> Column:
        if kind == "numeric" and precision is None:  # each value has its own scale
            ((scale,),) = self.query(f"select max(scale({self.quoted(name)})) from {table}")
        return super().readable(table, name, kind, precision, scale)

    def streaming_cursor(self, connection: Any) -> Any:
        execute(connection, "set time zone 'UTC'; set idle_in_transaction_session_timeout = 0")
        connection.autocommit = False
        return connection.cursor("rows")

    def descriptor_of(self, connection: Any) -> int:
        return int(connection.fileno())

    def take_locks(self, connection: Any, names: Sequence[str]) -> bool:
        # A transaction's lock, unlike a session's, also works through a connection pooler.
        execute(connection, "begin isolation level read committed")
        execute(connection, "set local idle_in_transaction_session_timeout = 0")
        for name in names:
            digest = hashlib.sha256(f"rivers-sling {name}".encode()).digest()
            key = int.from_bytes(digest[:8], signed=True)
            if not execute(connection, f"select pg_try_advisory_xact_lock({key})")[0][0]:
                execute(connection, "rollback")
                return False
        return True

    def briefly(self, sql: str) -> None:
        self.query(f"set local lock_timeout = 200; {sql}")  # one message is one transaction

    def wait_for_writers(self, table: str) -> None:
        self.briefly(f"lock {table} in share mode")

    def is_timeout(self, error: Exception) -> bool:
        return getattr(error, "pgcode", None) == "55P03"
