"""Running some outputs must not cost the others any rows."""

import dlt
import pytest

from warehouse import Shop, growing, plain, rows, source, upto


class Family:
    """`child` transforms the rows of `parent`."""

    def __init__(self, make=growing):
        self.count, self.make = 10, make

    def __call__(self):
        parent = self.make("parent", lambda: rows(self.count))

        @dlt.transformer(data_from=parent)
        def child(page):
            yield page

        return source(parent, child, growing("other", lambda: rows(self.count)))


@pytest.mark.parametrize(("alone", "companion"), [("child", "parent"), ("parent", "child")])
def test_resources_that_share_a_cursor_load_together(duck, alone, companion):
    family = Family()
    repo = duck.repo(family)
    outcome = repo.run(f"shop_{alone}").ok()
    assert outcome.each("dlt/rows_loaded") == {f"shop_{alone}": 10}
    assert f"Also loading {companion}" in outcome.log
    assert "other" not in duck.tables()
    family.count = 20
    repo.run().ok()
    assert duck.ids("parent") == duck.ids("child") == upto(20)


def test_a_parent_without_a_cursor_only_feeds_its_child(duck):
    duck.repo(Family(plain)).run("shop_child").ok()
    assert duck.tables() == {"child", "child__tags"}


@pytest.mark.parametrize("table", ["both", lambda row: "both"])
def test_replace_resources_that_share_a_table_load_together(duck, table):
    hints = {"table_name": table, "write_disposition": "replace"}
    repo = duck.repo(
        lambda: source(
            plain("a", lambda: rows(2), **hints), plain("b", lambda: rows(5)[2:], **hints)
        )
    )
    repo.run().ok()
    for name in ("shop_a", "shop_b"):
        repo.run(name).ok()
        assert duck.ids("both") == upto(5)


def test_run_arguments_reach_dlt(duck):
    load = {"write_disposition": "replace", "loader_file_format": "parquet"}
    repo = duck.repo(Shop(), load=load)
    load_id = repo.run().ok().green["shop_a"]["dlt/load_id"]
    done = duck.pipeline().get_load_package_info(load_id).jobs["completed_jobs"]
    assert "parquet" in {job.job_file_info.file_format for job in done}
    assert repo.run("shop_a").ok().each("dlt/rows_loaded") == {"shop_a": 10}
    assert duck.ids("a") == duck.ids("b") == upto(10)


@pytest.mark.parametrize("refresh", ["drop_sources", "drop_resources", "drop_data"])
@pytest.mark.parametrize("decompose", [False, True])
def test_a_refresh_spares_what_is_not_selected(duck, refresh, decompose):
    shop, load = Shop(), {"decompose": decompose}
    repo = duck.repo(shop, load=load)
    repo.run().ok()
    shop.count, load["refresh"] = 3, refresh
    repo.run("shop_a").ok()
    assert (duck.ids("a"), duck.ids("b")) == (upto(3), upto(10))
    repo.run().ok()
    assert duck.ids("a") == duck.ids("b") == upto(3)


def test_the_pipelines_own_refresh_spares_them_too(duck, monkeypatch):
    repo = duck.repo(Shop())
    repo.run().ok()
    monkeypatch.setenv("PIPELINES__SHOP__REFRESH", "drop_sources")
    assert repo.run("shop_a").ok().each("dlt/rows_loaded") == {"shop_a": 10}
    assert duck.ids("a") == duck.ids("b") == upto(10)


def test_refreshing_a_child_spares_its_parent(duck):
    load = {"refresh": None}
    repo = duck.repo(Family(plain), load=load)
    repo.run().ok()
    load["refresh"] = "drop_resources"
    repo.run("shop_child").ok()
    assert duck.ids("parent") == duck.ids("child") == upto(10)


@pytest.mark.parametrize("option", [{"refresh": "drop_data"}, {"write_disposition": "replace"}])
def test_a_refresh_that_would_clear_another_output_is_refused(duck, option):
    load = {"refresh": None}
    repo = duck.repo(Family(), load=load)
    repo.run().ok()
    load.update(option)
    assert "also clear the data of parent" in repo.run("shop_child").error
    assert duck.ids("parent") == duck.ids("child") == upto(10)


def test_decompose_confines_a_broken_endpoint(duck):
    def build():
        return source(plain("broken", lambda: 1 / 0), *Family()().resources.values())

    assert duck.repo(build).run().green == {}
    outcome = duck.repo(build, load={"decompose": True}).run()
    assert list(outcome.failed) == ["shop_broken"]
    assert "division by zero" in outcome.error
    assert duck.ids("parent") == duck.ids("child") == duck.ids("other") == upto(10)
