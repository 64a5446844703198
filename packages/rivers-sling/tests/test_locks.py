"""Runs that append by `update_key` keep out of each other's way, wherever they are."""

import os
import signal
import tempfile
from concurrent.futures import ThreadPoolExecutor
from contextlib import suppress
from pathlib import Path

import pytest
from rivers.integrations.sling import SlingConnection, SlingResource

import faults
import jobs
from loads import config, repo_of
from postgres import wait_for
from runs import spawn
from stores import Route
from test_safety import slings

APPEND = {"mode": "incremental", "update_key": "id"}


def slow_route(store, target):
    """Reading the source takes a second, in which a second run would start."""
    route = Route(store("postgres"), target)
    route.source.fill("rows", 5)
    route.source.query("create view t as select rows.* from rows, pg_sleep(1)")
    return route


def append(begin, route, name, machine):
    tempfile.tempdir = machine
    sling = SlingResource(
        connections=[
            SlingConnection(name="SRC", url=route.source.url),
            SlingConnection(name=name, url=route.target.url),
        ]
    )
    repo = repo_of(route.config("S.t", APPEND, target=name), sling)
    begin()
    jobs.together(2)
    return repo.run().ok().log


def test_two_names_on_two_machines(store, target):
    route = slow_route(store, target)
    faults.preload("soak", "test_locks")
    with ThreadPoolExecutor(2) as pool:
        runs = [pool.submit(faults.run, append, route, n, tempfile.mkdtemp()) for n in ("A", "B")]
        assert any("Waiting for another run" in run.result().result for run in runs)
    assert target.ids("t") == [1, 2, 3, 4, 5]


def test_where_only_sling_reaches_the_target(store, monkeypatch):
    def unreachable(self):
        raise ConnectionRefusedError

    monkeypatch.setattr("rivers_sling._databases.postgres.Postgres.connect", unreachable)
    route = slow_route(store, store("postgres"))
    Path("ready-other").touch()
    with ThreadPoolExecutor(2) as pool:
        logs = list(pool.map(lambda name: append(list, route, name, None), "AB"))
    assert all("locked on this machine alone" in log for log in logs)
    assert route.target.ids("t") == [1, 2, 3, 4, 5]


@pytest.mark.parametrize("own", [{}, {"target_options": {"table_tmp": "raw.own_tmp"}}])
def test_worker_and_sling_are_killed_during_a_slow_commit(pair, own):
    given = config("app.accounts", APPEND | own)
    pair.run(given).ok()
    pair.source.query("insert into app.accounts values (4, 0)")
    pair.target.query("""
        create sequence calls;
        create function stall() returns trigger language plpgsql as $$ begin
            if nextval('public.calls') = 1 then perform pg_sleep(4); end if; return null; end $$;
        create constraint trigger stall after insert on raw.accounts
            initially deferred for each row execute function stall()
    """)
    worker = spawn("jobs", f"load(jobs.{pair!r}, {given})")
    wait_for(lambda: pair.target.waiting("PgSleep"))
    for pid in [*slings(), worker.pid]:
        with suppress(ProcessLookupError):
            os.kill(pid, signal.SIGKILL)
    worker.communicate()
    pair.run(given).ok()
    wait_for(lambda: not pair.target.waiting("PgSleep"))
    assert pair.ids("accounts") == [1, 2, 3, 4]


def test_a_dead_loads_work_on_mariadb_ends_first(store):
    """MariaDB has no way to slow a COMMIT, so the dead load's transaction is ours."""
    route = Route(store("postgres"), store("mariadb"))
    route.source.fill("t", 1)
    repo = route.repo("S.t", APPEND)
    temp_table = repo.run().ok().log.partition("created table ")[2].split("`")[3]
    route.source.fill("t", 2)
    route.target.query(f"create table S.{temp_table} as select 2 id, 20 n, 'row 2' name")
    with ThreadPoolExecutor(1) as pool, route.target.server.connect() as dead:
        dead.begin()
        dead.cursor().execute(f"insert into t select * from {temp_table}")
        run = pool.submit(repo.run)
        wait_for(lambda: route.target.server.sessions("state like '%metadata lock%'"))
        dead.commit()
        run.result().ok()
    assert route.target.contents() == {"t": [(1, 10, "row 1"), (2, 20, "row 2")]}


@pytest.mark.parametrize("kind", ["postgres", "mariadb"])
def test_a_lock_that_is_lost_stops_the_load(store, kind):
    route = Route(store("postgres"), store(kind))
    route.source.query("create view t as select 1 id from pg_sleep(20)")
    with ThreadPoolExecutor(1) as pool:
        run = pool.submit(route.repo("S.t", APPEND).run)
        wait_for(lambda: route.source.server.waiting("PgSleep"))
        if kind == "postgres":
            holders = "select pid from pg_locks join pg_database d on d.oid = database"
            holders += " where locktype = 'advisory' and datname = current_database()"
            route.target.query(f"select pg_terminate_backend(pid) from ({holders}) holders")
        else:
            route.target.query(f"kill {sorted(route.target.server.sessions())[1]}")
        assert "held its lock was lost" in run.result(timeout=18).error
    assert route.target.tables() == set()
