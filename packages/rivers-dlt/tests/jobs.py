"""Runs that tests start as processes, and definitions that parallel workers import."""

import os
import signal
import time
from datetime import UTC, datetime
from pathlib import Path

import dlt
import pyarrow as pa
import rivers as rs
from rivers.integrations.dlt import DltSourceAssets, dlt_assets

from rivers_dlt._session import PROGRESS_SECONDS
from runs import Repo
from warehouse import Queue, Shop, Warehouse, growing, plain, rows, source, upto

DAILY = rs.PartitionsDefinition.daily(datetime(2024, 1, 1))


def arrow_shop(count):
    return source(*(growing(name, lambda: pa.table({"id": upto(count)})) for name in "ab"))


def shop(kind, count):
    if kind == "arrow":
        return lambda: arrow_shop(count)
    if kind == "queue":
        queue = Queue(rows(count)[count - 10 :])
        return lambda: source(plain("a", queue.drain), growing("b", lambda: rows(count)))
    return Shop(count, write_disposition=kind, primary_key="id")


def load(house, kind, count):
    house.repo(shop(kind, count)).run().ok()


def load_until_killed(house, kind, count, target, after, table=""):
    """kill -9 ourselves at the first call of `target`, a method given as module:Class.name."""
    module, path = target.split(":")
    owner, name = path.split(".")
    owner = getattr(__import__(module, fromlist=[owner]), owner)
    original = getattr(owner, name)

    def fatal(*args, **kwargs):
        if table not in str(args):
            return original(*args, **kwargs)
        if after:
            original(*args, **kwargs)
        return os.kill(os.getpid(), signal.SIGKILL)

    setattr(owner, name, fatal)
    load(house, kind, count)


def together(parties):
    """Wait until this many processes have arrived."""
    Path(f"ready-{os.getpid()}").touch()
    while len(list(Path().glob("ready-*"))) < parties:
        time.sleep(0.001)


def slow_load(house, parties, first, last, kind, name="shop"):
    def read():
        time.sleep(0.5)
        return rows(last)[first - 1 :]

    resource = growing if kind == "append" else plain
    table = resource(name, read, table_name="a", write_disposition=kind, primary_key="id")
    repo = house.repo(lambda: source(table, name=name))
    together(parties)
    print(repo.run().ok().log)


def days(disposition="merge"):
    """Two rows on each of eight days."""

    @dlt.resource(primary_key="id", write_disposition=disposition)
    def events(at=dlt.sources.incremental("at", datetime(2020, 1, 1, tzinfo=UTC))):
        for day in upto(8):
            for hour in (0, 23):
                yield {"id": day * 100 + hour, "at": datetime(2024, 1, day, hour, tzinfo=UTC)}

    return source(events)


def load_days(house, *numbers):
    repo = Repo(dlt_assets(days, house.pipeline, partitions_def=DAILY))
    together(4)
    for day in numbers:
        repo.run(partition=f"2024-01-0{day}").ok()


def from_environment():
    return Warehouse(os.environ["TEST_ADDRESS"], os.environ["TEST_FOLDER"])


module_level = growing("pid", lambda: [{"id": 1, "pid": os.getpid()}])


@dlt.source
def pids():
    return module_level


decorated = DltSourceAssets(pids.clone(name="decorated")())


@decorated.assets(retry=rs.RetryPolicy(1))
def decorated_assets(context: rs.AssetExecutionContext):
    if not Path("failed-once").exists():
        Path("failed-once").touch()
        raise ConnectionError
    yield from decorated.load(
        context, from_environment().pipeline("third", dataset_name="decorated")
    )


def run_in_workers():
    house = from_environment()

    events = days().events

    @dlt.source
    def local(unused: int = 1):
        return events

    @rs.Asset
    def count(local_events: pa.Table) -> rs.Materialization:
        return rs.Materialization(metadata={"rows": len(local_events), "pid": os.getpid()})

    @rs.Asset
    def pid(pids_pid: pa.Table) -> rs.Materialization:
        return rs.Materialization(metadata={"pid": pids_pid["pid"][0].as_py()})

    assets = [dlt_assets(pids, house.pipeline), dlt_assets(local, lambda: house.pipeline("other"))]
    repo = Repo(*assets, decorated_assets, count, pid, executor=rs.Executor.parallel(2))
    outcome = repo.run().ok()
    assert outcome.each("rows") == {"count": 16}
    assert os.getpid() not in outcome.each("pid").values()
    repo.act("full_refresh", "local_events").ok()

    @rs.Asset(partitions_def=DAILY)
    def bystander() -> rs.Materialization:
        return rs.Materialization()

    daily = dlt_assets(
        local, lambda: house.pipeline("daily", dataset_name="daily"), partitions_def=DAILY
    )
    Repo(daily, bystander, executor=rs.Executor.parallel(2)).run(partition="2024-01-02").ok()


def decompose_and_drop_in_workers(house):
    def build():
        return source(plain("broken", lambda: 1 / 0), growing("a", lambda: rows(10)))

    defined = DltSourceAssets(build())

    @defined.assets()
    def apart(context: rs.AssetExecutionContext):
        yield from defined.load(context, house.pipeline(), decompose=True)

    def other():
        return dlt.resource([{"id": os.getpid()}], name="pid")

    droppable = dlt_assets(other, house.pipeline)
    repo = Repo(apart, droppable, executor=rs.Executor.parallel(2))
    assert list(repo.run().failed) == ["shop_broken"]
    assert house.ids("a") == upto(10)
    assert house.ids("pid") not in ([], [os.getpid()])
    repo.act("drop", droppable.output_defs[0].name).ok()
    assert "pid" not in house.tables()
    assert house.ids("a") == upto(10)


def new_column_frames_and_progress_in_workers(house, url):
    # Imported here, since every other process that starts from this file would wait for them.
    import pandas as pd
    import polars as pl
    from dlt.sources.sql_database import sql_database

    def slow():
        time.sleep(PROGRESS_SECONDS)
        return rows(1)

    def report(names):
        return rs.Materialization(metadata={"names": " ".join(names), "pid": os.getpid()})

    @rs.Asset
    def with_pandas(sql_database_people: pd.DataFrame) -> rs.Materialization:
        return report(sql_database_people["name"].tolist())

    @rs.Asset
    def with_polars(sql_database_people: pl.DataFrame) -> rs.Materialization:
        return report(sql_database_people["name"].to_list())

    people = dlt_assets(lambda: sql_database(url), house.pipeline)
    waiting = dlt_assets(lambda: source(plain("slow", slow)), house.pipeline)
    repo = Repo(people, waiting, with_pandas, with_polars, executor=rs.Executor.parallel(2))
    house.query("alter table people add name text default 'Ada'")
    outcome = repo.run().ok()
    assert outcome.each("names") == {"with_pandas": "Ada", "with_polars": "Ada"}
    assert os.getpid() not in outcome.each("pid").values()
    assert "Extract shop: " in outcome.log


def hold(house):
    def read():
        Path("holding").touch()
        time.sleep(60)

    house.repo(lambda: source(plain("a", read))).run()
