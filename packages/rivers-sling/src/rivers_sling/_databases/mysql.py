"""MySQL and MariaDB."""

import hashlib
import json
import re
import ssl
from collections.abc import Collection, Sequence
from typing import Any
from urllib.parse import quote

from rivers_sling._databases.base import Declared
from rivers_sling._databases.server import ServerDatabase, execute
from rivers_sling._databases.tested import LOSSY, Spellings
from rivers_sling._sling.failures import refusal
from rivers_sling._sling.objects import Table
from rivers_sling._sling.stream import SlingStream, option

_IN_UTC = "time_zone=%27%2B00%3A00%27"


class MySQL(ServerDatabase):
    types = ("mysql", "mariadb")
    text_type = "longtext character set utf8mb4 collate utf8mb4_bin"
    cast_to_text = "char"
    exact_type = "column_type"

    def declared_table(self, stream: SlingStream, spellings: Spellings) -> Declared:
        if re.search("unsigned|blob|binary", str(spellings)):  # sling gives these other types
            return Declared(spellings)
        return super().declared_table(stream, spellings)

    def utc_variables(self, stream: SlingStream) -> dict[str, str]:
        if "time_zone=" in str(self.properties.get("url")):
            return {}
        if not self._takes_parameters:
            raise refusal(
                stream.name,
                "needs its source's session in UTC, which we cannot arrange for this connection. "
                f"Give it as a SlingConnection, or add {_IN_UTC} to its URL",
            )
        # The source may be the target too.
        return self._with_parameters([_IN_UTC, *self._guard_parameters(stream)])

    def guard_variables(self, stream: SlingStream) -> dict[str, str]:
        parameters = self._guard_parameters(stream)
        return self._with_parameters(parameters) if parameters else {}

    def has_lost_race(self, cause: str) -> bool:
        return re.search("Deadlock found|database exists", cause) is not None

    def rounding_guard(self, stream: SlingStream, temp_table: str) -> str:
        if option(stream, "target_options", "pre_sql") and not self._takes_parameters:
            return ""
        table = self.table_of(stream)
        narrow = self.query(
            "select column_name, data_type, numeric_scale from information_schema.columns "
            f"where lower(table_schema) = {self.literals([table.schema])} "
            f"and lower(table_name) = {self.literals([table.name])} "
            "and (data_type like '%int' and data_type not like '%point' "
            "or data_type in ('decimal', 'date'))"
        )
        cases, blanks = [], []
        for name, kind, scale in narrow:
            column = self.quoted(name)
            kept = f"date({column})" if kind == "date" else f"round({column}, {scale})"
            cases.append(f"when {column} <> {kept} then {self.literals([name])}")
            blanks.append(f"null as {column}")
        # A column that the temp table lacks is taken from the outer query. And a setting that is
        # refused is the one error whose text a single statement can choose.
        guard = f"""
            set sql_mode = coalesce(concat('{LOSSY[0]}', (
                select (select min(case {" ".join(cases)} end) from
                    `{{object_schema}}`.{temp_table})
                from (select {", ".join(blanks)}) blanks), '{LOSSY[1]}'), @@sql_mode)
        """
        return guard if narrow else ""

    def connect(self) -> Any:
        import pymysql

        given = self.properties
        modes: dict[str, dict[str, Any]] = {
            "false": {"ssl_disabled": True},
            "preferred": {},
            "skip-verify": {"ssl": {"check_hostname": False}},
            "true": {"ssl": ssl.create_default_context()} if given.get("tls") else {},
        }
        connection = pymysql.connect(
            host=given["host"],
            port=int(given.get("port") or 3306),
            user=given.get("user"),
            password=str(given.get("password") or "").encode(),
            database=given.get("database"),
            autocommit=True,
            connect_timeout=15,
            **modes[str(given.get("tls") or "false").lower()],
        )
        execute(connection, "select is_free_lock('rivers')")  # raises on a mere look-alike
        return connection

    def count_ties(self, tables: Collection[Table]) -> int:
        grants = [grant for (grant,) in self.query("show grants")]
        for schema in {table.schema for table in tables}:
            # Without this right, its triggers are hidden.
            right = rf"(ALL PRIVILEGES|\bTRIGGER\b).* ON (\*|`{re.escape(schema)}`)\.\* "
            if not any(re.search(right, grant.replace("\\", ""), re.I) for grant in grants):
                return 1
        names = self.literals(set(map(str, tables)))
        ((count,),) = self.query(
            "select (select count(*) from information_schema.referential_constraints "
            f"where lower(concat(constraint_schema, '.', table_name)) in ({names}) "
            f"or lower(concat(unique_constraint_schema, '.', referenced_table_name)) in ({names})) "
            "+ (select count(*) from information_schema.triggers "
            f"where lower(concat(event_object_schema, '.', event_object_table)) in ({names}))"
        )
        return int(count)

    def relations(self, schema: str) -> Sequence[Any]:
        name = self.literals([schema])
        return self.query(
            "select table_name, table_type in ('BASE TABLE', 'VIEW') "
            f"and cast(table_schema as binary) = {name} "
            f"from information_schema.tables where table_schema = {name}"
        )

    def streaming_cursor(self, connection: Any) -> Any:
        from pymysql.cursors import SSCursor

        execute(connection, "set time_zone = '+00:00', net_write_timeout = 86400")
        return connection.cursor(SSCursor)

    def descriptor_of(self, connection: Any) -> int:
        return int(connection._sock.fileno())

    def take_locks(self, connection: Any, names: Sequence[str]) -> bool:
        keys = [hashlib.sha256(f"rivers-sling {name}".encode()).hexdigest() for name in names]
        for number, key in enumerate(keys):
            if not execute(connection, f"select get_lock('{key}', 0)")[0][0]:
                for taken in keys[:number]:
                    execute(connection, f"select release_lock('{taken}')")
                return False
        return True

    def briefly(self, sql: str) -> None:
        self.query("set session lock_wait_timeout = 1")
        try:
            self.query(sql)
        finally:
            self.query("set session lock_wait_timeout = default")

    def wait_for_writers(self, table: str) -> None:
        self.briefly(f"lock tables {table} read")
        self.query("unlock tables")

    def is_timeout(self, error: Exception) -> bool:
        return 1205 in error.args

    def quoted(self, *parts: str) -> str:
        return ".".join("`" + part.replace("`", "``") + "`" for part in parts)

    def literals(self, texts: Collection[str]) -> str:
        return super().literals([text.replace("\\", "\\\\") for text in texts])

    @property
    def _takes_parameters(self) -> bool:
        return "://" not in self.name and bool(self.properties.get("host"))

    def _guard_parameters(self, stream: SlingStream) -> list[str]:
        """The guard follows the stream's own `pre_sql`, which sling sends as one statement."""
        has_own = option(stream, "target_options", "pre_sql")
        return ["multiStatements=true"] if has_own and self._takes_parameters else []

    def _with_parameters(self, parameters: Sequence[str]) -> dict[str, str]:
        """They reach sling's driver only in a URL."""
        given = self.properties
        user, password = (quote(str(given.get(key) or ""), safe="") for key in ("user", "password"))
        server = f"{given['host']}:{given.get('port') or 3306}"
        url = given.get("url") or (
            f"{given['type']}://{user}:{password}@{server}/{given.get('database') or ''}"
        )
        url += ("&" if "?" in url else "?") + "&".join(parameters)
        connection = self.client.definition(self.name) | {"type": given["type"], "url": url}
        return {self.name.upper(): json.dumps(connection, ensure_ascii=False, default=str)}
