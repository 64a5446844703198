"""Several machines load one dataset. The destination is all that they share."""

from concurrent.futures import ThreadPoolExecutor
from threading import Barrier, Event

import dlt
import pyarrow as pa
import pytest
import rivers as rs
from rivers.integrations.dlt import dlt_assets

import jobs
from runs import Repo
from warehouse import Queue, Shop, assert_exact, growing, plain, rows, source, upto

SCD2 = {"disposition": "merge", "strategy": "scd2"}


def meanwhile(work):
    """Does the work once, in the midst of an extraction, as another process would."""
    due = [work]

    def then(value):
        if due:
            with ThreadPoolExecutor(1) as pool:
                pool.submit(due.pop()).result()
        return value

    return then


@pytest.mark.parametrize("kind", ["cursor", "no-cursor", "queue", "scd2"])
def test_old_held_rows_do_not_undo_newer_values(house, kind):
    data = Queue()

    def build():
        read = data.drain if kind == "queue" else lambda: list(data)
        cursor = dlt.sources.incremental("v") if kind == "cursor" else None
        disposition = SCD2 if kind == "scd2" else "merge"
        table = plain("b", read, write_disposition=disposition, primary_key="id")
        return source(table.apply_hints(incremental=cursor))

    def run(machine, version, *ids):
        data[:] = [{"id": n, "v": version, "tags": [version]} for n in ids]
        return machine.repo(build).run()

    run(house, 1, 1).ok()
    house.refuse("b")
    assert run(house, 2, 1, 11).failed
    house.mend("b")
    run(house.elsewhere(), 3, *([1] if kind == "queue" else [1, 11])).ok()
    house.repo(build).run().ok()
    if kind == "scd2":
        history = house.query(
            "select id, v, _dlt_valid_from, _dlt_valid_to from raw.b order by 1, 2"
        )
        assert [row[:2] for row in history] == [(1, 1), (1, 3), (11, 3)]
        assert history[0][2] < history[0][3] == history[1][2]
        assert history[1][3] is history[2][3] is None
    else:
        values = [3, 2 if kind == "queue" else 3]
        assert house.query("select id, v from raw.b order by 1") == [
            (1, values[0]),
            (11, values[1]),
        ]
        assert house.ids("b__tags", "value") == sorted(values)


def test_all_connections_are_cut_while_one_machine_extracts(served):
    house, database = served

    def other():
        database.cut_connections()
        house.elsewhere().repo(Shop(20)).run().ok()

    house.repo(Shop()).run().ok()
    then = meanwhile(other)
    outcome = house.repo(lambda: source(growing("a", lambda: then(rows(25))), Shop(20)().b)).run()
    assert outcome.ok().each("dlt/rows_loaded") == {"shop_a": 5, "shop_b": 0}
    assert_exact(house, 25, "a")
    assert_exact(house, 20, "b")


@pytest.mark.parametrize("disposition", ["replace", "merge", SCD2], ids=str)
def test_a_slow_read_does_not_undo_a_later_one(duck, disposition):
    version = [1]

    def build(then=lambda rows: rows):
        def read():
            return then([{"id": 1, "v": version[0]}])

        return source(plain("a", read, write_disposition=disposition, primary_key="id"))

    def other():
        version[0] = 2
        duck.elsewhere().repo(build).run().ok()

    then = meanwhile(other)
    duck.repo(lambda: build(then)).run().ok()
    assert duck.ids("a", "v") == [2]


def test_a_position_that_a_resource_keeps_by_hand(duck):
    def build(then=lambda rows: rows):
        def read():
            state = dlt.current.resource_state()
            seen, state["seen"] = state.get("seen", 0), 10
            return then(rows(10)[seen:])

        return source(plain("a", read))

    then = meanwhile(lambda: duck.elsewhere().repo(build).run().ok())
    duck.repo(lambda: build(then)).run().ok()
    assert_exact(duck, 10, "a")


