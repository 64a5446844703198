"""After any failure and a plain rerun, each row is there once."""

from dataclasses import replace
from pathlib import Path

import dlt
import pyarrow as pa
import pytest

import jobs
from postgres import wait_for
from runs import finish, spawn
from warehouse import CAN_ABORT, Queue, Shop, growing, needs_abort, plain, rows, source, upto


def assert_exact(house, count, tables="ab"):
    for table in tables:
        assert house.ids(table) == upto(count)
        if f"{table}__tags" in house.tables():
            assert house.ids(f"{table}__tags", "value") == [*range(-count, 0), *upto(count)]


def on_ddl(post, tag, action):
    post.query(f"""
        create function on_ddl() returns event_trigger language plpgsql
            as $$ begin {action}; end $$;
        create event trigger on_ddl on ddl_command_end when tag in ('{tag}')
            execute function on_ddl()
    """)


@pytest.mark.parametrize("disk", ["kept", "lost"])
@pytest.mark.parametrize("refused", ["b", "b__tags"])
@pytest.mark.parametrize("disposition", ["append", "merge"])
def test_one_table_is_refused(post, disk, refused, disposition):
    shop = Shop(write_disposition=disposition, primary_key="id")
    repo = post.repo(shop)
    repo.run().ok()
    shop.count = 20
    post.refuse(refused)
    failed = repo.run()
    assert "PipelineStepFailed" in failed.failed["shop_b"]
    assert failed.each("dlt/rows_loaded") == ({"shop_a": 10} if CAN_ABORT else {})
    assert_exact(post, 20 if CAN_ABORT else 10, "a" if CAN_ABORT or disposition == "append" else "")
    assert_exact(post, 10, "b")

    post.mend(refused)
    if disk == "lost":
        post.lose_disk()
    assert repo.run().ok().each("dlt/rows_loaded") == {
        "shop_a": 0 if CAN_ABORT else 10,
        "shop_b": 10,
    }
    assert_exact(post, 20)
    assert repo.run().ok().each("dlt/rows_loaded") == {"shop_a": 0, "shop_b": 0}


@pytest.mark.parametrize("file_format", ["insert_values", "jsonl", "parquet"])
def test_nested_rows_of_a_refused_parent_are_undone_and_no_others(duck, file_format):
    shop = Shop()
    repo = duck.repo(shop, load={"loader_file_format": file_format})
    repo.run().ok()
    duck.query("create unique index refusal on raw.b ((id % 15))")
    duck.query("insert into raw.b__tags values (999, 'no-such-parent', 0, 'someone-elses-row')")
    shop.count = 20
    assert "shop_b" in repo.run().failed
    assert duck.ids("b__tags", "value") == [*range(-10, 0), *upto(10), 999]
    duck.query("drop index raw.refusal; delete from raw.b__tags where value = 999")
    repo.run().ok()
    assert_exact(duck, 20)


@pytest.mark.parametrize("old_ids", [False, True])
@pytest.mark.parametrize("disk", ["kept", pytest.param("lost", marks=needs_abort)])
def test_rows_without_our_load_id_are_never_deleted(post, disk, old_ids):
    def table():
        extra = {"_dlt_load_id": ["1.0"] * count} if old_ids else {}
        return pa.table({"id": upto(count), **extra})

    count = 10
    repo = post.repo(lambda: source(growing("a", table), growing("b", table)))
    repo.run().ok()
    count = 20
    post.refuse("b")
    assert "shop_b" in repo.run().failed
    post.mend("b")
    if disk == "lost":
        post.lose_disk()
    repo.run().ok()
    assert_exact(post, 20)


@needs_abort
def test_the_first_load_is_refused(post):
    post.query("create schema raw; create table raw.b (id bigint check (id < 0))")
    repo = post.repo(Shop())
    assert list(repo.run().failed) == ["shop_b"]
    post.query("alter table raw.b drop constraint b_id_check")
    repo.run().ok()
    assert_exact(post, 10)


KILLS = {
    "extract": ("dlt.extract.extractors:Extractor.write_items", True),
    "before-the-state-is-saved": ("dlt.extract.extract:Extract.commit_packages", True),
    "before-the-journal": ("rivers_dlt._journal:Journal.save", False),
    "normalize": ("dlt.common.storages:LoadStorage.commit_new_load_package", False),
    "handing-over": ("dlt.common.storages:LoadStorage.commit_new_load_package", True),
    "after-a-commit": ("dlt.common.storages:PackageStorage.save_pending_transition", False),
    "after-the-state": (
        "dlt.common.storages:PackageStorage.save_pending_transition",
        False,
        "_dlt_pipeline_state",
    ),
    "before-the-last-commit": ("dlt.load:Load.complete_package", False),
    "after-the-last-commit": ("dlt.common.storages:LoadStorage.complete_load_package", False),
    "before-the-journal-is-closed": ("rivers_dlt._journal:Journal.delete", False),
}


