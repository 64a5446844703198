"""A destination to load and to look into, and the source that most tests load."""

import re
import shutil
import sqlite3
from contextlib import closing
from dataclasses import dataclass, replace
from pathlib import Path

import dlt
import duckdb
import psycopg2
import pytest
import rivers as rs
from rivers.integrations.dlt import DltSourceAssets, dlt_assets

from mariadb import MariaDatabase
from runs import Repo

CAN_ABORT = hasattr(dlt.Pipeline, "abort_packages")
needs_abort = pytest.mark.skipif(not CAN_ABORT, reason="dlt before 1.30 cannot abort a package")


@dataclass(frozen=True)
class Warehouse:
    """A database as one machine sees it. Queries call the dataset `raw`."""

    address: str
    folder: str

    @property
    def kind(self):
        return next(
            (k for k in ("postgres", "mysql", "sqlite") if self.address.startswith(k)), "duckdb"
        )

    @property
    def dataset(self):
        # A dataset is a database there, and the tests share the server.
        return f"{self.address.rpartition('/')[2]}_raw" if self.kind == "mysql" else "raw"

    def destination(self):
        factories = {"postgres": dlt.destinations.postgres, "duckdb": dlt.destinations.duckdb}
        return factories.get(self.kind, dlt.destinations.sqlalchemy)(self.address)

    def pipeline(self, name="shop", **options):
        defaults = {"destination": self.destination(), "dataset_name": self.dataset}
        return dlt.pipeline(name, pipelines_dir=self.folder, **defaults | options)

    def elsewhere(self, name="b"):
        """The same database from another machine."""
        return replace(self, folder=f"{self.folder}-{name}")

    def connect(self):
        if self.kind == "mysql":
            return MariaDatabase.at(self.address).connect()
        if self.kind == "sqlite":
            connection = sqlite3.connect(":memory:", timeout=60)
            for name in ("raw", "raw_staging"):
                path = Path(
                    f"{self.address.removeprefix('sqlite:///').removesuffix('.db')}__{name}.db"
                )
                if path.exists() or name == "raw":
                    connection.execute(f"attach ? as {name}", [str(path)])
            return closing(connection)
        return closing((psycopg2 if self.kind == "postgres" else duckdb).connect(self.address))

    def query(self, sql):
        sql = re.sub(r"\braw(?=\.|_staging\.)", self.dataset, sql)
        with self.connect() as connection:
            cursor = connection.cursor()
            cursor.execute(sql)
            rows = list(cursor.fetchall()) if cursor.description else None
            connection.commit()
            return rows

    def ids(self, table, column="id", dataset="raw"):
        return [row[0] for row in self.query(f"select {column} from {dataset}.{table} order by 1")]

    def tables(self):
        listing = "select table_name from information_schema.tables"
        listing += f" where table_schema = '{self.dataset}'"
        if self.kind == "sqlite":
            listing = "select name from raw.sqlite_master where type = 'table'"
        return {name for (name,) in self.query(listing) if not name.startswith("_dlt")}

    def refuse(self, table, rows="id > 10"):
        """From now on, an insert of such rows fails."""
        name, column = f"refusal_{table}", rows.split()[0]
        statements = {
            "postgres": f"alter table raw.{table} add constraint {name} "
            f"check (not {rows}) not valid",
            "duckdb": f"create unique index {name} on raw.{table} "
            f"((case when {rows} then cast('refusal' || {column} as int) end))",
            "sqlite": f"create trigger raw.{name} before insert on {table} when new.{rows} "
            "begin select raise(abort, 'refusal'); end",
            "mysql": f"create trigger raw.{name} before insert on raw.{table} for each row "
            f"if new.{rows} then signal sqlstate '23000' set mysql_errno = 1062, "
            "message_text = 'refusal'; end if",
        }
        self.query(statements[self.kind])

    def mend(self, table):
        name = f"refusal_{table}"
        statements = {
            "postgres": f"alter table raw.{table} drop constraint if exists {name}",
            "duckdb": f"drop index if exists raw.{name}",
        }
        self.query(statements.get(self.kind, f"drop trigger if exists raw.{name}"))

    def lose_disk(self):
        shutil.rmtree(self.folder, ignore_errors=True)

    def held(self):
        return sorted(Path(self.folder).glob("*/rivers/held/*/*"))

    def with_actions(self, build, **options):
        return Repo(dlt_assets(build, self.pipeline, **options))

    def asset(self, build, *, load=None, **options):
        """A multi-asset that builds its source in each run. `load` may change between runs."""
        defined = DltSourceAssets(build())

        @defined.assets(**{"name": defined.source.name} | options)
        def asset(context: rs.AssetExecutionContext):
            yield from defined.load(context, self.pipeline(), build(), **(load or {}))

        return asset

    def repo(self, build, **options):
        return Repo(self.asset(build, **options))


def assert_exact(house, count, tables="ab"):
    for table in tables:
        assert house.ids(table) == upto(count)
        if f"{table}__tags" in house.tables():
            assert house.ids(f"{table}__tags", "value") == [*range(-count, 0), *upto(count)]


def upto(count):
    return list(range(1, count + 1))


def rows(count):
    return [{"id": n, "tags": [n, -n]} for n in upto(count)]


def source(*resources, name="shop"):
    return dlt.source(lambda: resources, name=name, section=name)()


def growing(name, read, **hints):
    """A resource with a cursor over `read()`."""

    @dlt.resource(name=name, **hints)
    def resource(cursor=dlt.sources.incremental("id")):
        yield read()

    return resource


def plain(name, read, **hints):
    @dlt.resource(name=name, **hints)
    def resource():
        yield read()

    return resource


class Shop:
    """Tables `a` and `b`, with nested rows and a cursor each."""

    def __init__(self, count=10, **hints):
        self.count, self.hints = count, hints

    def __call__(self):
        return source(*(growing(name, lambda: rows(self.count), **self.hints) for name in "ab"))


class Queue(list):
    """Gives each row only once."""

    def drain(self):
        taken, self[:] = self[:], []
        return taken
