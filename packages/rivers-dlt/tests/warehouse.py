"""A destination to load and to look into, and the source that most tests load."""

import shutil
from contextlib import closing
from dataclasses import dataclass

import dlt
import duckdb
import psycopg2
import pytest
import rivers as rs
from rivers.integrations.dlt import DltSourceAssets

from runs import Repo

needs_abort = pytest.mark.skipif(
    not hasattr(dlt.Pipeline, "abort_packages"), reason="dlt before 1.30 cannot abort a package"
)
CAN_ABORT = not needs_abort.args[0]


@dataclass(frozen=True)
class Warehouse:
    address: str
    folder: str

    @property
    def is_postgres(self):
        return self.address.startswith("postgres")

    def pipeline(self, name="shop", **options):
        factory = dlt.destinations.postgres if self.is_postgres else dlt.destinations.duckdb
        defaults = {"destination": factory(self.address), "dataset_name": "raw"}
        return dlt.pipeline(name, pipelines_dir=self.folder, **defaults | options)

    def query(self, sql):
        with closing(
            (psycopg2 if self.is_postgres else duckdb).connect(self.address)
        ) as connection:
            cursor = connection.cursor()
            cursor.execute(sql)
            rows = cursor.fetchall() if cursor.description else None
            connection.commit()
            return rows

    def ids(self, table, column="id", dataset="raw"):
        return [row[0] for row in self.query(f"select {column} from {dataset}.{table} order by 1")]

    def tables(self):
        rows = self.query(
            "select table_name from information_schema.tables where table_schema = 'raw'"
        )
        return {name for (name,) in rows if not name.startswith("_dlt")}

    def refuse(self, table, condition="false"):
        self.query(f"alter table raw.{table} add constraint refusal check ({condition}) not valid")

    def mend(self, table):
        self.query(f"alter table raw.{table} drop constraint refusal")

    def lose_disk(self):
        shutil.rmtree(self.folder)

    def asset(self, build, *, load=None, **options):
        """A multi-asset that builds its source in each run. `load` may change between runs."""
        defined = DltSourceAssets(build())

        @defined.assets(**{"name": defined.source.name} | options)
        def asset(context: rs.AssetExecutionContext):
            yield from defined.load(context, self.pipeline(), build(), **(load or {}))

        return asset

    def repo(self, build, **options):
        return Repo(self.asset(build, **options))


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
