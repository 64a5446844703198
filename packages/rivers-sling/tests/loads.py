"""Databases to copy between, and short ways to run a replication on them."""

import os
import sqlite3
import subprocess
from contextlib import closing
from dataclasses import dataclass
from pathlib import Path

import rivers as rs
from rivers.integrations.sling import SlingConnection, SlingResource, sling_assets

from postgres import Database
from rivers_sling._sling.binary import find_binary
from runs import Repo

DEFAULTS = {"mode": "full-refresh", "object": "raw.{stream_table}"}
FILES_TO_SQLITE = {
    "source": "LOCAL",
    "target": "LITE",
    "defaults": {
        "mode": "full-refresh",
        "object": "main.{stream_file_name}",
        "target_options": {"use_bulk": False},
    },
}


def isolated(folder):
    """Variables that keep sling off the network and out of shared folders."""
    (temp := Path(folder, "temp")).mkdir()
    return {
        "SLING_DISABLE_TELEMETRY": "true",
        "SLING_HOME_DIR": f"{folder}/sling-home",
        "HTTPS_PROXY": "http://127.0.0.1:9",  # its update check has no switch
        "TMPDIR": str(temp),
        "AWS_EC2_METADATA_DISABLED": "true",
    }


def config(streams, defaults=(), **keys):
    streams = streams if isinstance(streams, dict) else dict.fromkeys(streams.split())
    defaults = DEFAULTS | dict(defaults)
    return {"source": "SRC", "target": "TGT", "defaults": defaults, "streams": streams} | keys


def context(*outputs):
    return rs.AssetExecutionContext("test", output_selection=list(outputs))


def repo_of(replication, sling, **options):
    return Repo(sling_assets(replication, **options), resources={"sling": sling})


def lite(**options):
    url = f"sqlite://{Path.cwd()}/lite.db"
    return SlingResource(connections=[SlingConnection(name="LITE", url=url)], **options)


def query_lite(sql):
    with closing(sqlite3.connect("lite.db")) as connection, connection:
        return connection.execute(sql).fetchall()


@dataclass
class Pair:
    source: Database
    target: Database

    @classmethod
    def at(cls, port, source, target):
        return cls(Database(port, source), Database(port, target))

    def __repr__(self):
        return f"Pair.at({self.source.port}, {self.source.name!r}, {self.target.name!r})"

    def add(self, table, count):
        self.source.query(f"create table app.{table} as select generate_series(1, {count}) id, 0 n")

    def sling(self, **options):
        urls = {"SRC": self.source.url, "TGT": self.target.url}
        connections = [SlingConnection(name=name, url=url) for name, url in urls.items()]
        return SlingResource(connections=connections, **options)

    def repo(self, replication, max_workers=1, **options):
        return repo_of(replication, self.sling(max_workers=max_workers), **options)

    def run(self, replication, *selection, **options):
        return self.repo(replication, **options).run(*selection)

    def run_cli(self, path):
        environment = os.environ | {"SRC": self.source.url, "TGT": self.target.url}
        command = [find_binary(), "run", "-r", path]
        done = subprocess.run(command, env=environment, capture_output=True, text=True)
        assert done.returncode == 0, done.stderr

    def tables(self):
        """The rows of each table in the target."""
        names = self.target.query(
            "select format('%I.%I', schemaname, tablename) from pg_tables "
            "where schemaname not in ('pg_catalog', 'information_schema') "
            "and tablename <> '_rivers_sling'"
        )
        return {name: self.target.query(f"select * from {name} order by 1") for (name,) in names}

    def counts(self):
        return {name.removeprefix("raw."): len(rows) for name, rows in self.tables().items()}

    def ids(self, table):
        return [row[0] for row in self.target.query(f"select id from raw.{table} order by 1")]
