"""Nothing is lost or repeated when runs overlap, stop or retry."""

import os
import signal
import subprocess
import time
from concurrent.futures import ThreadPoolExecutor
from contextlib import contextmanager, suppress
from pathlib import Path

import pytest
import rivers as rs
from rivers._core import DevHost
from rivers.integrations.sling import SlingReplication, sling_assets

from loads import config, context
from postgres import wait_for
from runs import Repo, finish, spawn

APPEND = {"mode": "snapshot"}
UPSERT = {"mode": "incremental", "primary_key": ["id"]}


@contextmanager
def locked(database, *tables):
    with database.connect() as connection, connection.cursor() as cursor:
        cursor.execute(f"lock {', '.join(tables)} in exclusive mode")
        yield


def slings():
    """The sling processes and guards of this test."""
    found = subprocess.run(["pgrep", "-f", " run .*-r /dev/fd/"], capture_output=True, text=True)
    own = []
    for pid in found.stdout.split():
        with suppress(OSError):  # it has just ended
            if os.readlink(f"/proc/{pid}/cwd") == os.getcwd():
                own.append(int(pid))
    return own


def slow(table, seconds=60):
    """Sends rows, then stalls."""
    sql = (
        "select id, repeat('x', 100) pad from generate_series(1, 20000) id "
        f"where pg_sleep(case id when 19000 then {seconds} else 0 end) is not null"
    )
    return {"object": f"raw.{table}", "sql": sql, **APPEND}


def test_two_runs_append_while_the_first_waits_on_a_lock(pair, caplog):
    def run(table):
        return pair.run(config({f"app.{table}": {"object": "raw.t"}}, APPEND)).ok()

    run("accounts")
    with ThreadPoolExecutor(2) as pool:
        with locked(pair.target, "raw.t"):
            first = pool.submit(run, "accounts")
            wait_for(lambda: pair.target.waiting("Lock"))
            second = pool.submit(run, "invoices")
            wait_for(lambda: "Waiting for another run" in caplog.text)
        first.result()
        second.result()
    assert pair.counts() == {"t": 3 + 3 + 5}


@pytest.mark.parametrize(("mode", "rows"), [(APPEND, 60), (UPSERT, 5)])
@pytest.mark.parametrize("machines", ["one", "several"])
def test_twelve_runs_four_at_a_time_on_a_cold_start(pair, mode, rows, machines):
    call = "load" if machines == "one" else "load_elsewhere"
    given = config("app.invoices", mode)
    for run in [spawn("jobs", f"{call}(jobs.{pair!r}, {given}, 3)") for _ in range(4)]:
        finish(run)
    assert pair.counts() == {"invoices": rows}


@pytest.mark.parametrize("mode", [APPEND, UPSERT])
@pytest.mark.parametrize(
    ("before", "meanwhile"),
    [
        ("", "create table raw.t (id bigint, extra bigint)"),
        ("create table raw.t (id bigint)", "alter table raw.t add extra bigint"),
    ],
)
def test_another_machine_changes_the_table_first(pair, mode, before, meanwhile):
    """Its change commits between sling's look at the table and sling's own change."""
    pair.target.query(f"""
        create schema raw; {before};
        create function stall() returns event_trigger language plpgsql as $$ begin
            perform pg_advisory_xact_lock(1) where current_query() like '%"raw"."t"%';
        end $$;
        create event trigger stall on ddl_command_start execute function stall()
    """)
    given = config({"t": {"sql": "select 1 id, 2 extra", "object": "raw.t", **mode}})
    with ThreadPoolExecutor(1) as pool:
        with pair.target.connect() as connection, connection.cursor() as cursor:
            cursor.execute("select pg_advisory_xact_lock(1)")
            run = pool.submit(pair.run, given)
            wait_for(lambda: pair.target.waiting("Lock"))
            cursor.execute(f"{meanwhile}; commit")
        run.result().ok()
    assert pair.target.query("select id, extra from raw.t") == [(1, 2)]


