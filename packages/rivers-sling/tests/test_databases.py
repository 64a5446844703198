"""Postgres, MariaDB, SQLite and DuckDB, each as a source and as a target."""

import json
import os
from datetime import datetime, timedelta
from decimal import Decimal
from pathlib import Path

import pytest
import rivers as rs
from rivers.integrations.sling import SlingConnection, SlingResource

from jobs import DAILY, WINDOWED
from loads import config, repo_of
from postgres import PASSWORD
from stores import KINDS, Route

UPSERT = {"mode": "incremental", "primary_key": ["id"]}
MODES = {
    "refreshed": {"mode": "full-refresh"},
    "truncated": {"mode": "truncate"},
    "upserted": UPSERT,
    "appended": {"mode": "incremental", "update_key": "id"},
    "ranged": UPSERT | {"mode": "backfill", "update_key": "id", "source_options": {"range": "2,4"}},
}


@pytest.mark.parametrize(
    ("source", "target"),
    [("postgres", kind) for kind in KINDS] + [(kind, "postgres") for kind in KINDS[1:]],
)
def test_the_same_rows_as_the_binary(store, source, target):
    ours = Route(store(source), store(target))
    oracle = Route(ours.source, store(target))
    streams = {f"S.{name}": settings for name, settings in MODES.items()}
    Path("r.json").write_text(json.dumps(oracle.config(streams)))
    for count in (3, 5):
        for name in MODES:
            ours.source.fill(name, count)
        oracle.run_cli("r.json")
        outcome = ours.repo(streams, describe=True).run().ok()
        assert ours.target.contents() == oracle.target.contents()
    assert sorted(outcome.each("sling/total_rows").values()) == [3, 5, 5, 5, 5]
    assert f"{ours.target.schema}.ranged" in outcome.each("sling/object").values()
    assert all(list(c) == ["id", "n", "name"] for c in outcome.each("sling/columns").values())


@pytest.mark.parametrize("form", ["window", "bounds"])
@pytest.mark.parametrize(
    ("kind", "column"),
    [("mariadb", "timestamp"), ("mariadb", "datetime"), ("duckdb", "timestamptz")],
)
def test_a_day_is_the_utc_day(store, monkeypatch, kind, column, form):
    monkeypatch.setenv("TZ", "America/New_York")  # MariaDB's server is at -05:00 too
    route = Route(store(kind), store("postgres"))
    hours = [(n, str(datetime(2024, 1, 1) + timedelta(hours=n))) for n in range(72)]
    in_utc = "set timezone = 'UTC'" if kind == "duckdb" else "set time_zone = '+00:00'"
    route.source.query(f"create table S.events (id int, happened {column})")
    route.source.query(f"{in_utc}; insert into S.events values {str(hours)[1:-1]}")
    between = "happened >= '{partition_start}' and happened < '{partition_end}'"
    stream = {
        "window": WINDOWED | {"update_key": "happened"},
        "bounds": UPSERT | {"where": between},
    }
    route.repo("S.events", stream[form], partitions_def=DAILY).run(partition="2024-01-02").ok()
    assert route.target.ids("events") == list(range(24, 48))


def test_the_utc_day_through_a_mariadb_connection_of_properties(store):
    source, target = store("mariadb"), store("postgres")
    source.query(
        "create table S.events (id int, at timestamp); set time_zone = '+00:00';"
        "insert into S.events values (1, '2024-01-02 01:00'), (2, '2024-01-03 01:00')"
    )
    login = {"user": "loader", "password": PASSWORD, "database": source.schema}
    given = SlingConnection(
        name="SRC", type="mariadb", host="127.0.0.1", port=source.server.port, **login
    )
    sling = SlingResource(connections=[given, SlingConnection(name="TGT", url=target.url)])
    repo = repo_of(Route(source, target).config("S.events", WINDOWED), sling, partitions_def=DAILY)
    repo.run(partition="2024-01-02").ok()
    windowed = target.contents()["events"]
    assert target.ids("events") == [1]
    repo.act("full_refresh", f"{source.schema}.events").ok()
    assert target.contents()["events"][:1] == windowed


@pytest.mark.parametrize("mode", [UPSERT, {"mode": "truncate"}], ids=["upsert", "truncate"])
def test_a_column_goes_from_integer_to_decimal(store, target, mode):
    route = Route(store("postgres"), target)
    route.source.fill("t", 2)
    repo = route.repo("S.t", mode)
    repo.run().ok()
    route.source.query("alter table t alter n type numeric(10, 2); update t set n = 7")
    repo.run().ok()  # whole numbers still fit
    route.source.query("update t set n = 1.75 where id = 2")
    outcome = repo.run()
    if target.kind != "sqlite":  # which keeps the fraction in any column
        assert "column n cannot hold" in outcome.error
        assert "Widen that column" in outcome.error
        assert target.query("select n from S.t") == [(7,), (7,)]
        repo.act("full_refresh", "public.t").ok()
    assert target.query("select n from S.t order by id") == [(7,), (Decimal("1.75"),)]
    assert target.tables() == {"t"}


@pytest.mark.parametrize("kind", ["postgres", "mariadb", "duckdb"])
def test_other_values_that_the_target_would_cut(store, kind):
    route = Route(store("postgres"), store(kind))
    for name, narrow, value in [("a", "decimal(9, 1)", "1.25"), ("b", "date", "now()::timestamp")]:
        route.target.query(f"create table S.{name} (id int, x {narrow})")
        Path("own.sql").write_text(f"insert into {route.target.schema}.{name} values (9, null);\n")
        stream = {
            "sql": f"select 1 id, {value} x",
            "object": f"{route.target.schema}.{name}",
            "target_options": {"pre_sql": "file://own.sql"},
        }
        assert "column x cannot hold" in route.repo({name: stream}, UPSERT).run().error
        assert route.target.ids(name) == [9]


