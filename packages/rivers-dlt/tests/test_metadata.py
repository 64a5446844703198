import subprocess
import sys
import time

import dlt
import pyarrow as pa
import rivers as rs
from rivers._core import AutomationDaemon
from rivers.integrations.dlt import DltSourceAssets, dlt_assets

from postgres import wait_for
from runs import Repo
from warehouse import Shop, growing, plain, rows, source, upto


def test_first_second_and_idle_run(house):
    data = rows(3)
    repo = house.repo(lambda: source(growing("Order Items", lambda: data)))
    outcome = repo.run().ok()
    first = outcome.green["shop_Order Items"]
    assert next(iter(first)) == "dlt/rows_loaded"
    assert first.pop("dlt/duration") > 0
    assert [first.pop("dlt/load_id")] == house.ids("order_items", "distinct _dlt_load_id")
    columns = first.pop("dlt/columns")
    assert columns["order_items"]["id"] == columns["order_items__tags"]["value"] == "bigint"
    assert first == {
        "dlt/rows_loaded": 3,
        "dlt/dataset": house.dataset,
        "dlt/tables": [f"{house.dataset}.order_items", f"{house.dataset}.order_items__tags"],
        "dlt/row_counts": {"order_items": 3, "order_items__tags": 6},
        "dlt/new_tables": ["order_items", "order_items__tags"],
        "dlt/new_columns": {},
        "dlt/cursor": 3,
    }
    assert "LOADED" in outcome.log

    data.append({"id": 4, "colour": "red"})
    second = repo.run().ok().green["shop_Order Items"]
    assert second["dlt/row_counts"] == {"order_items": 1, "order_items__tags": 0}
    assert (second["dlt/new_tables"], second["dlt/new_columns"]) == (
        [],
        {"order_items": ["colour"]},
    )

    idle = repo.run().ok().green["shop_Order Items"]
    assert (idle["dlt/rows_loaded"], idle["dlt/cursor"]) == (0, 4)
    assert "dlt/load_id" not in idle
    assert house.ids("order_items") == upto(4)


def test_each_resource_counts_its_own_rows(duck):
    def marked():
        return dlt.mark.with_table_name(rows(4), "both")

    def build():
        return source(
            plain("two", lambda: rows(2), table_name="both"),
            growing("three", lambda: rows(3), table_name="both"),
            plain("marked", marked),
            plain(
                "dynamic", lambda: rows(3), table_name=lambda row: ["even", "both"][row["id"] % 2]
            ),
            plain("arrow", lambda: pa.table({"id": upto(5)})),
        )

    repo = duck.repo(build)
    counts = {"shop_two": 2, "shop_three": 3, "shop_marked": 4, "shop_dynamic": 3, "shop_arrow": 5}
    assert repo.run().ok().each("dlt/rows_loaded") == counts
    assert len(duck.ids("both")) == 11
    assert repo.run().ok().each("dlt/rows_loaded") == counts | {"shop_three": 0}


def test_rows_that_a_contract_discards_do_not_count(duck):
    data = [{"id": 1}]
    load = {"schema_contract": {"columns": "discard_row"}}
    repo = duck.repo(lambda: source(growing("a", lambda: data)), load=load)
    repo.run().ok()
    data += [{"id": 2}, {"id": 3, "new": 1}]
    assert repo.run().ok().each("dlt/rows_loaded") == {"shop_a": 1}
    assert duck.ids("a") == [1, 2]


def test_the_dataset_is_the_one_that_exists(duck, monkeypatch):
    monkeypatch.setenv("USE_SINGLE_DATASET", "false")
    load = {"dataset_name": "My Data"}
    for name, dataset in [("shop", "my_data"), ("other", "my_data_other")]:
        repo = duck.repo(
            lambda name=name: source(plain("a", lambda: rows(1)), name=name), load=load
        )
        assert repo.run().ok().each("dlt/dataset") == {f"{name}_a": dataset}
        assert duck.ids("a", dataset=dataset) == [1]


def test_the_data_version_changes_only_with_the_tables(duck):
    @rs.Asset(deps=[rs.AssetDef.dep("shop_a")])
    def report():
        return 1

    shop = Shop()
    repo = Repo(duck.asset(shop), report)
    first = repo.run().ok().versions["shop_a"]
    duck.lose_disk()
    assert repo.run("shop_a").ok().versions["shop_a"] == first
    assert repo.status("report") == "UpToDate"
    shop.count = 11
    assert repo.run("shop_b").ok().versions["shop_b"] != first
    assert repo.run("shop_a").ok().versions["shop_a"] != first
    assert repo.status("report") == "Stale"


