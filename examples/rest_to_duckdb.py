"""A paged REST API into DuckDB, one day to a partition. Start shop.py first."""

from collections import Counter
from datetime import datetime

import dlt
import pyarrow as pa
import rivers as rs
from dlt.sources.rest_api import rest_api_resources
from rivers.integrations.dlt import dlt_assets, output_def

from offline import DATA
from shop import PORT

DAILY = rs.PartitionsDefinition.daily(datetime(2025, 1, 1), datetime(2025, 2, 1))


@dlt.source(name="shop")
def shop_api(base_url: str = f"http://127.0.0.1:{PORT}"):
    orders = {
        "name": "orders",
        "primary_key": "id",
        "write_disposition": "merge",  # so that a day can be loaded again
        "endpoint": {
            "paginator": {"type": "page_number", "base_page": 1, "total_path": None},
            # Each run's partition becomes this cursor's start and end.
            "incremental": {
                "cursor_path": "placed_at",
                "initial_value": "2025-01-01T00:00:00+00:00",
                "start_param": "since",
                "end_param": "until",
            },
        },
    }
    products = {"name": "products", "write_disposition": "replace"}
    defaults = {"endpoint": {"data_selector": "data", "paginator": "single_page"}}
    return rest_api_resources(
        {
            "client": {"base_url": base_url},
            "resource_defaults": defaults,
            "resources": [orders, products],
        }
    )


def warehouse():
    destination = dlt.destinations.duckdb(str(DATA / "warehouse.duckdb"))
    return dlt.pipeline("shop", str(DATA / "dlt"), destination=destination, dataset_name="raw")


shop = dlt_assets(
    shop_api,
    warehouse,
    asset_def_fn=lambda resource: output_def(resource, group="api"),
    partitions_def=DAILY,
    retry=rs.RetryPolicy(3, backoff=rs.Backoff.exponential(2)),
)


@rs.Asset(partitions_def=DAILY, group="reports")
def orders_by_country(shop_orders: pa.Table) -> rs.Materialization:
    """Gets only its own day's orders."""
    return rs.Materialization(metadata=Counter(shop_orders["ship_to__country"].to_pylist()))


repo = rs.CodeRepository(assets=[shop, orders_by_country])
