"""One dlt load into DuckDB: load_dlt.py CONTESTANT RESOURCES ROWS"""

import sys
import time

import dlt

contestant, resources, rows = sys.argv[1], int(sys.argv[2]), int(sys.argv[3])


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


def bare():
    pipeline().run(shop())


def rivers():
    import rivers as rs
    from rivers.integrations.dlt import DltSourceAssets

    defined = DltSourceAssets(shop())

    @defined.assets()
    def assets(context: rs.AssetExecutionContext):
        yield from defined.load(context, pipeline())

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
    began = time.perf_counter()

    @DltSourceAssets(source).assets()
    def assets(context):
        yield

    print("seconds", time.perf_counter() - began)


{"bare": bare, "ours": rivers, "bundled": rivers, "dagster": dagster, "define": define}[
    contestant
]()