@pytest.mark.parametrize(
    ("kind", "moment"),
    [("append", moment) for moment in KILLS]
    + [(kind, "after-a-commit") for kind in ("merge", "replace", "arrow", "queue")]
    + [
        ("queue", "handing-over"),
        ("queue", "after-the-state"),
        ("queue", "before-the-journal"),
        ("arrow", "before-the-last-commit"),
    ],
)
def test_kill(post, kind, moment):
    jobs.load(post, kind, 10)
    finish(spawn("jobs", f"load_until_killed(jobs.{post!r}, {kind!r}, 20, *{KILLS[moment]})"), -9)
    outcome = post.repo(jobs.shop(kind, 30 if kind == "queue" else 20)).run().ok()
    assert_exact(post, 30 if kind == "queue" else 20)
    if kind != "replace":
        assert outcome.each("dlt/rows_loaded")["shop_a"] == (20 if kind == "queue" else 10)


@pytest.mark.parametrize("kind", ["append", "arrow", "queue"])
@pytest.mark.parametrize("commits", [True, False])
def test_kill_while_the_server_is_still_writing(pg, post, kind, commits):
    jobs.load(post, kind, 10)
    post.query(f"""
        create sequence calls;
        create function stall() returns trigger language plpgsql as $$ begin
            if nextval('public.calls') = 1 then perform pg_sleep(3); end if; return null; end $$;
        create constraint trigger stall after insert on raw.a
            {"initially deferred" if commits else ""} for each row execute function stall()
    """)
    process = spawn("jobs", f"load(jobs.{post!r}, {kind!r}, 20)")
    wait_for(lambda: pg.waiting("PgSleep"))
    process.kill()
    finish(process, -9)
    jobs.load(post, kind, 30)
    wait_for(lambda: not pg.waiting("PgSleep"))
    assert_exact(post, 30)


@needs_abort
def test_a_killed_run_returns_after_another_machine_has_loaded(post):
    jobs.load(post, "queue", 10)
    moment = KILLS["before-the-last-commit"]
    finish(spawn("jobs", f"load_until_killed(jobs.{post!r}, 'queue', 20, *{moment})"), -9)
    elsewhere = replace(post, folder=post.folder + "2")
    elsewhere.repo(Shop(30)).run("shop_b").ok()
    jobs.load(post, "queue", 30)
    assert_exact(post, 30)


@pytest.mark.parametrize("between", [False, True])
def test_rows_from_a_queue_are_kept(post, between):
    queue = Queue(rows(10))
    repo = post.repo(lambda: source(plain("a", queue.drain)))
    other = post.repo(lambda: source(growing("b", lambda: rows(20)), name="other"))
    first = repo.run().ok().versions
    queue += rows(20)[10:]
    post.refuse("a")
    assert "PipelineStepFailed" in repo.run().error
    post.mend("a")
    if between:
        assert other.run().ok().each("dlt/rows_loaded") == {"other_b": 20}
    outcome = repo.run().ok()
    assert outcome.each("dlt/rows_loaded") == {"shop_a": 0 if between else 10}
    assert outcome.versions != first
    assert_exact(post, 20, "a")


def test_a_queue_survives_a_failure_before_its_dataset_exists(post):
    queue = Queue(rows(10))
    repo = post.repo(lambda: source(plain("a", queue.drain)))
    on_ddl(post, "CREATE SCHEMA", "raise 'denied'")
    assert repo.run().failed
    post.query("drop event trigger on_ddl")
    assert repo.run().ok().each("dlt/rows_loaded") == {"shop_a": 10}
    assert_exact(post, 10, "a")


def test_a_second_source_whose_state_travels_apart(post):
    post.repo(lambda: source(plain("first", lambda: rows(1)), name="first")).run().ok()
    shop = Shop()
    repo = post.repo(shop)
    repo.run().ok()
    shop.count = 20
    post.refuse("b")
    assert repo.run().failed
    post.mend("b")
    post.lose_disk()
    repo.run().ok()
    assert_exact(post, 20)


@needs_abort
@pytest.mark.parametrize("neighbour", ["append", "arrow", "queue"])
def test_a_row_that_can_never_load(post, neighbour):
    def build():
        return source(jobs.shop(neighbour, count)().a, growing("b", lambda: data))

    count, data = 10, rows(10)
    repo = post.repo(build)
    repo.run().ok()
    post.refuse("b", "id <> 99")
    count, data = 20, [*rows(19), {"id": 99}]
    assert list(repo.run().failed) == ["shop_b"]
    count = 30
    assert repo.run("shop_a").ok().each("dlt/rows_loaded") == {"shop_a": 10}
    data = rows(30)
    repo.run("shop_b").ok()
    assert_exact(post, 30)


