"""dbt builds a model from a dlt output and a sling output. Set WAREHOUSE_URL to a Postgres."""

import os
from itertools import count, takewhile
from pathlib import Path
from urllib.parse import unquote, urlsplit

import dlt
import rivers as rs
from rivers.integrations.dbt import DbtProject, DbtResource
from rivers.integrations.dlt import dlt_assets
from rivers.integrations.sling import SlingConnection, SlingResource, sling_assets

import shop
from offline import DATA

DAYS = 3
EXPORTS = DATA / "refunds"
EXPORTS.mkdir(exist_ok=True)
for day in range(1, DAYS + 1):
    shop.export_refunds(EXPORTS, day)

# dbt's profile takes no URL.
url = urlsplit(os.environ["WAREHOUSE_URL"])
os.environ.update(
    PGHOST=url.hostname,
    PGPORT=str(url.port or 5432),
    PGUSER=unquote(url.username),
    PGDATABASE=url.path[1:],
    DBT_ENV_SECRET_PASSWORD=unquote(url.password or ""),
)


@dlt.source(name="shop")
def shop_source():
    @dlt.resource(primary_key="id")
    def orders(placed=dlt.sources.incremental("placed_at", "2025-01-01")):
        pages = (shop.orders_page(DAYS, placed.start_value, page=number) for number in count(1))
        yield from takewhile(bool, pages)

    return orders


def warehouse():
    destination = dlt.destinations.postgres(os.environ["WAREHOUSE_URL"])
    return dlt.pipeline("with_dbt", str(DATA / "dlt"), destination=destination, dataset_name="raw")


orders = dlt_assets(shop_source, warehouse)

refunds = sling_assets(
    {
        "source": "LOCAL",
        "target": "WAREHOUSE",
        "streams": {f"file://{EXPORTS}/*.csv": {"object": "raw.refunds", "mode": "full-refresh"}},
    }
)

project = DbtProject(
    Path(__file__).parent / "analytics",
    target_path=DATA / "dbt",
    # This makes each dbt source stand for the output that loads it.
    source_asset_fn=lambda source: {"orders": "shop_orders", "refunds": "raw.refunds"}[source.name],
)
project.prepare()


@project.assets()
def analytics(context: rs.AssetExecutionContext, dbt: DbtResource):
    yield from dbt.cli(["build"], context)


repo = rs.CodeRepository(
    assets=[orders, refunds, analytics],
    resources={
        "sling": SlingResource(
            connections=[SlingConnection(name="WAREHOUSE", url="${WAREHOUSE_URL}")]
        ),
        "dbt": DbtResource(project_dir=project),
    },
)
