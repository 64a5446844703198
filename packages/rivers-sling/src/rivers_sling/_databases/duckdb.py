"""DuckDB, which sling drives through its command-line program."""

import json
import os
import subprocess
from collections.abc import Iterator, Sequence
from importlib import import_module
from typing import Any

from rivers_sling._databases.base import Database
from rivers_sling._databases.embedded import EmbeddedDatabase
from rivers_sling._databases.tested import LOSSY, Column
from rivers_sling._sling.client import ONE_THREAD, Client
from rivers_sling._sling.stream import SlingStream
from rivers_sling.errors import SlingError


class DuckDB(EmbeddedDatabase):
    types = ("duckdb",)
    takes_one_process = True
    names_temp_tables = False  # sling's is private to its session, and a name with a schema fails

    def process_variables(self, stream: SlingStream) -> dict[str, str]:
        return ONE_THREAD

    def utc_variables(self, stream: SlingStream) -> dict[str, str]:
        return {"TZ": "UTC"}

    def query(self, sql: str) -> Sequence[Any]:
        """Through sling's own DuckDB program. By way of sling, each query takes a second."""
        if not (self.path and self.client.duckdb_program()):
            return super().query(sql)
        return ask_duckdb(self.client, str(self.path), sql) if self.path.exists() else []

    def execute_all(self, statements: Sequence[str]) -> None:
        super().execute_all([";\n".join(statements)] if statements else [])

    def readable_columns(self, table: str) -> dict[str, Column]:
        with self._connect() as connection:
            schema = import_module("pyarrow").table(connection.sql(f"from {table} limit 0")).schema
        return {field.name: Column(self.quoted(field.name), field.type) for field in schema}

    def batches(self, query: str, types: Sequence[Any]) -> Iterator[Any]:
        arrow = import_module("pyarrow")
        with self._connect() as connection:
            yield from map(arrow.table, arrow.RecordBatchReader.from_stream(connection.sql(query)))

    def _connect(self) -> Any:
        connection = import_module("duckdb").connect(self.path, read_only=True)
        return connection.execute("set TimeZone = 'UTC'")

    def rounding_guard(self, stream: SlingStream, temp_table: str) -> str:
        return f"""
            set variable rivers = (
                select 'select min(case ' || string_agg(
                    'when "' || n.column_name || '" <> try_cast("' || n.column_name || '" as '
                    || o.data_type || ') then ''' || replace(n.column_name, '''', '') || '''', ' ')
                    || ' end) as c from "' || min(n.table_name) || '"'
                from information_schema.columns n join information_schema.columns o
                    on lower(o.column_name) = lower(n.column_name) and o.data_type <> n.data_type
                where n.table_catalog = 'temp'
                    and lower(n.table_name) = lower('{{object_table}}_sling_duckdb_tmp')
                    and o.table_catalog = current_database()
                    and lower(o.table_schema) = lower('{{object_schema}}')
                    and lower(o.table_name) = lower('{{object_table}}')
                    and (n.data_type similar to 'DECIMAL.*|FLOAT|DOUBLE'
                            and o.data_type similar to '.*INT|INTEGER|DECIMAL.*'
                        or n.data_type like 'TIMESTAMP%' and o.data_type = 'DATE'));
            select error('{LOSSY[0]}' || c || '{LOSSY[1]}')
            from query(coalesce(getvariable('rivers'), 'select null as c')) where c is not null
        """


class DuckLake(Database):
    """Untested, and its catalog may be such a file."""

    types = ("ducklake",)
    takes_one_process = True
    takes_one_writer = True


def ask_duckdb(client: Client, database: str, sql: str) -> Sequence[Any]:
    command = [str(client.duckdb_program()), "-init", os.devnull, "-bail", "-json", database]
    done = subprocess.run(command, input=f"{sql};", capture_output=True, encoding="utf-8")
    if done.returncode:
        raise SlingError(client.mask(f"DuckDB failed: {done.stderr}"))
    return [list(row.values()) for row in json.loads(done.stdout or "[]") if row]
