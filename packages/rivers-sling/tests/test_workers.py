from itertools import pairwise
from pathlib import Path

import pytest

from loads import FILES_TO_SQLITE, config, lite, query_lite, repo_of
from postgres import wait_for
from rivers_sling._databases.duckdb import DuckDB
from rivers_sling._databases.postgres import Postgres
from rivers_sling._databases.sqlite import SQLite
from rivers_sling._plan.batches import BATCH_SIZE, Batching
from rivers_sling._plan.jobs import Job
from rivers_sling._sling.binary import find_binary
from rivers_sling._sling.stream import streams_of


def plan(given, target=Postgres, workers=4):
    jobs = [Job(output=s.name, name=s.name, stream=s) for s in streams_of(given)]
    ends = {"source": Postgres(None, "SRC", {}), "target": target(None, "TGT", {})}
    ends["target"].may_tie = lambda tables: False  # it would ask the catalog
    batching = Batching(config=given, migrates_schema=False, **ends)
    names = [[job.name for job in batch] for batch in batching.split(jobs, workers)]
    return names, batching.is_serial(jobs)


def test_batches_are_small_and_in_file_order():
    names = [f"app.t{n}" for n in reversed(range(100))]
    batches, is_serial = plan(config(" ".join(names)))
    assert [name for batch in batches for name in batch] == names
    assert max(map(len, batches)) <= BATCH_SIZE
    assert not is_serial


@pytest.mark.parametrize(
    "given",
    [
        config("a b c", hooks={"start": [{"type": "log"}]}),
        config("a b c", {"hooks": {"post": [{"type": "log"}]}}),
    ],
)
def test_hooks_run_in_one_process(given):
    assert plan(given) == ([["a", "b", "c"]], True)


@pytest.mark.parametrize("target", [SQLite, DuckDB])
def test_single_writers_are_serial(target):
    assert plan(config("a b"), target)[1]


def test_sqlite_with_workers_gets_every_row():
    for name in "abcd":
        Path(f"{name}.csv").write_text("id\n" + "".join(f"{n}\n" for n in range(2000)))
    streams = {f"file://{name}.csv": None for name in "abcd"}
    repo_of(FILES_TO_SQLITE | {"streams": streams}, lite(max_workers=4)).run().ok()
    for name in "abcd":
        assert query_lite(f"select count(*), count(distinct id) from {name}") == [(2000, 2000)]


def test_one_worker_runs_the_batches_in_file_order(pair):
    names = [f"t{n}" for n in reversed(range(BATCH_SIZE + 1))]
    sql = "select (extract(epoch from clock_timestamp()) * 1000)::bigint id"
    pair.run(config({name: {"object": f"raw.{name}", "sql": sql} for name in names})).ok()
    assert pair.counts() == dict.fromkeys(names, 1)
    assert all(pair.ids(one) < pair.ids(after) for one, after in pairwise(names))


def test_batches_run_side_by_side_into_a_new_schema(pair):
    # Each query waits until all four are running.
    pair.source.query("""
        create sequence arrivals minvalue 0;
        create function meet() returns int language plpgsql as $$ begin
            perform nextval('arrivals');
            for i in 1..400 loop
                if (select last_value from arrivals) >= 3 then return 1; end if;
                perform pg_sleep(0.05);
            end loop; raise 'alone'; end $$
    """)
    streams = {name: {"object": f"raw.{name}", "sql": "select meet() id"} for name in "abcd"}
    pair.run(config(streams), max_workers=4).ok()
    assert pair.counts() == dict.fromkeys("abcd", 1)


@pytest.mark.parametrize(("schema", "is_repeated"), [("raw", False), ('"Raw Data"', True)])
def test_batches_race_only_for_a_schema_that_sling_must_spell(pair, schema, is_repeated):
    pair.target.query("""
        create function linger() returns event_trigger language plpgsql
            as $$ begin perform pg_sleep(1.5); end $$;
        create event trigger linger on ddl_command_end when tag in ('CREATE SCHEMA')
            execute function linger()
    """)
    given = config("app.accounts app.invoices", {"object": f"{schema}.{{stream_table}}"})
    assert ("got in the way" in pair.run(given, max_workers=4).ok().log) == is_repeated
    assert pair.target.query(f"select count(*) from {schema}.accounts") == [(3,)]
    assert pair.target.query(f"select count(*) from {schema}.invoices") == [(5,)]


def test_streams_that_share_a_target_keep_their_order(pair):
    def stream(name, sql, **settings):
        return {"object": "raw.t", "sql": sql, "meta": {"rivers": {"name": name}}, **settings}

    streams = {
        "first": stream("first", "select 1 id, 0 n from pg_sleep(1)"),
        "second": stream("second", "select 2 id, 0 n", mode="incremental", primary_key="id"),
    }
    pair.run(config(streams), max_workers=4).ok()
    assert pair.ids("t") == [1, 2]


def test_a_stream_that_reads_anothers_target_waits_for_it(pair):
    streams = {
        "first": {"object": "raw.a", "sql": "select 1 id from pg_sleep(1)"},
        "second": {"object": "raw.b", "sql": "select * from raw.a"},
    }
    pair.run(config(streams, source="TGT"), max_workers=4).ok()
    assert pair.counts() == {"a": 1, "b": 1}


@pytest.fixture
def slow_exit(monkeypatch):
    """The real sling, whose exit takes until the file `go` is there, or some seconds."""

    def make(seconds):
        Path("sling").write_text(
            f'#!/bin/sh\n"{find_binary()}" "$@"\n'
            f"for n in $(seq {seconds}0); do [ -e go ] || sleep 0.1; done\necho >> exits\n"
        )
        Path("sling").chmod(0o755)
        monkeypatch.setenv("SLING_BINARY", str(Path("sling").resolve()))

    yield make
    Path("go").touch()


@pytest.mark.parametrize("streams", ["app.accounts", "app.accounts app.invoices"])
def test_neither_the_step_nor_its_locks_wait_for_slings_exit(pair, slow_exit, streams):
    slow_exit(20)
    repo = pair.repo(config(streams))
    assert ("Replication Completed" in repo.run().ok().log) == (" " in streams)
    pair.source.query("insert into app.accounts values (4, 0)")
    repo.run().ok()
    assert pair.ids("accounts") == [1, 2, 3, 4]
    assert not Path("exits").exists()
    Path("go").touch()
    wait_for(lambda: Path("exits").exists() and Path("exits").read_text() == "\n\n")


def test_a_database_in_a_file_is_closed_when_the_step_ends(slow_exit):
    slow_exit(1)
    Path("a.csv").write_text("id\n1\n")
    repo_of(FILES_TO_SQLITE | {"streams": {"file://a.csv": None}}, lite()).run().ok()
    assert Path("exits").exists()
    assert query_lite("select id from a") == [(1,)]


@pytest.mark.parametrize("why", ["untested", "table_tmp"])
def test_the_step_waits_for_a_sling_whose_temp_table_the_next_may_use(
    pair, slow_exit, monkeypatch, why
):
    slow_exit(1)
    options = {"table_tmp": "raw.own"} if why == "table_tmp" else {}
    if why == "untested":
        monkeypatch.setattr(Postgres, "types", ())
    pair.run(config("app.accounts", {"target_options": options})).ok()
    assert Path("exits").exists()
    assert pair.counts() == {"accounts": 3}
