"""After a refusal and a plain rerun, each row is there once."""

import errno
from concurrent.futures import ThreadPoolExecutor
from pathlib import Path

import dlt
import pytest
from dlt.sources.sql_database import sql_database
from rivers.integrations.dlt import dlt_assets

import jobs
from runs import Repo
from warehouse import Queue, Shop, Warehouse, assert_exact, growing, plain, rows, source, upto


@pytest.mark.parametrize(
    ("disposition", "refused", "disk"),
    [("append", "b", "kept"), ("append", "b__tags", "lost"), ("merge", "b__tags", "kept")],
)
def test_one_table_is_refused(house, disk, refused, disposition):
    shop = Shop(write_disposition=disposition, primary_key="id")
    repo = house.repo(shop)
    repo.run().ok()
    shop.count = 20
    house.refuse(refused, "id > 10" if refused == "b" else "value > 10")
    failed = repo.run()
    assert "PipelineStepFailed" in failed.failed["shop_b"]
    assert "refusal" in failed.error
    assert failed.each("dlt/rows_loaded") == {"shop_a": 10}
    assert_exact(house, 20, "a")
    assert_exact(house, 10, "b")

    house.mend(refused)
    if disk == "lost":
        house.lose_disk()
    assert repo.run().ok().each("dlt/rows_loaded") == {"shop_a": 0, "shop_b": 10}
    assert_exact(house, 20)
    assert repo.run().ok().each("dlt/rows_loaded") == {"shop_a": 0, "shop_b": 0}
    assert not house.held()


def test_a_refusal_that_comes_only_with_the_commit(post):
    shop = Shop()
    repo = post.repo(shop)
    repo.run().ok()
    post.query("create table known (id bigint primary key)")
    post.query(
        "alter table raw.b add foreign key (id) references known initially deferred not valid"
    )
    shop.count = 20
    assert list(repo.run().failed) == ["shop_b"]
    assert post.ids("a") == upto(20)


def test_an_arrow_append_beside_a_refused_table_on_fresh_disks(house):
    count = 10
    repo = house.repo(lambda: jobs.arrow_shop(count))
    repo.run().ok()
    count = 20
    house.refuse("b")
    house.lose_disk()
    assert list(repo.run().failed) == ["shop_b"]
    house.mend("b")
    house.lose_disk()
    repo.run().ok()
    assert_exact(house, 20)


@pytest.mark.parametrize("disk", ["kept", "lost"])
def test_the_very_first_load_is_refused(house, disk):
    data = [{"id": 1, "n": 1}, {"id": 2, "n": 70_000}]
    columns = {"n": {"data_type": "bigint", "precision": 16}}
    repo = house.repo(lambda: source(growing("a", lambda: data, columns=columns)))
    if house.kind == "sqlite":  # no value overflows there
        house.query("create table raw.a (id bigint, n smallint check (n < 32768))")
    for _ in range(3):
        error = repo.run().error.lower()
        assert "out of range" in error or "check constraint" in error
        if disk == "lost":
            house.lose_disk()
    data[1]["n"] = 2
    repo.run().ok()
    assert house.ids("a", "n") == [1, 2]


@pytest.mark.parametrize("neighbour", ["append", "arrow", "queue"])
def test_a_row_that_can_never_load(post, neighbour):
    def build():
        return source(jobs.shop(neighbour, count)().a, growing("b", lambda: data))

    count, data = 10, rows(10)
    repo = post.repo(build)
    repo.run().ok()
    post.refuse("b", "id = 99")
    count, data = 20, [*rows(19), {"id": 99}]
    assert list(repo.run().failed) == ["shop_b"]
    count = 30
    assert repo.run("shop_a").ok().each("dlt/rows_loaded") == {"shop_a": 10}
    data = rows(30)
    repo.run("shop_b").ok()
    assert_exact(post, 30)


@pytest.mark.parametrize("make", [growing, plain])
def test_a_row_that_breaks_a_contract(house, make):
    data, shop = rows(10), Shop()
    hints = {"write_disposition": "merge", "primary_key": "id"}
    contract = {"schema_contract": {"data_type": "freeze"}}
    repo = house.repo(lambda: source(shop().a, make("b", lambda: data, **hints, **contract)))
    repo.run().ok()
    shop.count, data = 20, [*rows(19), {"id": 20, "tags": ["text"]}]
    for _ in range(2):
        failed = repo.run()
        assert list(failed.failed) == ["shop_b"]
        assert "step=normalize" in failed.error
        assert "abort-packages" not in failed.error
    data = rows(20)
    repo.run().ok()
    assert_exact(house, 20)


