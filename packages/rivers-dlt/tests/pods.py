"""Definitions that pods import, and the scenarios that run them."""

import os
import signal
import time
from datetime import UTC, datetime
from pathlib import Path

import dlt
import polars as pl
import pyarrow as pa
import rivers as rs
from dlt.sources.filesystem import filesystem, read_csv
from dlt.sources.sql_database import sql_database
from obstore.store import LocalStore
from pydantic import BaseModel
from rivers.integrations.dlt import DltSourceAssets, dlt_assets

import cluster
import jobs
from cluster import calls, counted, downstream
from warehouse import Warehouse, assert_exact, growing, plain, rows, source

house = Warehouse(os.environ["TEST_ADDRESS"], None)  # each pod has its own working directory


def failing(name, times):
    def read():
        if counted(name) <= times:
            raise ConnectionError(f"{name} is down")
        return rows(3)

    return plain(name, read)


def apart(built, **options):
    defined = DltSourceAssets(built)

    @defined.assets(name=built.name, **options)
    def asset(context: rs.AssetExecutionContext):
        yield from defined.load(context, house.pipeline(built.name), decompose=True)

    return asset


def dying(name):
    """Its first pod dies just before a COMMIT, and its second just after one."""

    def commit(original, self, before_commit):
        number = counted("commit")

        def then():
            before_commit()
            if number == 2:
                os.kill(os.getpid(), signal.SIGKILL)

        stored = original(self, then)
        if number == 3:
            os.kill(os.getpid(), signal.SIGKILL)
        return stored

    if os.environ.get("RIVERS_STEP_POD"):
        jobs.patch("rivers_dlt._run.commit:Commit.run", commit).start()
    return plain(name, lambda: rows(3))


@rs.Asset(partitions_def=jobs.DAILY)
def daily(days_events: pa.Table) -> rs.Materialization:
    return rs.Materialization(metadata={"rows": len(days_events)})


class Api(rs.Resource):
    first_id: int


def by_tenant(context: rs.AssetExecutionContext, api: Api):
    key = context.partition_key
    return source(growing("a", lambda: [{"id": api.first_id - len(key), key: 1}]))


def by_tenant_in(name):
    keys = rs.PartitionsDefinition.static_(["ab", "abc"])
    return dlt_assets(
        by_tenant,
        lambda: house.pipeline(name, dataset_name=name),
        name=name,
        resource_names=["a"],
        asset_def_fn=lambda resource: rs.AssetDef(name),
        partitions_def=keys,
    )


class Config(BaseModel):
    extra: int = 0


def inputs(context: rs.AssetExecutionContext[Config], wanted: int):
    return source(plain("given", lambda: [{"id": wanted + context.config.extra}]), name="inputs")


def shop():
    """Once the file is there, a has a new column, b a bad row, and `gone` is gone."""
    later = Path("later").exists()
    a = growing("a", lambda: rows(2) + [{"id": 3, "city": "Oslo"}] * later)
    discards = {"schema_contract": {"data_type": "discard_row"}}
    b = plain("b", lambda: [{"id": 1}] + [{"id": "x"}] * later, **discards)
    child = dlt.transformer(lambda page: [{"id": 1}], name="child", data_from=a)
    return source(a, b, child, *[plain("gone", list)] * (not later))


@rs.Asset(
    deps=[rs.AssetDef.input("shop_a", metadata={"dlt/table": "a__tags", "dlt/columns": "value"})]
)
def picked(shop_a: pa.RecordBatchReader) -> rs.Materialization:
    return rs.Materialization(
        metadata={"seen": str(shop_a.read_all().sort_by("value").to_pydict())}
    )


def epoch_seconds():
    @dlt.resource
    def ticks(cursor=dlt.sources.incremental("at", initial_value=0)):
        yield [
            {"id": day, "at": seconds_of(datetime(2024, 1, day, tzinfo=UTC))} for day in (1, 2, 3)
        ]

    return ticks


def seconds_of(moment):
    return int(moment.timestamp())


def files():
    changed = dlt.sources.incremental("modification_date")
    return (filesystem("in", incremental=changed) | read_csv()).with_name("lines")


def named_tables():
    url = house.address.replace("postgresql:", "postgresql+psycopg2:")
    return sql_database(url, table_names=["kept", "lost"]).with_resources("kept", "lost")


@rs.Asset
def first_kept(sql_database_kept: pl.LazyFrame) -> rs.Materialization:
    return rs.Materialization(metadata={"seen": sql_database_kept.head(1).collect().item(0, "id")})


