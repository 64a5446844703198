import os
import subprocess
import sys
from pathlib import Path

import duckdb

from loads import Pair
from postgres import free_port
from project import ROOT, run

EXAMPLES = ROOT / "examples"


def rivers(arguments, **variables):
    environment = os.environ | {"PYTHONPATH": str(EXAMPLES)} | variables
    return run(Path(sys.executable).with_name("rivers"), *arguments.split(), env=environment)


def test_the_quickstart_loads_only_what_is_new():
    first, second = (run(sys.executable, EXAMPLES / "quickstart.py") for _ in range(2))
    assert first in (ROOT / "README.md").read_text()
    assert "120 new orders" in first
    assert second.splitlines() == [
        "dlt loaded 40 new orders into DuckDB.",
        "sling copied 4 new refunds into SQLite.",
        "After 4 days: 160 orders, 16 refunded.",
    ]


def test_rest_to_duckdb():
    port = {"SHOP_PORT": str(free_port())}
    command = [sys.executable, EXAMPLES / "shop.py"]
    with subprocess.Popen(command, env=os.environ | port, stdout=subprocess.PIPE) as api:
        try:
            api.stdout.readline()
            rivers("materialize rest_to_duckdb --partition-key 2025-01-02", **port)
            rivers("backfill rest_to_duckdb --from 2025-01-01 --to 2025-01-02", **port)
        finally:
            api.terminate()
    with duckdb.connect("example-data/warehouse.duckdb") as warehouse:
        assert warehouse.sql("select count(*), max(id) from raw.orders").fetchall() == [(80, 80)]
        assert warehouse.sql("select count(*) from raw.products").fetchall() == [(3,)]


def test_postgres_to_postgres(postgres_server):
    pair = Pair(postgres_server.create(), postgres_server.create())
    pair.source.query((EXAMPLES / "postgres_seed.sql").read_text())
    urls = {"SOURCE_URL": pair.source.url, "WAREHOUSE_URL": pair.target.url}
    crm = "import postgres_to_postgres as p; p.repo.materialize(['crm.accounts', 'crm.contacts'])"
    run(sys.executable, "-c", crm, env=os.environ | {"PYTHONPATH": str(EXAMPLES)} | urls)
    assets = "tracking.page_views,tracking.clicks"
    rivers(
        f"backfill postgres_to_postgres --assets {assets} --from 2025-01-01 --to 2025-01-03", **urls
    )
    assert pair.counts() == {
        "crm_accounts": 50,
        "crm_contacts": 200,
        "page_views": 72,
        "clicks": 36,
    }


def test_with_dbt(postgres_server):
    warehouse = postgres_server.create()
    rivers("materialize with_dbt", WAREHOUSE_URL=warehouse.url, DBT_LOG_PATH=str(Path.cwd()))
    totals = "select sum(orders), sum(refunded) from analytics.refunds_by_country"
    assert warehouse.query(totals) == [(120, 12)]