@pytest.mark.parametrize(
    ("setting", "value", "error"),
    [
        ("RAISE_ON_FAILED_JOBS", "false", "DestinationHasFailedJobs"),
        ("AUTO_ABORT_ON_TERMINAL_ERROR", "true", "PipelineStepFailed"),
    ],
)
def test_settings_that_make_dlt_give_up_jobs(post, monkeypatch, setting, value, error):
    monkeypatch.setenv(f"LOAD__{setting}", value)
    shop = Shop()
    repo = post.repo(shop)
    repo.run().ok()
    shop.count = 20
    post.refuse("b")
    failed = repo.run()
    assert error in failed.failed["shop_b"]
    assert "shop_a" in failed.green
    post.mend("b")
    repo.run().ok()
    assert_exact(post, 20)


def test_resources_that_share_the_state_of_their_source_fail_together(post):
    def read():
        state = dlt.current.source_state()
        seen, state["seen"] = state.get("seen", 0), shop.count
        return rows(shop.count)[seen:]

    shop = Shop()
    repo = post.repo(lambda: source(shop().a, growing("b", read)))
    repo.run().ok()
    shop.count = 20
    post.refuse("b")
    assert set(repo.run().failed) == {"shop_a", "shop_b"}
    post.mend("b")
    repo.run().ok()
    assert_exact(post, 20)


def test_a_second_source_of_a_pipeline(post):
    post.repo(lambda: source(growing("first", lambda: rows(1)), name="first")).run().ok()
    shop = Shop()
    repo = post.repo(shop)
    repo.run().ok()
    shop.count = 20
    post.refuse("b")
    assert repo.run().failed
    post.mend("b")
    post.lose_disk()
    repo.run().ok()
    post.repo(lambda: source(growing("first", lambda: rows(2)), name="first")).run().ok()
    assert_exact(post, 20)
    assert post.ids("first") == [1, 2]


def test_a_refused_replace_keeps_the_old_rows(house):
    shop = Shop(write_disposition="replace")
    repo = house.repo(shop)
    repo.run().ok()
    shop.count = 20
    house.refuse("b")
    assert list(repo.run().failed) == ["shop_b"]
    assert_exact(house, 10, "b")
    house.mend("b")
    repo.run().ok()
    assert_exact(house, 20)


def test_two_threads_share_a_destination_object(post):
    destination, count = post.destination(), 10

    def repo(name):
        def read():
            return rows(count)

        def pipeline():
            return post.pipeline(name, destination=destination)

        table = plain(name, read, write_disposition="replace")
        return Repo(dlt_assets(lambda: source(table, name=name), pipeline))

    repos, settings = [repo("a"), repo("b")], dict(destination.config_params)
    with ThreadPoolExecutor(2) as pool:
        assert not any(outcome.failed for outcome in pool.map(Repo.run, repos))
        post.refuse("b")
        count = 20
        assert [bool(outcome.failed) for outcome in pool.map(Repo.run, repos)] == [False, True]
    assert_exact(post, 20, "a")
    assert_exact(post, 10, "b")
    assert (destination.config_params, destination.caps_params) == (settings, {})


@pytest.mark.parametrize("strategy", ["insert-from-staging", "staging-optimized"])
def test_the_users_replace_strategy_stays(post, monkeypatch, strategy):
    monkeypatch.setenv("DESTINATION__REPLACE_STRATEGY", strategy)
    for count in (10, 5):
        post.repo(Shop(count, write_disposition="replace")).run().ok()
        assert_exact(post, count)
    assert post.query("select to_regnamespace('raw_staging')::text") == [("raw_staging",)]


def test_a_role_that_owns_one_schema(pg, post):
    pg.query(f"create role {pg.name} login; create schema raw authorization {pg.name}")
    narrow = Warehouse(post.address.replace("loader", pg.name), post.folder)

    def build():
        merged = growing("c", lambda: rows(1), write_disposition="merge", primary_key="id")
        return source(Shop(count)().a, Shop(count, write_disposition="replace")().b, merged)

    for count in (10, 20):
        failed = narrow.repo(build).run()
        assert list(failed.failed) == ["shop_c"]  # as in plain dlt, a merge needs a second one
        assert "permission denied" in failed.error
        assert_exact(post, count)


