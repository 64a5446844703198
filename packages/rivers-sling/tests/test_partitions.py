import sqlite3
from contextlib import closing
from datetime import datetime
from pathlib import Path

import pytest
import rivers as rs
from rivers.integrations.sling import SlingResource

from jobs import DAILY, WINDOWED
from loads import FILES_TO_SQLITE, config, lite, query_lite, repo_of
from runs import finish, spawn

TIMES = {0: "00:00:00", 23: "23:59:59.999999"}


def ids(*days):
    return [day * 100 + hour for day in days for hour in TIMES]


def rows(form):
    moments = [f"2024-01-0{day} {clock}" for day in range(1, 9) for clock in TIMES.values()]
    return ", ".join(f"({n}, '{form(m)}')" for n, m in zip(ids(*range(1, 9)), moments, strict=True))


def add_events(pair, kind="timestamptz"):
    pair.source.query(f"create table app.events (id int, at {kind})")
    pair.source.query(f"insert into app.events values {rows(lambda moment: moment + 'Z')}")


def check_windows(pair, repo):
    for day in (3, 1, 3):
        outcome = repo.run(partition=f"2024-01-0{day}").ok()
        assert list(outcome.each("sling/rows_written").values()) == [2]
    assert pair.ids("events") == ids(1, 3)
    outcome = repo.backfill("2024-01-05", "2024-01-06", "2024-01-08").ok()
    assert pair.ids("events") == ids(1, 3, 5, 6, 8)


@pytest.mark.parametrize("kind", ["timestamptz", "timestamp", "date", "sql"])
def test_windows_on_postgres(pair, kind):
    add_events(pair, kind.replace("sql", "timestamptz"))
    sql = (
        {"sql": "select * from app.events where {incremental_where_cond}"} if kind == "sql" else {}
    )
    check_windows(pair, pair.repo(config({"app.events": sql}, WINDOWED), partitions_def=DAILY))


@pytest.mark.parametrize(
    ("kind", "form", "sql"),
    [
        ("timestamp", str, None),
        ("text", lambda moment: moment.replace(" ", "T") + "Z", None),
        ("date", lambda moment: moment[:10], None),
        ("timestamp", str, "select * from events where {incremental_where_cond}"),
    ],
)
def test_windows_on_sqlite(pair, kind, form, sql):
    with closing(sqlite3.connect("lite.db")) as connection:
        connection.executescript(
            f"create table events (id integer, at {kind}); insert into events values {rows(form)}"
        )
    sling = SlingResource(connections=[*lite().connections, *pair.sling().connections])
    given = config({"main.events": {"sql": sql} if sql else {}}, WINDOWED, source="LITE")
    check_windows(pair, repo_of(given, sling, partitions_def=DAILY))


def test_hours_and_a_where_of_the_streams_own(pair):
    add_events(pair)
    hourly = rs.PartitionsDefinition.hourly(datetime(2024, 1, 1))
    given = config({"app.ev*": {"where": "id < 200 or id > 300"}}, WINDOWED)
    repo = pair.repo(given, partitions_def=hourly)
    keys = [str(key) for key in hourly.get_partition_keys()[:48]]
    repo.backfill(keys[23], keys[24]).ok()
    assert pair.ids("events") == [123]


@pytest.mark.parametrize(
    ("stream", "expected"),
    [
        ({"mode": "full-refresh"}, ids(*range(1, 9))),
        ({"mode": "truncate"}, ids(*range(1, 9))),
        ({"update_key": None}, ids(*range(1, 9))),
        ({"mode": "backfill", "update_key": "id", "source_options": {"range": "1,123"}}, ids(1)),
    ],
)
def test_streams_that_take_no_window(pair, stream, expected):
    add_events(pair)
    repo = pair.repo(config({"app.events": stream}, WINDOWED), partitions_def=DAILY)
    repo.backfill("2024-01-02", "2024-01-04").ok()
    assert pair.ids("events") == expected


