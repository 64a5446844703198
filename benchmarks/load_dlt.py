"""One dlt load into DuckDB: load_dlt.py CONTESTANT RESOURCES ROWS

Writes the seconds of each phase to figures.json.
"""

import json
import sys
from pathlib import Path

import dlt

from phases import phase, spent

contestant, resources, rows = sys.argv[1], int(sys.argv[2]), int(sys.argv[3])
AROUND = "around dlt's steps"
for step in ("extract", "normalize", "load"):
    setattr(dlt.Pipeline, step, phase(step)(getattr(dlt.Pipeline, step)))


def read():
    for first in range(0, rows, 1000):
        yield [
            {"id": n, "name": f"row {n}", "price": n / 7, "at": "2025-01-01T10:00:00Z", "ok": True}
            for n in range(first, min(first + 1000, rows))
        ]


@dlt.source
def shop():
    return [dlt.resource(read, name=f"t{n}") for n in range(resources)]


def pipeline():
    return dlt.pipeline("bench", "work", destination="duckdb", dataset_name="raw")


@phase(AROUND)
def bare():
    pipeline().run(shop())


@phase("rivers' run")
def rivers():
    with phase("import rivers"):
        import rivers as rs
    with phase("import the plugin"):
        from rivers.integrations.dlt import DltSourceAssets
    with phase(AROUND):
        defined = DltSourceAssets(shop())

    @defined.assets()
    def assets(context: rs.AssetExecutionContext):
        with phase(AROUND):
            results = list(defined.load(context, pipeline()))
        yield from results

    repo = rs.CodeRepository([assets])
    repo.resolve(rs.Storage.memory())
    repo.materialize()


def dagster():
    import dagster as dg
    from dagster_dlt import DagsterDltResource, dlt_assets

    @dlt_assets(dlt_source=shop(), dlt_pipeline=pipeline())
    def assets(context: dg.AssetExecutionContext, loader: DagsterDltResource):
        yield from loader.run(context=context)

    dg.materialize([assets], resources={"loader": DagsterDltResource()})


def define():
    from rivers.integrations.dlt import DltSourceAssets

    source = shop()
    with phase("define"):

        @DltSourceAssets(source).assets()
        def assets(context):
            yield


runs = {"bare": bare, "ours": rivers, "bundled": rivers, "dagster": dagster, "define": define}
runs[contestant]()
Path("figures.json").write_text(json.dumps(spent))
