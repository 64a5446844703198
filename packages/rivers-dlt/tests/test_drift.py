"""A source that changes shape is seen."""

import sqlite3

import dlt
import pyarrow as pa
import pytest
from dlt.sources.sql_database import sql_database
from pydantic import BaseModel

from warehouse import Queue, growing, needs_abort, plain, source, upto

CHANGES = {
    "new column a.city (text)": {"city": "Oslo"},
    "variant column a.age__v_text (text)": {"age": "old"},
    "new nested table a__pets": {"pets": ["cat"]},
}


@pytest.mark.parametrize("drift", CHANGES)
def test_drift_is_reported_once(duck, drift):
    rows = [{"id": 1, "age": 1, "note": "x"}]
    repo = duck.with_actions(lambda: source(growing("a", lambda: rows)))
    assert not repo.run().ok().each("dlt/drift")
    rows.append({"id": 2, "age": 2})  # it merely leaves one out
    assert not repo.run().ok().each("dlt/drift")
    rows.append({"id": 3} | CHANGES[drift])
    outcome = repo.run().ok()
    assert outcome.each("dlt/drift") == {"shop_a": drift}
    assert "dlt/drift" in list(outcome.green["shop_a"])[:3]
    assert drift in outcome.log
    rows.append({"id": 4} | CHANGES[drift])
    assert not repo.run().ok().each("dlt/drift")


@pytest.mark.parametrize("backend", ["sqlalchemy", "pyarrow"])
@pytest.mark.parametrize("on_drift", ["warn", "fail"])
@pytest.mark.parametrize(
    ("columns", "drift"),
    [("id int", "vanished column a.age"), ("id int, age text", "retyped column a.age")],
)
def test_a_sql_table_changes(duck, backend, on_drift, columns, drift):
    origin = sqlite3.connect("origin.db")
    origin.executescript("create table a (id int, age int); insert into a values (1, 1)")
    options = {"on_drift": on_drift, "run_kwargs": {"write_disposition": "replace"}}
    repo = duck.with_actions(
        lambda: sql_database("sqlite:///origin.db", backend=backend), **options
    )
    repo.run().ok()
    origin.executescript(f"drop table a; create table a ({columns}); insert into a (id) values (2)")
    outcome = repo.run()
    assert drift in (outcome.error if on_drift == "fail" else str(outcome.each("dlt/drift")))
    assert duck.ids("a") == [1 if on_drift == "fail" else 2]


def test_arrow_data_loses_a_column(duck):
    pages = [pa.table({"id": [1], "age": [1]}), pa.table({"id": [2]})]
    repo = duck.with_actions(lambda: source(dlt.resource(pages, name="a")))
    repo.run().ok()
    assert not repo.run().ok().each("dlt/drift")
    del pages[0]
    assert repo.run().ok().each("dlt/drift") == {"shop_a": "vanished column a.age"}


@pytest.mark.parametrize("loader", ["ours", pytest.param("dlts", marks=needs_abort)])
def test_fail_keeps_that_outputs_rows_out(house, loader, monkeypatch):
    monkeypatch.setenv("USE_SINGLE_DATASET", str(loader == "ours"))
    rows = {name: [{"id": 1}] for name in "ab"}

    def build():
        return source(*(growing(name, rows[name].copy) for name in "ab"))

    repo = house.with_actions(build, on_drift="fail")
    repo.run().ok()
    rows["a"].append({"id": 2, "city": "Oslo"})
    rows["b"].append({"id": 2})
    for _ in range(3):
        outcome = repo.run()
        assert set(outcome.green) == {"shop_b"}
        assert "new column a.city" in outcome.failed["shop_a"]
    assert (house.ids("a"), house.ids("b")) == ([1], [1, 2])
    assert house.with_actions(build).run().ok().each("dlt/drift").keys() == {"shop_a"}
    repo.run().ok()
    assert house.ids("a") == [1, 2]


@needs_abort
def test_on_dlts_loader_a_queue_loads_beside_an_output_that_fails(duck, monkeypatch):
    monkeypatch.setenv("USE_SINGLE_DATASET", "false")
    rows, queue = [{"id": 1}], Queue([{"id": 1}])
    repo = duck.with_actions(
        lambda: source(plain("q", queue.drain), growing("a", rows.copy)), on_drift="fail"
    )
    repo.run().ok()
    rows.append({"id": 2, "city": "Oslo"})
    for number in (2, 3):
        queue.append({"id": number})
        assert set(repo.run().failed) == {"shop_a"}
    assert (duck.ids("a"), duck.ids("q")) == ([1], [1, 2, 3])


