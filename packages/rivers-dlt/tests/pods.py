"""Definitions that pods import, and the scenarios that run them."""

import os
import signal
import time

import pyarrow as pa
import rivers as rs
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


SCENARIOS = {
    "tenants": lambda: [
        dlt_assets(
            by_tenant,
            house.pipeline,
            resource_names=["a"],
            partitions_def=rs.PartitionsDefinition.static_(["ab", "abc"]),
        )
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
    default_executor=rs.Executor.kubernetes(),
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
    assert drift == {"by_tenant_a": "new column a.abc (bigint)"}
    assert house.ids("a") == [7, 8]


def play():
    with cluster.running("pods") as pods:
        globals()[os.environ["TEST_SCENARIO"]](pods)
    os._exit(0)