@pytest.mark.parametrize("fault", ["drop_data", "drop_resources", "action"])
def test_a_refresh_that_fails_while_loading(house, fault):
    shop, load = Shop(), {"refresh": None}
    repo = house.with_actions(shop) if fault == "action" else house.repo(shop, load=load)
    repo.run().ok()
    load["refresh"] = fault
    with jobs.after_each_job(jobs.refuse_nested_rows):
        failed = repo.act("full_refresh", "shop_b") if fault == "action" else repo.run("shop_b")
    assert "nested rows are refused" in failed.error
    can_roll_back = house.kind != "mysql" or fault == "drop_data"
    assert_exact(house, 10 if can_roll_back else 0, "b")
    shop.count, load["refresh"] = 12, None
    assert repo.run("shop_b").ok().each("dlt/rows_loaded") == {"shop_b": 2 if can_roll_back else 12}
    assert_exact(house, 12, "b")


@pytest.mark.parametrize(("dropped", "count"), [("b", 10), ("b", 20), ("b__tags", 10)])
def test_a_table_with_a_cursor_is_dropped_by_hand(house, dropped, count):
    shop = Shop()
    repo = house.with_actions(shop)
    repo.run().ok()
    house.query(f"drop table raw.{dropped}")
    shop.count = count
    for _ in range(3):
        failed = repo.run()
        assert list(failed.failed) == ["shop_b"]
        assert "full_refresh" in failed.error
    assert dropped not in house.tables()
    by_hand = house.repo(shop).run().error
    assert "full_refresh" not in by_hand
    assert 'refresh="drop_resources"' in by_hand
    repo.act("full_refresh", "shop_b").ok()
    repo.run().ok()
    assert_exact(house, count)


def test_a_replace_table_and_a_staging_table_come_back(house):
    def build():
        merged = Shop(count, write_disposition="merge", primary_key="id")().b
        return source(Shop(10, write_disposition="replace")().a, merged)

    count = 10
    repo = house.repo(build)
    repo.run().ok()
    for table in ("raw.a", "raw.a__tags", "raw_staging.b"):
        house.query(f"drop table {table}")
    count = 20
    repo.run().ok()
    assert_exact(house, 10, "a")
    assert_exact(house, 20, "b")
    assert "a__tags" in house.tables()


@pytest.mark.parametrize(("backend", "late"), [("sqlalchemy", False), ("pyarrow", True)])
def test_a_source_table_with_columns_and_no_rows(house, postgres_server, backend, late):
    shop = postgres_server.create()
    shop.query("create table people (id int primary key, name text)")
    url = shop.url.replace("postgresql", "postgresql+psycopg2")

    def build():
        options = {"backend": backend, "defer_table_reflect": late}
        built = sql_database(url, table_names=["people"], **options)
        built.people.apply_hints(incremental=dlt.sources.incremental("id"))
        return built

    repo = house.with_actions(build)
    for _ in range(2):
        repo.run().ok()
        assert house.query("select id, name from raw.people") == []
    repo.act("drop", "sql_database_people").ok()
    assert house.tables() == set()
    repo.run().ok()
    shop.query("insert into people values (1, 'Ada')")
    repo.run().ok()
    assert house.query("select id, name from raw.people") == [(1, "Ada")]


@pytest.mark.parametrize("moment", range(6))
def test_the_disk_fills_up_around_a_refusal(duck, monkeypatch, moment):
    queue, shop = Queue(rows(10)), Shop()
    repo = duck.repo(lambda: source(shop().a, shop().b, plain("q", queue.drain)))
    repo.run().ok()
    duck.refuse("b")
    shop.count, queue[:] = 20, rows(20)[10:]
    writes, replace = iter(range(100)), Path.replace

    def full(path, target):
        if next(writes) > moment:
            raise OSError(errno.ENOSPC, "No space left on device")
        return replace(path, target)

    with monkeypatch.context() as patch:
        patch.setattr(Path, "replace", full)
        for output in repo.run().green:
            assert_exact(duck, 20, output[-1])
    duck.mend("b")
    repo.run().ok()
    assert_exact(duck, 20, "abq")


@pytest.mark.parametrize("spend", [iter, lambda data: (row for row in data)])
def test_a_spent_iterator_is_refused(duck, spend):
    spent = spend(rows(10))
    repo = duck.repo(lambda: source(dlt.resource(spent, name="a", write_disposition="replace")))
    repo.run().ok()
    assert "Build the source in the run" in repo.run().error
    assert_exact(duck, 10, "a")
