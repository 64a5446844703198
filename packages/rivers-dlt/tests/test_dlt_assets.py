import subprocess
import sys
from pathlib import Path

import dlt
import pandas as pd
import polars as pl
import pyarrow as pa
import pytest
import rivers as rs
from dlt.sources.filesystem import filesystem, read_csv
from dlt.sources.sql_database import sql_database
from rivers.integrations.dlt import dlt_assets

import jobs
from runs import Repo
from test_selection import Family
from warehouse import Shop, plain, rows, source, upto


def test_a_new_column_arrives_without_a_restart(pg, duck):
    pg.query("create table people (id int); insert into people values (1)")
    url = pg.url.replace("postgresql", "postgresql+psycopg2")
    repo = Repo(dlt_assets(lambda: sql_database(url), duck.pipeline))
    repo.run().ok()
    pg.query("alter table people add name text default 'Ada'")
    assert repo.run().ok().each("dlt/new_columns") == {"sql_database_people": {"people": ["name"]}}
    assert duck.query("select max(name) from raw.people") == [("Ada",)]


def test_a_bare_resource(duck):
    def exports():
        files = filesystem(str(Path.cwd()), file_glob="*.csv")
        files.apply_hints(incremental=dlt.sources.incremental("modification_date"))
        return (files | read_csv()).with_name("orders")

    Path("one.csv").write_text("id\n1\n2\n")
    repo = Repo(dlt_assets(exports, duck.pipeline))
    repo.run().ok()
    Path("two.csv").write_text("id\n3\n")
    assert repo.run().ok().each("dlt/rows_loaded") == {"exports_orders": 1}
    assert duck.ids("orders") == upto(3)

    repo.act("drop", "exports_orders").ok()
    repo.run().ok()
    repo.act("full_refresh", "exports_orders").ok()
    assert duck.ids("orders") == upto(3)


def test_built_objects_are_refused(duck):
    for arguments in [(Shop()(), duck.pipeline), (Shop(), duck.pipeline())]:
        with pytest.raises(TypeError, match="takes functions"):
            dlt_assets(*arguments)


def test_full_refresh_and_drop(house):
    shop = Shop()
    repo = Repo(dlt_assets(shop, house.pipeline))
    before = repo.run().ok().versions
    shop.count = 3
    refreshed = repo.act("full_refresh", "shop_a").ok()
    assert refreshed.each("dlt/rows_loaded") == {"shop_a": 3}
    assert refreshed.versions["shop_a"] != before["shop_a"]
    assert (house.ids("a"), house.ids("b")) == (upto(3), upto(10))

    house.lose_disk()
    repo.act("drop", "shop_a").ok()
    assert house.tables() == {"b", "b__tags"}
    assert (repo.status("shop_a"), repo.status("shop_b")) == ("Missing", "UpToDate")
    house.lose_disk()
    repo.run().ok()
    assert (house.ids("a"), house.ids("b")) == (upto(3), upto(10))


def test_full_refresh_of_a_partitioned_asset_loads_everything(duck):
    repo = Repo(dlt_assets(jobs.days, duck.pipeline, partitions_def=jobs.DAILY))
    repo.run(partition="2024-01-02").ok()
    repo.act("full_refresh", "shop_events").ok()
    assert len(duck.ids("events")) == 16


@pytest.mark.parametrize("action", ["full_refresh", "drop"])
def test_actions_ask_before_they_touch_a_tied_resource(duck, action):
    family = Family()
    repo = Repo(dlt_assets(family, duck.pipeline))
    repo.run().ok()
    family.count = 3
    assert "set include_tied" in repo.act(action, "shop_child").error
    assert duck.ids("parent") == duck.ids("child") == upto(10)
    config = {"assets": {"shop_child": {"config": {"include_tied": True}}}}
    repo.act(action, "shop_child", config=config).ok()
    repo.run().ok()
    assert duck.ids("parent") == duck.ids("child") == upto(3)
    assert duck.ids("other") == upto(10)


@pytest.mark.parametrize("hint", [pa.Table, pd.DataFrame, pl.DataFrame])
def test_a_downstream_asset_gets_the_table(house, hint):
    got, data = [], rows(3)

    def report(shop_A):
        got.append(shop_A)

    report.__annotations__["shop_A"] = hint
    loads = dlt_assets(
        lambda: source(plain("A", lambda: data, write_disposition="replace")), house.pipeline
    )
    repo = Repo(loads, rs.Asset(report))
    repo.run().ok()
    house.lose_disk()
    repo.run("report").ok()
    data.clear()
    repo.run().ok()
    assert all(isinstance(table, hint) for table in got)
    assert [sorted(pa.table(t)["id"].to_pylist()) for t in got] == [upto(3), upto(3), []]


def test_reading_from_sqlite(tmp_path):
    @rs.Asset
    def total(shop_a: pa.Table) -> rs.Materialization:
        return rs.Materialization(metadata={"sum": sum(shop_a["id"].to_pylist())})

    def pipeline():
        sqlite = dlt.destinations.sqlalchemy(f"sqlite:///{tmp_path}/shop.db")
        return dlt.pipeline("shop", destination=sqlite, dataset_name="main")

    assert Repo(dlt_assets(Shop(4), pipeline), total).run().ok().each("sum") == {"total": 10}


def test_a_partitioned_reader_gets_its_own_window(house):
    @rs.Asset(partitions_def=jobs.DAILY)
    def daily(shop_events: pa.Table) -> rs.Materialization:
        return rs.Materialization(metadata={"ids": str(sorted(shop_events["id"].to_pylist()))})

    repo = Repo(dlt_assets(jobs.days, house.pipeline, partitions_def=jobs.DAILY), daily)
    repo.run(partition="2024-01-03").ok()
    assert repo.run(partition="2024-01-02").ok().each("ids") == {"daily": "[200, 223]"}


def test_inputs_that_cannot_be_served(duck):
    @rs.Asset
    def wrong_type(shop_a: list): ...

    @rs.Asset
    def many_tables(shop_a: pa.Table): ...

    dynamic = plain("a", lambda: rows(2), table_name=lambda row: f"t{row['id']}")
    failed = (
        Repo(dlt_assets(lambda: source(dynamic), duck.pipeline), wrong_type, many_tables)
        .run()
        .failed
    )
    assert "Annotate it as pyarrow.Table" in failed["wrong_type"]
    assert "(t1, t2)" in failed["many_tables"]


def test_frame_libraries_stay_optional():
    blocked = "import sys; sys.modules.update(pyarrow=None, pandas=None, polars=None)"
    code = f"{blocked}; from rivers.integrations.dlt import dlt_assets"
    assert subprocess.run([sys.executable, "-c", code]).returncode == 0