@needs_abort
def test_a_row_that_breaks_a_contract(duck):
    data = rows(10)
    load = {"schema_contract": {"data_type": "freeze"}}
    repo = duck.repo(lambda: source(growing("a", lambda: data)), load=load)
    repo.run().ok()
    data = [{"id": 20, "tags": ["text"]}]
    assert "step=normalize" in repo.run().error
    data = rows(20)
    assert "Aborting load package" in repo.run().ok().log
    assert_exact(duck, 20, "a")


@pytest.mark.parametrize("way_out", ["on_pending", pytest.param("dlt", marks=needs_abort)])
def test_a_package_that_can_neither_be_finished_nor_read_again(post, way_out):
    queue, load = Queue(rows(10)), {"on_pending": "recover"}
    shop = Shop()
    repo = post.repo(lambda: source(shop().a, plain("b", queue.drain)), load=load)
    repo.run().ok()
    post.refuse("b", "id <> 99")
    shop.count, queue[:] = 20, [{"id": 99}]
    assert repo.run().failed
    (load_id,) = post.pipeline().list_normalized_load_packages()
    queue += rows(20)[10:]
    error = repo.run().error
    assert f"PendingPackageError: Load package {load_id}" in error
    assert 'on_pending="abort"' in error

    if way_out == "dlt":
        post.pipeline().abort_packages()  # as `dlt pipeline NAME abort-packages` does
    else:
        load["on_pending"] = "abort"
    if CAN_ABORT:
        repo.run().ok()
        assert_exact(post, 20)
    else:
        assert "needs dlt 1.30" in repo.run().error
        assert post.pipeline().list_normalized_load_packages() == [load_id]


@pytest.mark.parametrize("normalized", [False, True])
def test_packages_that_plain_dlt_left(duck, normalized):
    queue = Queue(rows(10))
    for build, aborted in [(Shop(), CAN_ABORT), (lambda: source(plain("q", queue.drain)), False)]:
        pipeline = duck.pipeline()
        pipeline.extract(build())
        if normalized:
            pipeline.normalize()
        outcome = duck.repo(build).run().ok()
        assert ("Aborting" in outcome.log) == aborted
        assert set(outcome.each("dlt/rows_loaded").values()) == {10}
    assert_exact(duck, 10, "abq")


@pytest.mark.parametrize(
    ("setting", "value", "error"),
    [
        ("RAISE_ON_FAILED_JOBS", "false", "DestinationHasFailedJobs"),
        pytest.param(
            "AUTO_ABORT_ON_TERMINAL_ERROR", "true", "PipelineStepFailed", marks=needs_abort
        ),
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
    assert ("shop_a" in failed.green) == (error == "DestinationHasFailedJobs")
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


def test_a_refused_replace_keeps_the_old_rows(post):
    shop = Shop(write_disposition="replace")
    repo = post.repo(shop)
    repo.run().ok()
    shop.count = 20
    post.refuse("b")
    assert "shop_b" in repo.run().failed
    assert_exact(post, 10, "b")
    post.mend("b")
    repo.run().ok()
    assert_exact(post, 20)


def test_the_users_replace_strategy_stays(post, monkeypatch):
    monkeypatch.setenv("DESTINATION__REPLACE_STRATEGY", "truncate-and-insert")
    post.repo(Shop(write_disposition="replace")).run().ok()
    assert_exact(post, 10)
    assert post.query("select to_regnamespace('raw_staging')") == [(None,)]


@pytest.mark.parametrize("refresh", ["drop_data", "drop_resources"])
@pytest.mark.parametrize("selection", [(), ("shop_b",)])
def test_a_refused_refresh_is_not_followed_by_a_gap(post, refresh, selection):
    load = {"refresh": None}
    repo = post.repo(Shop(), load=load)
    repo.run().ok()
    post.refuse("b")
    refuse_again = "alter table raw.b add constraint refusal check (false)"
    on_ddl(
        post, "CREATE TABLE", f"""if current_query() ~ '"raw"."b" ' then {refuse_again}; end if"""
    )
    load["refresh"] = refresh
    assert "shop_b" in repo.run(*selection).failed
    post.query("drop event trigger on_ddl")
    post.query("alter table if exists raw.b drop constraint refusal")
    load["refresh"] = None
    repo.run().ok()
    assert_exact(post, 10)


@pytest.mark.parametrize("spend", [iter, lambda data: (row for row in data)])
def test_a_spent_iterator_is_refused(duck, spend):
    spent = spend(rows(10))
    repo = duck.repo(lambda: source(dlt.resource(spent, name="a", write_disposition="replace")))
    repo.run().ok()
    assert "Build the source in the run" in repo.run().error
    assert_exact(duck, 10, "a")


def test_a_journal_from_a_newer_release_is_left_alone(duck):
    journal = Path(duck.pipeline().working_dir, "rivers_journal.json")
    journal.write_text('{"format": 2}')
    assert "newer rivers-dlt" in duck.repo(Shop()).run().error
    assert journal.exists()
