"""Any of the four databases, as a source or as a target."""

import os
import re
import sqlite3
import subprocess
from contextlib import closing
from dataclasses import dataclass

import duckdb
from rivers.integrations.sling import SlingConnection, SlingResource

from loads import repo_of
from rivers_sling._sling.binary import find_binary
from rivers_sling._sling.client import ONE_THREAD

KINDS = ["postgres", "mariadb", "sqlite", "duckdb"]


@dataclass(frozen=True)
class Store:
    """Queries write `S.` for its schema."""

    kind: str
    url: str
    schema: str
    server: object = None

    @classmethod
    def on_server(cls, kind, database):
        return cls(kind, database.url, "public" if kind == "postgres" else database.name, database)

    @classmethod
    def in_file(cls, kind, path):
        return cls(kind, f"{kind}://{path}", "main")

    def query(self, *statements):
        statements = [re.sub(r"\bS\.", f"{self.schema}.", sql) for sql in statements]
        if self.server:
            return [self.server.query(sql) for sql in statements][-1]
        driver = sqlite3 if self.kind == "sqlite" else duckdb
        with closing(driver.connect(self.url.partition("://")[2])) as connection:
            results = [connection.execute(sql).fetchall() for sql in statements]
            connection.commit()
        return results[-1]

    def ids(self, table):
        return [row[0] for row in self.query(f"select id from S.{table} order by 1")]

    def tables(self):
        listing = "select table_name from information_schema.tables where table_schema = "
        listing += f"'{self.schema}'"
        if self.kind == "sqlite":
            listing = "select name from sqlite_master where type = 'table'"
        return {name for (name,) in self.query(listing)} - {"_rivers_sling"}

    def contents(self):
        return {name: self.query(f"select * from S.{name} order by 1") for name in self.tables()}

    def fill(self, table, count):
        rows = ", ".join(f"({n}, {n * 10}, 'row {n}')" for n in range(1, count + 1))
        self.query(
            f"drop table if exists S.{table}",
            f"create table S.{table} (id integer, n integer, name varchar(20))",
            f"insert into S.{table} values {rows}",
        )


@dataclass(frozen=True)
class Route:
    source: Store
    target: Store

    def config(self, streams, defaults=(), **keys):
        """Streams write `S.` for the source's schema."""
        streams = streams if isinstance(streams, dict) else dict.fromkeys(streams.split())
        named = {re.sub(r"^S\.", f"{self.source.schema}.", name): streams[name] for name in streams}
        # SQLite's bulk load needs a program that sling would download.
        options = {"target_options": {"use_bulk": False}} if self.target.kind == "sqlite" else {}
        defaults = {"object": f"{self.target.schema}.{{stream_table}}"} | options | dict(defaults)
        return {"source": "SRC", "target": "TGT", "defaults": defaults, "streams": named} | keys

    def sling(self, **options):
        urls = {"SRC": self.source.url, "TGT": self.target.url}
        connections = [SlingConnection(name=name, url=url) for name, url in urls.items()]
        return SlingResource(connections=connections, **options)

    def repo(self, streams, defaults=(), **options):
        return repo_of(self.config(streams, defaults), self.sling(), **options)

    def run_cli(self, path):
        environment = os.environ | {"SRC": self.source.url, "TGT": self.target.url}
        environment |= ONE_THREAD  # or it may hang on DuckDB
        command = [find_binary(), "run", "-r", path]
        done = subprocess.run(command, env=environment, capture_output=True, text=True)
        assert done.returncode == 0, done.stderr