def test_an_empty_replace_is_a_change(duck):
    data = rows(2)
    repo = duck.repo(lambda: source(plain("a", lambda: data, write_disposition="replace")))
    first = repo.run().ok().versions
    data.clear()
    outcome = repo.run().ok()
    assert outcome.versions != first
    assert outcome.each("dlt/rows_loaded") == {"shop_a": 0}
    assert duck.ids("a") == duck.ids("a__tags", "value") == []


def test_a_shared_table_changes_the_version_of_each_writer(duck):
    repo = duck.repo(
        lambda: source(
            growing("a", lambda: rows(1), table_name="t"),
            plain("b", lambda: rows(1), table_name="t"),
        )
    )
    first = repo.run().ok().versions["shop_a"]
    assert repo.run("shop_a").ok().versions["shop_a"] == first
    repo.run("shop_b").ok()
    assert repo.run("shop_a").ok().versions["shop_a"] != first


def test_stored_formats_stay_readable(duck):
    """Users' state and staleness depend on these; changing them needs a migration."""
    outcome = duck.repo(lambda: source(plain("a", lambda: rows(1)), plain("none", list))).run().ok()
    stamp = {"version": outcome.green["shop_a"]["dlt/load_id"], "tables": ["a"]}
    stamp["fields"] = {"id": 1, "tags": 1}  # optional; test_upgrade opens stamps without it
    assert duck.pipeline().state["sources"]["shop"]["resources"]["a"] == {"rivers": stamp}
    assert outcome.versions["shop_none"] == "5feceb66ffc86f38"


def test_a_destination_without_sql(tmp_path):
    defined = DltSourceAssets(Shop(2)())

    @defined.assets()
    def asset(context: rs.AssetExecutionContext):
        lake = dlt.destinations.filesystem(str(tmp_path / "lake"))
        yield from defined.load(context, dlt.pipeline("lake", destination=lake, dataset_name="raw"))

    repo = Repo(asset)
    assert repo.run().ok().green["shop_a"]["dlt/tables"] == ["raw.a", "raw.a__tags"]
    assert repo.run().ok().each("dlt/rows_loaded") == {"shop_a": 0, "shop_b": 0}
    assert len(list(tmp_path.glob("lake/raw/a/*"))) == 1


def test_dlts_commands_describe_the_last_run(duck):
    def command(verb):
        arguments = ["-m", "dlt", "pipeline", "--pipelines-dir", duck.folder, "shop", verb]
        return subprocess.run([sys.executable, *arguments], capture_output=True, text=True).stdout

    duck.repo(Shop()).run().ok()
    duck.lose_disk()
    load_id = duck.repo(Shop(20)).run().ok().green["shop_a"]["dlt/load_id"]
    info, trace = command("info"), command("trace")
    assert "a with 2 table(s) and 2 resource state slot(s)" in info
    assert "Has 1 completed load packages" in info
    assert load_id in info
    assert all(f"Step {step} COMPLETED" in trace for step in ("extract", "normalize", "load"))
    assert f"Load package {load_id} is LOADED" in trace
    assert duck.pipeline().last_trace.last_normalize_info.row_counts["a"] == 10


def test_long_loads_log_their_progress_now_and_then(duck, monkeypatch):
    @dlt.resource
    def slow():
        for row in rows(60):
            time.sleep(0.02)
            yield row

    monkeypatch.setattr("rivers_dlt._dlt.progress.PROGRESS_SECONDS", 0.5)
    log = duck.repo(lambda: source(slow)).run().ok().log
    assert 1 <= log.count("Extract shop: slow") <= 10


def test_automation_can_run_downstream_only_when_the_data_changed(duck):
    shop, reports, when = Shop(1), [], rs.AutomationCondition
    on_change = when.any_deps_match(when.data_version_changed()).since_last_handled()

    @rs.Asset(deps=[rs.AssetDef.dep("shop_a")], automation_condition=on_change)
    def report() -> rs.Materialization:
        reports.append(shop.count)
        return rs.Materialization()

    repo = Repo(dlt_assets(shop, duck.pipeline), report)
    daemon = AutomationDaemon(repo.repo, repo.repo.storage, condition_eval_interval="100ms")
    daemon.start()
    try:
        for shop.count in (1, 1, 2):
            repo.run("shop_a").ok()
            wait_for(lambda: shop.count in reports)
            time.sleep(1)
    finally:
        daemon.stop()
    assert reports == [1, 2]