@pytest.mark.parametrize("kind", ["postgres", "duckdb"])
def test_the_object_lies_outside_the_connections_schema(store, kind):
    source, target = store("postgres"), store(kind)
    source.fill("t", 2)
    target.query("create schema home", "create schema raw")
    given = {"type": "duckdb", "instance": target.url.partition("://")[2]}
    if kind == "postgres":
        role = target.server.name
        target.query(f"create role {role} login; alter schema raw owner to {role}")
        given = {"url": target.url.replace("loader", role)}
    connections = [
        SlingConnection(name="SRC", url=source.url),
        SlingConnection(name="TGT", schema="home", **given),
    ]
    repo = repo_of(config("public.t", UPSERT), SlingResource(connections=connections))
    for _ in range(2):
        repo.run().ok()
    assert target.query("select id from raw.t order by 1") == [(1,), (2,)]


def test_a_snapshot_whose_post_sql_fails_after_the_commit(pair, monkeypatch):
    monkeypatch.setenv("SLING_DIRECT_INSERT", "true")
    stream = {"mode": "snapshot", "target_options": {"post_sql": "select 1 / 0"}}
    outcome = pair.run(config("app.accounts", stream), retry=rs.RetryPolicy(2))
    assert "division by zero" in outcome.error
    assert pair.counts() == {"accounts": 3}


def test_an_unset_variable(pair, monkeypatch):
    streams = {"app.accounts": {"where": "'{region}' = 'eu'"}, "app.invoices": None}
    repo = pair.repo(config(streams, env={"region": "${REGION}"}))
    monkeypatch.setenv("REGION", "eu")
    repo.run().ok()
    monkeypatch.delenv("REGION")
    error = repo.run().error
    assert error.startswith("RefusedError")
    assert "variable REGION" in error
    repo.run("app.invoices").ok()
    assert pair.counts() == {"accounts": 3, "invoices": 5}


@pytest.mark.parametrize("workers", [1, 4])
def test_deps_between_streams(pair, workers):
    def stream(sql, *deps):
        return {"sql": sql, "meta": {"rivers": {"deps": list(deps)}}}

    pair.target.query("create table public.seed as select 1 id")
    streams = {
        "c": stream("select * from public.from_b", "b"),
        "b": stream("select * from raw.a", "a"),
        "a": stream("select 1 / id as id from public.seed, pg_sleep(0.5)"),
        "free": stream("select 1 id"),
    }
    given = config(streams, source="TGT")
    streams["b"]["target_options"] = {"post_sql": "create or replace view from_b as select 5 id"}
    repo = pair.repo(given, max_workers=workers)
    repo.run().ok()
    assert (pair.ids("b"), pair.ids("c")) == ([1], [5])
    pair.target.query("update seed set id = 0; delete from raw.b; delete from raw.c")
    outcome = repo.run()
    assert list(outcome.green) == ["free"]
    assert "b: it depends on a, which failed" in outcome.error
    assert pair.ids("b") == pair.ids("c") == []


@pytest.mark.parametrize("names", [("a b", "a_b"), ("один", "два")])
@pytest.mark.parametrize("mode", ["full-refresh", "snapshot"])
def test_two_matches_get_one_target(pair, names, mode):
    for name in names:
        pair.add(f'"{name}"', 1)
    error = pair.run(config("app.*", {"mode": mode})).error
    assert all(f'"{name}"' in error for name in names)
    assert pair.counts() == {}
    pair.run(config({"app.*": None, f'app."{names[0]}"': {"object": "raw.own"}})).ok()
    assert len(pair.counts()) == 4


def test_a_missing_sql_file(pair):
    outcome = pair.run(config({"q": {"sql": "file://gone.sql"}, "app.accounts": None}))
    assert f"SQL file {Path.cwd()}/gone.sql does not exist" in outcome.failed["q"]
    assert pair.counts() == {"accounts": 3}


def test_each_stream_has_its_own_duration(pair, monkeypatch):
    streams = {name: {"sql": "select 1 id from pg_sleep(0.3)"} for name in "abcd"}
    # Meanwhile sling goes on, and its lines pile up.
    slow = "rivers_sling._run.step.description_of"
    monkeypatch.setattr(slow, lambda *_: pair.target.query("select pg_sleep(1.5)") and {})
    durations = pair.run(config(streams), describe=True).ok().each("sling/duration")
    assert all(seconds >= 0.25 for seconds in durations.values())


@pytest.mark.parametrize("side", ["source", "target", "parquet"])
def test_sling_drives_duckdb_from_one_thread(store, side, tmp_path, monkeypatch):
    """On several, about one load in a hundred hangs on a busy machine."""
    duck, server = store("duckdb"), store("postgres")
    program = tmp_path / "duckdb"
    program.write_text(
        f'#!/bin/sh\ncase "$*" in *-json*) ;; *) echo "[$GOMAXPROCS]" >> {tmp_path}/seen;; esac\n'
        f'exec {os.environ["DUCKDB_PATH"]} "$@"\n'
    )
    program.chmod(0o755)
    monkeypatch.setenv("DUCKDB_PATH", str(program))
    route = Route(duck, server) if side == "source" else Route(server, duck)
    route.source.fill("t", 2)
    if side == "parquet":
        given = route.config("S.t", {"object": "file://t.parquet"}, target="LOCAL")
        repo_of(given, route.sling()).run().ok()
        assert duck.query("select id from 't.parquet'") == [(1,), (2,)]
    else:
        route.repo("S.*").run().ok()
        assert route.target.ids("t") == [1, 2]
    assert set(Path("seen").read_text().split()) == {"[1]"}
