"""Runs that tests start as processes, and definitions that parallel workers import."""

import functools
import importlib
import itertools
import os
import signal
import subprocess
import time
from datetime import UTC, datetime, timedelta
from pathlib import Path
from unittest import mock

import dlt
import pyarrow as pa
import rivers as rs
from dlt.common.exceptions import TerminalValueError
from rivers.integrations.dlt import DltSourceAssets, dlt_assets

from rivers_dlt._dlt.progress import PROGRESS_SECONDS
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
    if kind == "scd2":
        return Shop(count, write_disposition={"disposition": "merge", "strategy": "scd2"})
    return Shop(count, write_disposition=kind, primary_key="id")


def load(house, kind, count):
    house.repo(shop(kind, count)).run().ok()


def patch(target, wrap):
    """Wrap a function that is given as module:name or module:Class.name."""
    module, path = target.split(":")
    *owners, name = path.split(".")
    owner = functools.reduce(getattr, owners, importlib.import_module(module))
    original = getattr(owner, name)
    return mock.patch.object(owner, name, lambda *args, **named: wrap(original, *args, **named))


def after_each_job(then):
    """Calls `then` with the name of each table that dlt has just written to, before COMMIT."""

    def wrap(original, commit, job):
        original(commit, job)
        then(job.name.table_name)

    return patch("rivers_dlt._run.commit:Commit._run_job", wrap)


def refuse_nested_rows(table):
    if "__" in table:
        raise TerminalValueError("nested rows are refused")


def killed_at(target, after, skip=0):
    """kill -9 ourselves at a call of `target`."""
    calls = itertools.count()

    def fatal(original, *args, **named):
        if next(calls) < skip:
            return original(*args, **named)
        if after:
            original(*args, **named)
        return os.kill(os.getpid(), signal.SIGKILL)

    return patch(target, fatal)


def load_until_killed(house, kind, count, *moment):
    with killed_at(*moment):
        load(house, kind, count)


def load_with_fast_clock(house, count, **hints):
    class Ahead(datetime):
        @classmethod
        def now(cls, tz=None):
            return datetime.now(tz) + timedelta(minutes=1)

    later = patch(
        "dlt.common.storages.load_package:increasing_precise_time", lambda real: real() + 60
    )
    with later, mock.patch("rivers_dlt._run.records.datetime", Ahead):
        house.repo(Shop(count, **hints)).run().ok()


def fail_in_a_custom_destination(key):
    @dlt.destination
    def sink(items, table):
        raise TerminalValueError(f"POST /rows?token={key} was refused")

    outcome = Repo(dlt_assets(Shop(), lambda: dlt.pipeline("sink", destination=sink))).run()
    assert outcome.failed
    print(outcome.stored)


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

    apart = dlt_assets(build, house.pipeline, decompose=True)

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


def count_workers(house):
    def assets(name):
        def read():
            workers = subprocess.run(
                ["pgrep", "-P", str(os.getppid()), "-f", "popen_loky"], capture_output=True
            )
            Path("workers").write_bytes(workers.stdout)
            return [{"id": os.getpid()}]

        return dlt_assets(
            lambda: source(plain(name, read), name=name), lambda: house.pipeline(name)
        )

    Repo(*map(assets, "abc"), executor=rs.Executor.parallel(max_workers=2)).run().ok()


def day_beside(house, day):
    @dlt.resource
    def a(cursor=dlt.sources.incremental("at", "2024-01-01")):
        together(3)  # never, if the reads took turns
        yield {"id": day, "at": f"2024-01-0{day}", f"column{day}": 1, f"list{day}": [day]}

    house.with_actions(lambda: source(a), partitions_def=DAILY).run(
        partition=f"2024-01-0{day}"
    ).ok()


class ApiError(Exception):
    """As many libraries write them: it pickles, and does not unpickle."""

    def __init__(self, status, path):
        super().__init__(f"{path} answered {status}")


def fail_in_a_worker(house, fault):
    def read():
        if not Path("later").exists():
            return rows(10)
        if fault == "source":
            raise ApiError(503, "/orders")
        return [{"id": 11} | ({"city": "Oslo"} if fault == "contract" else {})]

    def build():
        contract = {"schema_contract": {"columns": "freeze"}} if fault == "contract" else {}
        return source(growing("a", read, **contract), plain("b", lambda: rows(1)))

    assets = dlt_assets(build, house.pipeline, decompose=True)
    other = rs.Asset(lambda: rs.Materialization(), name="other")
    repo = Repo(assets, other, executor=rs.Executor.parallel(2))
    repo.run().ok()
    Path("later").touch()
    if fault == "refusal":
        house.refuse("a")
    outcome = repo.run()
    assert set(outcome.green) == {"shop_b", "other"}, outcome.error
    print("failed with", outcome.failed["shop_a"])