SCENARIOS = {
    "a_lost_table": lambda: [
        dlt_assets(named_tables, house.pipeline, on_pending="abort"),
        rs.Asset(lambda: rs.Materialization(), name="beside"),
        first_kept,
    ],
    "windows": lambda: [
        dlt_assets(
            epoch_seconds, house.pipeline, partitions_def=jobs.DAILY, cursor_value=seconds_of
        ),
        dlt_assets(files, house.pipeline, partitions_def=jobs.DAILY),
    ],
    # Two, or the parallel executor would start no worker.
    "tenants": lambda: [by_tenant_in("raw"), by_tenant_in("twin")],
    "real_work": lambda: [
        rs.Asset(
            lambda: 2,
            name="wanted",
            io_handler=rs.PickleIOHandler(store=LocalStore("store", mkdir=True)),
        ),
        dlt_assets(inputs, lambda: house.pipeline("inputs"), resource_names=["given"]),
        dlt_assets(
            shop, house.pipeline, resource_names=["a", "b", "child", "gone"], on_drift="fail"
        ),
        picked,
    ],
    "a_failure": lambda: [
        apart(
            source(*(failing(name, 9 * (name == "b")) for name in "abcdef")),
            retry=rs.RetryPolicy(2),
        ),
        downstream("shop_b"),
    ],
    "a_slow_output": lambda: [
        apart(
            source(
                *(failing(name, 0) for name in "acdef"),
                plain("b", lambda: time.sleep(5) or rows(3)),
            )
        ),
        downstream("shop_b"),
    ],
    "kills": lambda: [
        apart(
            source(failing("a", 0), dying("b"), failing("c", 1)),
            compute=rs.Compute(memory="1Gi"),
            retry=rs.RetryPolicy(3, escalate=rs.ComputeEscalation(max_memory="8Gi")),
        )
    ],
    "features": lambda: [
        dlt_assets(
            lambda: source(jobs.days("append").events, name="days"),
            house.pipeline,
            partitions_def=jobs.DAILY,
        ),
        daily,
    ],
}
repo = rs.CodeRepository(
    SCENARIOS[os.environ["TEST_SCENARIO"]](),
    resources={"api": Api(first_id=10)},
    default_executor=getattr(rs.Executor, os.environ.get("TEST_EXECUTOR", "kubernetes"))(),
)


def a_failure(pods):
    outcome = pods.run()
    assert "after_shop_b" in outcome.failed
    assert "b is down" in outcome.stored
    first, *_ = started = pods.take_pods()
    loaded = {f"shop_{name}": 3 for name in "acdef" if f"shop_{name}" != first.judged_by}
    assert outcome.each("dlt/rows_loaded") == loaded
    assert [calls(name) for name in "abc"] == [1, 3, 1]
    assert len(started) <= 3
    assert_exact(house, 3, "acdef")


def a_slow_output(pods):
    outcome = pods.run().ok()
    ((loaded,),) = house.query("select max(inserted_at) from raw._dlt_loads")
    assert outcome.each("started")["after_shop_b"] > loaded.timestamp()
    assert_exact(house, 3)


def kills(pods):
    outcome = pods.run().ok()
    assert outcome.each("dlt/rows_loaded") == {"shop_a": 3, "shop_b": 3, "shop_c": 3}
    assert [pod.memory for pod in pods.take_pods()] == ["1Gi", "2Gi", "4Gi"]
    assert_exact(house, 3, "abc")


def features(pods):
    pods.backfill("2024-01-01", "2024-01-02").ok()
    assert pods.run(partition="2024-01-02").ok().each("rows") == {"daily": 2}
    assert house.ids("events") == [100, 123, 200, 223]
    pods.act("full_refresh", "days_events").ok()
    assert len(house.ids("events")) == 16
    assert len(pods.take_pods()) == 4


def tenants(pods):
    pods.run(partition="ab").ok()
    drift = pods.run(partition="abc").ok().each("dlt/drift")
    assert drift == dict.fromkeys(["raw", "twin"], "new column a.abc (bigint)")
    assert house.ids("a") == [7, 8]


def real_work(pods):
    outcome = pods.run(config={"assets": {"inputs_given": {"config": {"extra": 40}}}}).ok()
    assert house.ids("given") == [42]
    assert outcome.each("seen") == {"picked": "{'value': [-2, -1, 1, 2]}"}
    Path("later").touch()
    outcome = pods.run("wanted", "shop_a", "shop_b", "shop_child", "shop_gone")
    assert "has no resource 'gone'" in outcome.log
    assert "new column a.city" in outcome.stored
    assert outcome.each("dlt/rows_discarded") == {"shop_b": 1}
    assert (house.ids("a"), house.ids("b")) == ([1, 2], [1, 1])
    pods.act(
        "drop", "shop_a", config={"assets": {"shop_a": {"config": {"include_tied": True}}}}
    ).ok()
    assert house.tables() == {"b", "given"}
    assert [pods.status(name) for name in ("shop_a", "shop_child")] == ["Missing"] * 2


def a_lost_table(pods):
    assert pods.run().ok().each("seen") == {"first_kept": 1}
    house.query("drop table lost; update kept set id = 2")
    outcome = pods.run("sql_database_kept", "sql_database_lost", "beside")
    assert "has no resource 'lost'" in outcome.log
    assert (house.ids("kept"), house.ids("lost")) == ([1, 2], [1])


def windows(pods):
    Path("in").mkdir()
    for day in (1, 2, 3):
        Path(f"in/{day}.csv").write_text(f"id\n{day}\n")
        os.utime(f"in/{day}.csv", (seconds_of(datetime(2024, 1, day, tzinfo=UTC)),) * 2)
    pods.run(partition="2024-01-02").ok()
    assert house.ids("ticks") == house.ids("lines") == [2]


def play():
    with cluster.running("pods") as pods:
        globals()[os.environ["TEST_SCENARIO"]](pods)
    os._exit(0)