@pytest.mark.parametrize(
    ("stream", "reason"),
    [
        ({"primary_key": None}, "has no primary_key"),
        ({"mode": "backfill", "update_key": None}, "has no update_key"),
        ({"update_key": "id"}, "integer column id"),
        ({"sql": "select * from app.events"}, "{incremental_where_cond}"),
        ({"mode": "truncate", "where": "at = '{partition_key}'"}, "once for each partition"),
    ],
)
def test_refusals(pair, stream, reason):
    add_events(pair)
    repo = pair.repo(config({"app.events": stream}, WINDOWED), partitions_def=DAILY)
    assert reason in repo.backfill("2024-01-02", "2024-01-03").error
    assert pair.counts() == {}


@pytest.mark.parametrize("kind", ["timestamptz", "timestamp", "date"])
def test_variables_in_sql_where_and_object(pair, kind):
    add_events(pair, kind)
    between = "at >= '{partition_start}' and at < '{partition_end}'"
    Path("q.sql").write_text(f"select * from app.events where {between}")
    streams = {
        "app.events": {"where": between, "mode": "incremental", "primary_key": "id"},
        "daily": {"sql": "file://q.sql", "object": "raw.day_{partition_key}"},
    }
    repo = pair.repo(config(streams, env={"partition_key": "unused"}), partitions_def=DAILY)
    repo.backfill("2024-01-02", "2024-01-03").ok()
    assert pair.ids("events") == ids(2, 3)
    assert (pair.ids('"day_2024-01-02"'), pair.ids('"day_2024-01-03"')) == (ids(2), ids(3))


@pytest.mark.parametrize(("env", "zone"), [({}, "UTC"), ({"PGTZ": "Asia/Dubai"}, "Asia/Dubai")])
def test_only_a_stream_with_bounds_leaves_the_servers_zone(pair, env, zone):
    sql = "select current_setting('timezone') as zone"
    streams = {
        "bounds": {"sql": f"{sql} where now() > '{{partition_end}} UTC'", "object": "raw.bounds"},
        "key": {"sql": f"{sql} where now() > '{{partition_key}}'", "object": "raw.keyed"},
    }
    pair.repo(config(streams, env=env), partitions_def=DAILY).run(partition="2024-01-02").ok()
    usual = env.get("PGTZ", "Asia/Tokyo")
    assert pair.tables() == {"raw.bounds": [(zone,)], "raw.keyed": [(usual,)]}


def test_static_keys_in_stream_names():
    Path("eu.csv").write_text("id\n1\n")
    Path("us.csv").write_text("id\n2\n")
    stream = {"object": "main.t", "mode": "incremental", "primary_key": "id"}
    given = FILES_TO_SQLITE | {"streams": {"file://{partition_key}.csv": stream}}
    keys = rs.PartitionsDefinition.static_(["eu", "us", "../eu"])
    repo = repo_of(given, lite(), partitions_def=keys)
    repo.backfill("eu", "us").ok()
    assert query_lite("select id from t order by 1") == [(1,), (2,)]
    assert "as plain text" in repo.run(partition="../eu").error
    assert "has no partitions" in repo_of(given, lite()).run().error
    stream["update_key"] = "id"
    outcome = repo_of(given, lite(), partitions_def=DAILY).run(partition="2024-01-01")
    assert "reads files" in outcome.error


@pytest.mark.parametrize(
    ("key", "sql", "loads"),
    [
        ("New York", "select '{partition_key}' id", True),
        ("O'Hare", "select '{partition_key}' id", False),
        ("1 or true", "select 1 id where 0 = {partition_key}", False),
    ],
)
def test_a_key_stays_text(pair, key, sql, loads):
    given = config({"q": {"object": "raw.q", "sql": sql}})
    repo = pair.repo(given, partitions_def=rs.PartitionsDefinition.static_([key]))
    assert ("as plain text" in repo.run(partition=key).error) != loads
    assert pair.tables() == ({"raw.q": [(key,)]} if loads else {})


def test_eight_partitions_from_four_processes(pair):
    add_events(pair)
    for run in [spawn("jobs", f"load_days(jobs.{pair!r}, {n}, {n + 4})") for n in range(1, 5)]:
        finish(run)
    assert pair.ids("events") == ids(*range(1, 9))


def test_in_the_parallel_executors_workers(pair):
    add_events(pair)
    finish(spawn("jobs", f"run_in_workers(jobs.{pair!r})"))
    assert pair.counts() == {"accounts": 3, "events": 16, "invoices": 5, '"day_2024-01-02"': 2}
