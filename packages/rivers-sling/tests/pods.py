"""Definitions that pods import, and the scenarios that run them."""

import os
import signal
from concurrent.futures import ThreadPoolExecutor
from contextlib import suppress

import pyarrow as pa
import rivers as rs
from rivers.integrations.sling import sling_assets

import cluster
from cluster import downstream
from jobs import DAILY, WINDOWED
from loads import Pair, config
from postgres import wait_for
from test_partitions import add_events, ids
from test_safety import slings

pair = eval(os.environ["TEST_PAIR"], {"Pair": Pair})


def snapshots(retry=None, **queries):
    streams = {name: {"sql": sql} for name, sql in queries.items()}
    given = config(streams, {"mode": "snapshot"})
    return sling_assets(given, retry=retry, compute=rs.Compute(memory="1Gi"))


@rs.Asset(partitions_def=DAILY)
def daily(events: pa.Table) -> rs.Materialization:
    return rs.Materialization(metadata={"rows": len(events)})


@rs.Asset(
    deps=[rs.AssetDef.input("every", metadata={"sling/table": "invoices", "sling/columns": "id"})]
)
def picked(every: pa.RecordBatchReader) -> rs.Materialization:
    return rs.Materialization(metadata={"seen": str(every.read_all().to_pydict())})


@rs.Asset
def counted(steady: pa.Table) -> rs.Materialization:
    return rs.Materialization(metadata={"seen": str(len(steady))})


def named(name, **meta):
    return {"meta": {"rivers": {"name": name, **meta}}}


CURSOR = {"mode": "incremental", "primary_key": ["id"], "update_key": "id"}
STRICT = {
    "app.accounts": named("accounts"),
    "public.late": named("late", on_empty="fail"),
    "public.steady": named("steady") | CURSOR,
}
SCENARIOS = {
    "drift_and_reads": lambda: [
        sling_assets(config({"app.*": named("every")}, {"object": "copy.{stream_table}"})),
        sling_assets(config(STRICT), on_drift="fail"),
        sling_assets(
            config({"app.accounts": named("export") | {"object": "export.csv"}}, target="LOCAL")
        ),
        picked,
        counted,
    ],
    "a_failure": lambda: [
        snapshots(
            rs.RetryPolicy(2),
            a="select 1 id",
            b="select 1 / (nextval('calls') * 0) id",
            c="select 1 id",
        ),
        downstream("b"),
    ],
    "a_slow_output": lambda: [
        snapshots(
            a="select 1 id",
            b="select extract(epoch from clock_timestamp())::int id from pg_sleep(5)",
        ),
        downstream("b"),
    ],
    "kills": lambda: [
        snapshots(
            rs.RetryPolicy(3, escalate=rs.ComputeEscalation(max_memory="8Gi")),
            a="select 1 id",
            b="select 2 id",
            c="select 3 id from pg_sleep(case nextval('calls') when 1 then 60 else 0 end)",
        )
    ],
    "features": lambda: [
        sling_assets(
            config({"app.events": {"meta": {"rivers": {"name": "events"}}}}, WINDOWED),
            partitions_def=DAILY,
        ),
        daily,
    ],
}
repo = rs.CodeRepository(
    SCENARIOS[os.environ["TEST_SCENARIO"]](),
    resources={"sling": pair.sling(max_workers=1)},
    default_executor=getattr(rs.Executor, os.environ.get("TEST_EXECUTOR", "kubernetes"))(),
)


def a_failure(pods):
    outcome = pods.run("a", "b", "c", "after_b")
    assert "after_b" in outcome.failed
    first, *_ = started = pods.take_pods()
    assert "division by zero" in outcome.stored
    assert set(outcome.green) == {"a", "c"} - {first.judged_by}
    assert pair.source.query("select last_value from calls") == [(3,)]
    assert len(started) <= 3
    assert pair.counts() == {"a": 1, "c": 1}


def a_slow_output(pods):
    outcome = pods.run("a", "b", "after_b").ok()
    assert outcome.each("started")["after_b"] > pair.ids("b")[0] - 1


def kills(pods):
    """The first pod dies during b's COMMIT, and the second while c is read."""
    pair.target.query("""
        create schema raw; create table raw.b (id int, _sling_loaded_at int);
        create function stall() returns trigger language plpgsql
            as $$ begin perform pg_sleep(4); return null; end $$;
        create constraint trigger stall after insert on raw.b
            initially deferred for each row execute function stall()
    """)
    with ThreadPoolExecutor(1) as pool:
        run = pool.submit(pods.run)
        for database in (pair.target, pair.source):
            wait_for(lambda database=database: database.waiting("PgSleep"))
            for pid in [pods.last_pod().process.pid, *slings()]:
                with suppress(ProcessLookupError):
                    os.kill(pid, signal.SIGKILL)
        assert run.result().ok().each("sling/rows_written") == {"a": 1, "b": 1, "c": 1}
    assert [pod.memory for pod in pods.take_pods()] == ["1Gi", "2Gi", "4Gi"]
    assert pair.counts() == {"a": 1, "b": 1, "c": 1}


def features(pods):
    add_events(pair)
    pods.backfill("2024-01-01", "2024-01-02").ok()
    assert pods.run(partition="2024-01-04").ok().each("rows") == {"daily": 2}
    assert pair.ids("events") == ids(1, 2, 4)
    pods.act("full_refresh", "events").ok()
    assert len(pair.ids("events")) == 16


def drift_and_reads(pods):
    pair.source.query("create table late as select 1 id, 0 n; create table steady as table late")
    first = pods.run().ok()
    assert first.each("seen") == {"picked": "{'id': [1, 2, 3, 4, 5]}", "counted": "1"}
    pair.source.query("""
        alter table app.accounts add city text; insert into app.accounts values (4);
        drop table app.invoices; delete from late
    """)
    second = pods.run("every", "accounts", "late", "steady", "export")
    assert "export.csv.city (text)" in second.each("sling/drift")["export"]
    assert "new column accounts.city" in second.each("sling/drift")["every"]
    assert "has left the wildcard" in second.each("sling/drift")["every"]
    assert "no row was loaded: new column accounts.city" in second.stored
    assert "on_empty: fail" in second.stored
    assert second.versions["steady"] == first.versions["steady"]
    assert (pair.ids("accounts"), pair.ids("late")) == ([1, 2, 3], [1])
    truncate = {"assets": {name: {"config": {"truncate": True}} for name in ("accounts", "steady")}}
    pods.act("full_refresh", "accounts", "steady", config=truncate).ok()
    assert pair.ids("accounts") == [1, 2, 3, 4]


def play():
    pair.source.query("create sequence calls")
    with cluster.running("pods") as pods:
        globals()[os.environ["TEST_SCENARIO"]](pods)
    os._exit(0)