def test_a_read_without_rows_loses_no_column(duck):
    pages = [pa.table({"id": [1], "age": [1]})]
    hints = {"columns": {"id": {"data_type": "bigint"}}}
    repo = duck.with_actions(lambda: source(dlt.resource(pages, name="a", **hints)))
    repo.run().ok()
    pages.clear()
    assert not repo.run().ok().each("dlt/drift")


@pytest.mark.parametrize("loader", ["ours", "dlts"])
@pytest.mark.parametrize("on_drift", ["warn", "fail"])
def test_a_key_of_plain_dicts_vanishes(duck, on_drift, loader, monkeypatch):
    monkeypatch.setenv("USE_SINGLE_DATASET", str(loader == "ours"))
    pages = [[{"id": n, "Age": 1, "note": "x"} for n in upto(20)], [{"id": 21, "Age": 1}]]

    def build():
        return source(dlt.resource(pages, name="a", write_disposition="replace"))

    repo = duck.with_actions(build, on_drift=on_drift)
    repo.run().ok()
    pages[:] = [[{"id": 3}], [{"id": 4}]]
    if on_drift == "fail":
        assert all("vanished column a.age." in repo.run().error for _ in range(2))
        assert duck.ids("a") == upto(21)
    else:
        assert repo.run().ok().each("dlt/drift") == {"shop_a": "vanished column a.age"}
        assert not repo.run().ok().each("dlt/drift")


@pytest.mark.parametrize(
    ("reads", "reported_in"),
    [("xx--", [3]), ("xx-x--", []), ("x---", []), ("xx..-.-x--", [6]), ("-xx--", [4])],
)
def test_a_key_vanishes_once_two_pages_in_a_row_lack_it(duck, reads, reported_in):
    rows, reported = [], []
    repo = duck.with_actions(lambda: source(plain("a", rows.copy)))
    for number, read in enumerate(reads):
        rows[:] = {"x": [{"id": 1, "age": 1}] * 10, "-": [{"id": 1}], ".": []}[read]
        reported += [number] * ("vanished" in str(repo.run().ok().each("dlt/drift")))
    assert reported == reported_in


def test_only_a_key_that_made_a_column_can_vanish(duck):
    known = {"id": 1, "home": {"city": "Oslo"}, "pets": ["cat"]}
    pages, options = [[known] * 20], {}
    repo = duck.with_actions(lambda: source(dlt.resource(pages, name="a", **options)))
    repo.run().ok()
    pages[:], options["schema_contract"] = [[known | {"x": 1}] * 20], {"columns": "discard_value"}
    repo.run().ok()
    pages[:] = [[{"id": 2}]] * 2
    drift = repo.run().ok().each("dlt/drift")
    assert drift == {"shop_a": "vanished column a.home; vanished column a.pets"}