def test_rows_that_may_come_from_a_queue_are_not_dropped_for_the_sources_state(duck):
    def build(count, then=lambda rows: rows):
        def read():
            dlt.current.source_state()["token"] = count
            return then(rows(count))

        return source(plain("a", read))

    then = meanwhile(lambda: duck.elsewhere().repo(lambda: build(1)).run().ok())
    assert "PendingPackageError" in duck.repo(lambda: build(2, then)).run().error
    assert duck.held()
    assert duck.ids("a") == [1]


def test_one_clock_is_a_minute_ahead(house):
    def build():
        return source(growing("a", lambda: data), Shop(len(data))().b)

    jobs.load_with_fast_clock(house.elsewhere(), 10)
    for count in (20, 30):
        data = [row | {"notes": ["new"]} if row["id"] == 15 else row for row in rows(count)]
        house.lose_disk()
        house.repo(build).run().ok()
    house.elsewhere("plain").pipeline().run(build())
    assert_exact(house, 30)
    house.lose_disk()
    assert "a__notes" in house.repo(build).run().ok().green["shop_a"]["dlt/columns"]
    recorded = house.ids("_dlt_loads", "load_id")
    assert set(house.ids("a", "_dlt_load_id")) <= set(recorded)


def test_a_fast_clock_leaves_a_sound_history(duck):
    def build():
        return source(plain("a", lambda: [{"id": 99}], write_disposition=SCD2))

    jobs.load_with_fast_clock(duck.elsewhere(), 1, write_disposition=SCD2)
    duck.repo(build).run().ok()
    assert duck.query("select _dlt_valid_from < _dlt_valid_to from raw.a where id = 1") == [(True,)]


def test_two_runs_add_columns_and_nested_tables_at_once(house):
    def build(read):
        return lambda: source(plain("a", read))

    house.repo(build(lambda: [{"id": 1}])).run().ok()
    theirs = [{"id": 2, "both": "text", "theirs": 1, "list": [1]}]
    then = meanwhile(lambda: house.elsewhere().repo(build(lambda: theirs)).run().ok())
    ours = [{"id": 3, "both": 1.5, "ours": 1, "array": [1]}]
    columns = house.repo(build(lambda: then(ours))).run().ok().green["shop_a"]["dlt/columns"]
    assert set(columns) == {"a", "a__list", "a__array"}
    assert {"ours", "theirs"} < set(columns["a"])
    assert house.query("select a.both from raw.a a order by id") == [(None,), ("text",), ("1.5",)]


def test_pipelines_of_one_dataset_extract_side_by_side(house):
    barrier = Barrier(2, timeout=30)

    def run(name):
        table = growing(name, lambda: (barrier.wait(), rows(10))[1])
        Repo(dlt_assets(lambda: source(table, name=name), lambda: house.pipeline(name))).run().ok()

    with ThreadPoolExecutor(2) as pool:
        list(pool.map(run, "ab"))
    assert_exact(house, 10)


def test_a_downstream_read_waits_for_no_extraction(house):
    extracting, read = Event(), Event()

    def slow():
        extracting.set()
        assert read.wait(30)
        return rows(20)

    @rs.Asset
    def count(shop_a: pa.Table) -> rs.Materialization:
        return rs.Materialization(metadata={"rows": len(shop_a)})

    repo = Repo(dlt_assets(Shop(), house.pipeline), count)
    repo.run().ok()
    with ThreadPoolExecutor(1) as pool:
        load = pool.submit(house.repo(lambda: source(growing("a", slow))).run)
        assert extracting.wait(30)
        assert repo.run("count").ok().each("rows") == {"count": 10}
        read.set()
        load.result().ok()
    assert house.ids("a") == upto(20)


def test_a_connection_that_is_cut_while_the_server_is_identified(served):
    """It must not pass for another product, where dlt's own loader would store a stale state."""
    house, server = served
    shop = Shop(2)
    house.with_actions(shop).run().ok()
    shop.count = 3

    def cut(original, database, text, *values):
        if "version()" in text:
            server.cut_connections()
        return original(database, text, *values)

    with jobs.patch("rivers_dlt._databases.base:Database.query", cut):
        assert not house.with_actions(shop).run().green
    assert_exact(house, 2)
    house.with_actions(shop).run().ok()
    assert_exact(house, 3)
