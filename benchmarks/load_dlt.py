"""One dlt load: load_dlt.py CONTESTANT, with its settings as JSON in WORK.

Prints the seconds of the run, without imports and definitions, and the peak memory.
"""

import json
import os
import sys
import time
from datetime import UTC, datetime, timedelta
from pathlib import Path

import dlt

contestant, work = sys.argv[1], json.loads(os.environ["WORK"])
START = datetime(2025, 1, 1, tzinfo=UTC)
HINTS = {
    "merge": {"write_disposition": "merge", "primary_key": "id"},
    "scd2": {"write_disposition": {"disposition": "merge", "strategy": "scd2"}},
}


def read():
    for first in range(0, work["rows"], 1000):
        page = [
            {"id": n, "name": f"row {n}", "price": n / 7, "at": "2025-01-01T10:00:00Z", "ok": True}
            for n in range(first, min(first + 1000, work["rows"]))
        ]
        if work.get("nested"):
            page = [row | {"items": [{"sku": "a", "count": n} for n in (1, 2)]} for row in page]
        yield from page if work.get("single") else [page]


def read_days(at=dlt.sources.incremental("at", START)):
    time.sleep(2)
    yield {"id": at.start_value.day, "at": at.start_value}


@dlt.source
def shop(day=None):
    if backend := work.get("backend"):
        from dlt.sources.sql_database import sql_table

        cursor = dlt.sources.incremental("id")
        return [
            sql_table(work["source"], f"t{n}", backend=backend, incremental=cursor)
            for n in range(work["tables"])
        ]
    if "days" in work:
        resource = dlt.resource(read_days, name="t0")
        return (
            resource(dlt.sources.incremental("at", day, end_value=day + timedelta(1)))
            if day
            else resource
        )
    hints = HINTS.get(work.get("hints"), {})
    return [dlt.resource(read, name=f"t{n}", **hints) for n in range(work["tables"])]


def pipeline():
    kinds = {"postgresql": "postgres", "bench.duckdb": "duckdb", "file": "filesystem"}
    kind = kinds.get(work["target"].split(":")[0])
    destination = getattr(dlt.destinations, kind or "sqlalchemy")(work["target"])
    return dlt.pipeline("bench", "work", destination=destination, dataset_name=work["dataset"])


def bare():
    if "days" in work:
        return lambda: [pipeline().run(shop(START + timedelta(day))) for day in work["days"]]
    if work.get("then") == "read":
        return lambda: read_bare(pipeline())
    if work.get("then") == "drop":
        from dlt.pipeline.helpers import pipeline_drop

        return lambda: pipeline_drop(pipeline(), resources=["re:t.*"])()
    refresh = "drop_resources" if work.get("then") == "refresh" else None
    return lambda: pipeline().run(shop(), refresh=refresh)


def read_bare(loaded):
    with loaded.sql_client() as client, client.execute_query("select * from t0") as rows:
        rows.columns_schema = loaded.default_schema.get_table_columns("t0")
        assert len(rows.arrow()) == work["rows"]


def repo_of(*assets):
    import rivers as rs

    repo = rs.CodeRepository(list(assets), default_executor=rs.Executor.in_process())
    repo.resolve(rs.Storage.memory())
    return repo


def ours():
    import rivers as rs
    from rivers.integrations.dlt import dlt_assets

    if "days" in work:
        repo = repo_of(
            dlt_assets(
                shop,
                pipeline,
                partitions_def=rs.PartitionsDefinition.daily(START.replace(tzinfo=None)),
            )
        )
        keys = [rs.PartitionKey.single(f"2025-01-0{day + 1}") for day in work["days"]]
        return lambda: [repo.materialize(partition_key=key) for key in keys]
    assets = dlt_assets(shop, pipeline, on_drift=work.get("on_drift", "warn"))
    if work.get("then") == "read":

        @rs.Asset
        def count(shop_t0):
            assert len(shop_t0) == work["rows"]

        repo = repo_of(assets, count)
        return lambda: repo.materialize(["count"])
    repo = repo_of(assets)
    if action := {"refresh": "full_refresh", "drop": "drop"}.get(work.get("then")):
        return lambda: repo.run_action(action)
    return repo.materialize


def bundled():
    import rivers as rs
    from rivers.integrations.dlt import DltSourceAssets

    defined = DltSourceAssets(shop())

    @defined.assets()
    def assets(context: rs.AssetExecutionContext):
        yield from defined.load(context, pipeline())

    return repo_of(assets).materialize


def dagster():
    import dagster as dg
    from dagster_dlt import DagsterDltResource, dlt_assets

    @dlt_assets(dlt_source=shop(), dlt_pipeline=pipeline())
    def assets(context: dg.AssetExecutionContext, loader: DagsterDltResource):
        yield from loader.run(context=context)

    return lambda: dg.materialize([assets], resources={"loader": DagsterDltResource()})


if __name__ == "__main__":
    run = globals()[contestant]()
    began = time.time()
    run()
    status = Path("/proc/self/status").read_text()
    peak = int(status.partition("VmHWM:")[2].split()[0]) / 1024
    print(json.dumps({"began": began, "ended": time.time(), "memory": peak}))