@needs_abort
class TestQueuesOnDltsLoader:
    @pytest.fixture(autouse=True)
    def _drifted(self, duck, monkeypatch):
        monkeypatch.setattr("rivers_dlt._databases.TransactionalDatabase.commits_once", False)
        self.queues = {name: Queue([{"id": 1}]) for name in "pq"}
        self.rows = [{"id": 1}]
        self.repo = duck.with_actions(self.build, on_drift="fail")
        self.first = self.repo.run().ok().versions
        self.add(2, city="Oslo")

    def build(self):
        queues = (plain(name, queue.drain) for name, queue in self.queues.items())
        return source(*queues, growing("a", self.rows.copy))

    def add(self, number, **fields):
        self.queues["q"].append({"id": number} | fields)
        for rows in (self.queues["p"], self.rows):
            rows.append({"id": number})

    def assert_accepted(self, duck, count):
        outcome = duck.with_actions(self.build).run().ok()
        assert [duck.ids(table) for table in "apq"] == [upto(count)] * 3
        assert "new column q.city" in outcome.each("dlt/drift")["shop_q"]
        assert outcome.versions["shop_q"] != self.first["shop_q"]
        unknown = "_dlt_load_id not in (select load_id from raw._dlt_loads)"
        assert not duck.query(f"select id from raw.q where {unknown}")
        self.repo.run().ok()
        assert duck.ids("q") == upto(count)

    def test_the_others_keep_loading(self, duck):
        for count in (2, 3, 4):
            outcome = self.repo.run()
            assert set(outcome.green) == {"shop_a", "shop_p"}
            assert "new column q.city" in outcome.failed["shop_q"]
            assert [duck.ids(table) for table in "apq"] == [upto(count), upto(count), [1]]
            self.add(count + 1)
        self.assert_accepted(duck, 5)

    @pytest.mark.parametrize("step", ["normalize", "abort_packages", "load"])
    @pytest.mark.parametrize("on_drift", ["warn", "fail"])
    @pytest.mark.parametrize("earlier_runs", [0, 1])
    def test_a_run_that_breaks_off_loses_nothing(
        self, duck, monkeypatch, step, on_drift, earlier_runs
    ):
        for _ in range(earlier_runs):
            self.repo.run()
        with monkeypatch.context() as patched:
            patched.setattr(dlt.Pipeline, step, lambda *_: 1 / 0)
            assert self.repo.run().failed
        if on_drift == "fail":
            assert set(self.repo.run().failed) == {"shop_q"}
        self.assert_accepted(duck, 2)

    def test_plain_dlt_finishes_the_package(self, duck, monkeypatch):
        with monkeypatch.context() as patched:
            patched.setattr(dlt.Pipeline, "normalize", lambda *_: 1 / 0)
            assert self.repo.run().failed
        duck.pipeline().run()
        self.repo.run().ok()
        assert [duck.ids(table) for table in "apq"] == [[1, 2]] * 3

    @pytest.mark.parametrize(("action", "left"), [("discard_pending", [1]), ("full_refresh", [])])
    def test_an_action_gives_the_rows_up(self, duck, action, left):
        self.repo.run()
        self.queues["q"].append({"id": 3})
        self.repo.act(action, "shop_q").ok()
        self.repo.run().ok()
        assert duck.ids("q") == [*left, 3]


@needs_abort
def test_on_dlts_loader_a_position_waits_with_its_rows(duck, monkeypatch):
    monkeypatch.setenv("USE_SINGLE_DATASET", "false")
    rows = [{"id": 1}]

    def read():
        state = dlt.current.resource_state()
        start, state["read"] = state.get("read", 0), len(rows)
        return rows[start:]

    def build():
        return source(plain("a", read), growing("b", lambda: [{"id": r["id"]} for r in rows]))

    repo = duck.with_actions(build, on_drift="fail")
    repo.run().ok()
    rows.append({"id": 2, "city": "Oslo"})
    assert [set(repo.run().green) for _ in range(2)] == [{"shop_b"}] * 2
    for house in (duck.elsewhere(), duck):
        house.with_actions(build).run().ok()
        assert duck.ids("a") == duck.ids("b") == [1, 2]


def test_fail_loses_no_row_of_a_queue(duck):
    queue = Queue([{"id": 1}])

    def build():
        return source(plain("q", queue.drain))

    repo = duck.with_actions(build, on_drift="fail")
    repo.run().ok()
    queue.append({"id": 2, "city": "Oslo"})
    assert all(repo.run().failed for _ in range(2))
    duck.with_actions(lambda: source(plain("other", list), name="other")).run().ok()
    assert duck.ids("q") == [1]
    duck.with_actions(build).run().ok()
    assert duck.ids("q") == [1, 2]


class Row(BaseModel):
    id: int


@pytest.mark.parametrize("hints", [{}, {"columns": Row}], ids=["normalizer", "model"])
@pytest.mark.parametrize("good", [0, 1])
def test_rows_that_a_contract_drops_are_counted(duck, hints, good):
    rows = [{"id": 1}]
    contract = {"data_type": "discard_row"}
    repo = duck.with_actions(
        lambda: source(plain("a", rows.copy, schema_contract=contract, **hints))
    )
    assert not repo.run().ok().each("dlt/rows_discarded")
    rows[:] = [{"id": "x"}, {"id": "y"}] + [{"id": 2}] * good
    loaded = repo.run().ok().green["shop_a"]
    assert (loaded["dlt/rows_loaded"], loaded["dlt/rows_discarded"]) == (good, 2)


def test_the_error_of_fail_has_a_public_name(duck):
    rows = [{"id": 1}]
    repo = duck.with_actions(lambda: source(growing("a", rows.copy)), on_drift="fail")
    repo.run().ok()
    rows.append({"id": 2, "city": "Oslo"})
    stored = repo.run().stored
    assert "rivers_dlt.errors.DriftError" in stored
    assert "rivers_dlt._plan.drift.DriftError" not in stored
    assert duck.ids("a") == [1]
