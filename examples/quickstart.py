"""dlt loads orders into DuckDB, sling copies refunds into SQLite, and a report uses both.

The shop trades for one more day before each run, and only that day's rows load.
"""

import json
import logging
import os
from itertools import count

os.environ.setdefault("RUST_LOG", "warn")  # rivers reads it on import

import dlt
import pyarrow as pa
import rivers as rs
from rivers.integrations.dlt import dlt_assets
from rivers.integrations.sling import SlingConnection, SlingResource, sling_assets

import shop
from offline import DATA

EXPORTS = DATA / "exports"


def days_open():
    return len(list(EXPORTS.glob("*.csv")))


@dlt.source(name="shop")
def shop_source():
    @dlt.resource(primary_key="id")
    def orders(placed=dlt.sources.incremental("placed_at", "2025-01-01")):
        for number in count(1):
            if not (page := shop.orders_page(days_open(), placed.start_value, page=number)):
                break
            yield page

    return orders


def warehouse():
    destination = dlt.destinations.duckdb(str(DATA / "quickstart.duckdb"))
    return dlt.pipeline(
        "quickstart", str(DATA / "dlt"), destination=destination, dataset_name="raw"
    )


orders = dlt_assets(shop_source, warehouse)

refunds = sling_assets(
    {
        "source": "LOCAL",
        "target": "BOOKS",
        "streams": {
            f"file://{EXPORTS}/*.csv": {
                "object": "main.refunds",
                "mode": "incremental",
                "update_key": "order_id",
                "meta": {"rivers": {"name": "refunds"}},
                "target_options": {"use_bulk": False},  # needs no sqlite3 program
            }
        },
    }
)


@rs.Asset
def refund_report(shop_orders: pa.Table, refunds: pa.Table) -> rs.Materialization:
    refunded = refunds["order_id"].to_pylist()
    known = set(shop_orders["id"].to_pylist())
    return rs.Materialization(
        metadata={"orders": len(shop_orders), "refunded": sum(n in known for n in refunded)}
    )


sling = SlingResource(connections=[SlingConnection(name="BOOKS", url=f"sqlite://{DATA}/books.db")])
repo = rs.CodeRepository(
    assets=[orders, refunds, refund_report],
    resources={"sling": sling},
    default_executor=rs.Executor.in_process(),
)


def main():
    EXPORTS.mkdir(exist_ok=True)
    for _ in range(1 if days_open() else 3):
        shop.export_refunds(EXPORTS, days_open() + 1)

    logging.disable(logging.INFO)
    repo.resolve(rs.Storage.embedded(str(DATA / "rivers")))
    run = repo.materialize()
    facts = {
        key: next(iter(json.loads(stored).values()))["value"]
        for event in repo.storage.get_events_for_run(run.run_id)
        if event.event_type == "Materialization"
        for key, stored in event.metadata
    }
    print(f"dlt loaded {facts['dlt/rows_loaded']} new orders into DuckDB.")
    print(f"sling copied {facts['sling/rows_written']} new refunds into SQLite.")
    print(f"After {days_open()} days: {facts['orders']} orders, {facts['refunded']} refunded.")


if __name__ == "__main__":
    main()