def test_a_table_named_like_slings_temp_table_survives(pair):
    pair.target.query("create schema raw; create table raw.accounts_tmp as select 1 id")
    pair.run(config("app.accounts")).ok()
    assert pair.counts() == {"accounts": 3, "accounts_tmp": 1}


@pytest.mark.parametrize(
    ("number", "workers"), [(signal.SIGKILL, 1), (signal.SIGTERM, 2), (signal.SIGINT, 2)]
)
def test_sling_stops_with_its_worker(pair, number, workers):
    tables = "ab"[:workers]
    pair.run(config({table: slow(table, 0) for table in tables})).ok()
    given = config({table: slow(table, 4) for table in tables})
    worker = spawn("jobs", f"load(jobs.{pair!r}, {given}, max_workers={workers})")
    wait_for(lambda: len(pair.counts()) == 2 * workers)  # with the temp tables
    assert slings()
    worker.send_signal(number)
    wait_for(lambda: not slings(), seconds=2)
    worker.communicate()
    pair.run(config({table: slow(table, 0) for table in tables})).ok()
    assert pair.counts() == dict.fromkeys(tables, 40_000)
    assert [p for p in Path("temp").rglob("*") if p.is_file() and p.suffix != ".lock"] == []


def test_closing_the_generator_leaves_nothing(pair):
    pair.run(config("app.invoices", APPEND)).ok()
    replication = SlingReplication(config("app.accounts app.invoices", APPEND))
    results = pair.sling().replicate(context(*replication.streams), replication)
    with locked(pair.target, "raw.invoices"):
        next(results)
        wait_for(lambda: pair.target.waiting("Lock"))
        results.close()
        assert not slings()
    assert pair.counts() == {"accounts": 3, "invoices": 5}


def test_sling_is_killed(pair):
    with ThreadPoolExecutor(1) as pool:
        run = pool.submit(pair.run, config({"a": slow("a")}))
        wait_for(pair.counts)
        time.sleep(0.2)
        os.kill(max(slings()), signal.SIGKILL)
        assert "code 137" in run.result().failed["raw.a"]
    assert pair.counts() == {}


def test_cancelling_the_run(pair, monkeypatch):
    host = DevHost(str(Path("storage").resolve()))
    monkeypatch.setenv("RIVERS_SURREAL_ENDPOINT", host.endpoint)
    storage = rs.Storage.connect(host.endpoint)
    assets = sling_assets(config({"app.accounts": None, "a": slow("a")}), retry=rs.RetryPolicy(3))
    # In turn, so that the first is loaded once the second sleeps.
    repo = Repo(assets, resources={"sling": pair.sling(max_workers=1)}, storage=storage)
    with ThreadPoolExecutor(1) as pool:
        run = pool.submit(repo.run)
        wait_for(lambda: pair.source.waiting("PgSleep"))
        storage.request_cancellation(storage.get_runs()[0].run_id)
        outcome = run.result(timeout=20)
    assert "was cancelled" in outcome.failed["raw.a"]
    assert list(outcome.green) == ["app.accounts"]
    assert pair.counts() == {"accounts": 3}


@pytest.mark.parametrize("workers", [1, 3])
def test_a_retry_repeats_only_failed_streams(pair, workers):
    pair.source.query("""
        create sequence calls;
        create view app.flaky as select 1 / (nextval('calls') > 2)::int id;
        create table other as select 1 id
    """)
    given = config("app.* public.other", APPEND)
    outcome = pair.run(given, retry=rs.RetryPolicy(2), max_workers=workers).ok()
    assert "Attempt 2 failed" in outcome.log
    assert outcome.each("sling/rows_written") == {"app._": 9, "public.other": 1}
    assert pair.counts() == {"accounts": 3, "flaky": 1, "invoices": 5, "other": 1}


def test_a_long_load_shows_progress(pair, monkeypatch):
    monkeypatch.setattr("rivers_sling._run.log.PROGRESS_SECONDS", 1)
    began = time.monotonic()
    log = pair.run(config({"a": slow("a", 2)})).ok().log
    assert 1 <= log.count("0 of 1 streams done, loading a") <= time.monotonic() - began
