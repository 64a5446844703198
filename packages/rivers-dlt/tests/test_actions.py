"""Actions leave nothing half done."""

import dlt
import pyarrow as pa
import pytest
import rivers as rs
from rivers.integrations.dlt import dlt_assets, output_def

from runs import Repo
from warehouse import growing, plain, rows, source


def tied(reads):
    parent = growing("a", lambda: reads.append(1) or rows(2))
    return source(parent, dlt.transformer(lambda page: page, name="b", data_from=parent))


@pytest.mark.parametrize("how", ["selected", "include_tied"])
def test_a_drop_unmaterializes_every_tied_output(duck, how):
    repo = duck.with_actions(lambda: tied([]))
    repo.run().ok()
    if how == "selected":
        repo.act("drop", "shop_a", "shop_b").ok()
    else:
        config = {"assets": {"shop_a": {"config": {"include_tied": True}}}}
        repo.act("drop", "shop_a", config=config).ok()
    assert duck.tables() == set()
    assert [repo.status(name) for name in ("shop_a", "shop_b")] == ["Missing"] * 2
    repo.run().ok()
    assert duck.ids("a") == duck.ids("b") == [1, 2]


def test_selected_tied_outputs_are_refreshed_in_one_read(duck):
    reads = []
    repo = duck.with_actions(lambda: tied(reads))
    outcome = repo.act("full_refresh", "shop_a", "shop_b").ok()
    assert outcome.each("dlt/rows_loaded") == {"shop_a": 2, "shop_b": 2}
    assert len(reads) == 1


@pytest.mark.parametrize("action", ["full_refresh", "drop"])
def test_selected_outputs_are_served_by_one_load(duck, action):
    count = [2]
    leave = rs.AssetAction(action, rs.Outcome.Unchanged)(lambda context: None)

    def output(resource):
        return output_def(resource, actions=[leave] * (resource.name == "c"))

    def build():
        return source(*(growing(name, lambda: rows(count[0])) for name in "abcd"))

    repo = duck.with_actions(build, asset_def_fn=output)
    repo.run().ok()
    count[0] = 1
    repo.act(action, "shop_a", "shop_b", "shop_c").ok()
    assert len(duck.ids("_dlt_loads", "load_id")) == 2
    assert duck.ids("c") == duck.ids("d") == [1, 2]
    if action == "drop":
        assert not duck.tables() & {"a", "b"}
    else:
        assert duck.ids("a") == duck.ids("b") == [1]


def test_a_refresh_that_fails_spares_the_other_selected_outputs(duck):
    pages = {name: rows(2) for name in "abc"}
    repo = duck.with_actions(lambda: source(*(growing(n, lambda n=n: pages[n]) for n in "abc")))
    repo.run().ok()
    pages.clear()
    pages.update(a=rows(1), c=rows(1))
    outcome = repo.act("full_refresh", "shop_a", "shop_b", "shop_c")
    assert list(outcome.failed) == ["shop_b"]
    assert [duck.ids(name) for name in "abc"] == [[1], [1, 2], [1]]


@pytest.mark.parametrize("other", ["source", "arrow", "pipeline"])
def test_another_sources_rows_are_never_cleared(house, other):
    def asset(name, row, source_name, pipeline):
        page = pa.Table.from_pylist([row]) if other == "arrow" else [row]
        build = lambda: source(plain(name, lambda: page, table_name="t"), name=source_name)  # noqa: E731
        return dlt_assets(build, lambda: house.pipeline(pipeline), name=name)

    second = ("shop", "second") if other == "pipeline" else ("more", "shop")
    repo = Repo(asset("a", {"id": 1}, "shop", "shop"), asset("b", {"id": 2}, *second))
    repo.run().ok()
    for action in ("drop", "full_refresh"):
        assert "also holds rows of" in repo.act(action, "shop_a").error
    assert house.ids("t") == [1, 2]
    house.query("drop table raw.t")
    repo.act("drop", "shop_a", f"{second[0]}_b").ok()
    repo.run().ok()
    assert house.ids("t") == [1, 2]
