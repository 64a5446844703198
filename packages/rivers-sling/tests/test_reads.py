"""Downstream assets take an output as a table."""

from datetime import date, datetime
from decimal import Decimal
from pathlib import Path

import polars as pl
import pyarrow as pa
import pytest
import rivers as rs
from rivers.integrations.sling import SlingResource, sling_assets

from jobs import DAILY, WINDOWED
from loads import Pair, config
from readers import HINTS, ids_of, peak_after_streaming, reader
from runs import Repo, finish, spawn
from stores import Route
from test_partitions import add_events, ids

NAMED = {"meta": {"rivers": {"name": "t"}}}


def repo_with(replication, sling, *readers, executor=None, **options):
    assets = sling_assets(replication, **options)
    return Repo(assets, *readers, resources={"sling": sling}, executor=executor)


def test_every_kind_of_frame(store, target):
    route = Route(store("postgres"), target)
    route.source.fill("t", 3)
    readers = [reader("t", hint, ids_of, name=f"r{n}") for n, hint in enumerate(HINTS)]
    lazy = lambda frame: frame.filter(pl.col("id") > 1).select("n").head(1).collect().rows()  # noqa: E731
    readers += [
        reader("t", pl.LazyFrame, lazy, name="lazy"),
        reader("t", look=lambda t: t.column_names, metadata={"sling/columns": "name, id"}),
    ]
    seen = repo_with(route.config({"S.t": NAMED}), route.sling(), *readers).run().ok().each("seen")
    assert (seen.pop("lazy"), seen.pop("read")) == ("[(20,)]", "['name', 'id']")
    assert list(seen.values()) == ["[1, 2, 3]"] * 5


@pytest.mark.parametrize("count", [0, 1])
def test_columns_have_the_targets_types(store, target, count):
    route = Route(store("postgres"), target)
    route.source.query(
        "create table S.t as select 1 id, 1.25::numeric(10, 2) price, true ok, 'é' word, "
        f"date '2024-01-02' as day, timestamp '2024-01-02 03:04:05' as at, "
        f"null::int gap limit {count}"
    )
    tables = []
    look = reader("t", look=tables.append)
    repo_with(route.config({"S.t": NAMED}), route.sling(), look).run().ok()
    expected = {"id": 1, "price": Decimal("1.25"), "ok": True, "word": "é", "gap": None}
    expected |= {"day": date(2024, 1, 2), "at": datetime(2024, 1, 2, 3, 4, 5)}
    expected |= {"ok": "true"} if target.kind == "mariadb" else {}  # sling makes it char(5)
    (table,) = tables
    assert set(table.column_names) == set(expected)
    assert pa.types.is_integer(table.schema.field("gap").type)
    if target.kind == "sqlite":
        table, expected = table.drop(["day", "at"]), expected | {"price": 1.25}
        del expected["day"], expected["at"]
    assert table.to_pylist() == [expected] * count


def test_a_wildcards_match_is_picked_by_name(pair):
    pair.target.query("create schema raw; create table raw.secrets as select 1 id")
    choices = {"bare": None, "one": "accounts", "two": "app.invoices", "other": "secrets"}
    readers = [
        reader("t", look=len, name=name, metadata=table and {"sling/table": table})
        for name, table in choices.items()
    ]
    outcome = repo_with(config({"app.*": NAMED}), pair.sling(), *readers).run()
    assert outcome.each("seen") == {"one": "3", "two": "5"}
    assert all("raw.accounts, raw.invoices" in outcome.failed[name] for name in ("bare", "other"))


def test_a_partition_gets_its_rows(pair, target, store):
    add_events(pair)
    pair.source.query(f"alter database {pair.source.name} set timezone = 'Asia/Tokyo'")
    route = Route(store("postgres").on_server("postgres", pair.source), target)
    streams = {
        "app.events": NAMED | WINDOWED,
        "app.accounts": {"meta": {"rivers": {"name": "lookup"}}},
    }
    readers = [reader(n, look=ids_of, name=f"{n}_", partitions_def=DAILY) for n in ("t", "lookup")]
    repo = repo_with(route.config(streams), route.sling(), *readers, partitions_def=DAILY)
    for day in (1, 2):
        seen = repo.run(partition=f"2024-01-0{day}").ok().each("seen")
        assert seen == {"t_": str(ids(day)), "lookup_": "[1, 2, 3]"}


@pytest.mark.parametrize(
    ("stream", "metadata", "seen"),
    [
        ({"object": "raw.t_{partition_key}", "mode": "full-refresh"}, None, "['b']"),
        ({}, {"sling/partition_column": "id"}, "['b']"),
        ({}, None, None),
    ],
)
def test_a_key_gets_its_rows_or_a_refusal(pair, stream, metadata, seen):
    keys = rs.PartitionsDefinition.static_(["a", "b"])
    own = {"sql": "select '{partition_key}'::text id", "mode": "snapshot"} | NAMED | stream
    read = reader("t", look=ids_of, metadata=metadata, partitions_def=keys)
    repo = repo_with(config({"t": own}), pair.sling(), read, partitions_def=keys)
    repo.run(partition="a")
    outcome = repo.run(partition="b")
    assert outcome.each("seen").get("read") == seen
    assert seen or "sling/partition_column" in outcome.error


def test_what_cannot_be_read_says_why(pair):
    Path("a.csv").write_text("id\n1\n")
    files = {
        "source": "LOCAL",
        "target": "LOCAL",
        "streams": {"a.csv": NAMED | {"object": "b.csv"}},
    }
    assert (
        "its target is not Postgres" in repo_with(files, SlingResource(), reader("t")).run().error
    )
    given = config({"app.accounts": NAMED})
    assert "does not exist" in repo_with(given, pair.sling(), reader("t")).run("read").error
    assert "Annotate it" in repo_with(given, pair.sling(), reader("t", int)).run().error


def test_a_read_never_guesses_between_two_targets(pair, postgres_server):
    assets = [sling_assets(config({"app.accounts": NAMED})), reader("t")]
    pairs = pair, Pair(pair.source, postgres_server.create())
    repos = [Repo(*assets, resources={"sling": each.sling()}) for each in pairs]
    assert "several SlingResources" in repos[0].run().error


def test_in_worker_processes(pair):
    finish(spawn("read_in_workers", "run()", TEST_PAIR=repr(pair)))


def peak(pair, hint):
    read = reader("t", hint, peak_after_streaming)
    print(repo_with(config({"app.big": NAMED}), pair.sling(), read).run("read").ok().each("seen"))


@pytest.mark.parametrize("hint", ["pa.RecordBatchReader", "pl.LazyFrame"])
def test_memory_is_flat(pair, hint):
    peaks = []
    for count in (40_000, 400_000):
        pair.target.query(
            "create schema if not exists raw; drop table if exists raw.big; create table raw.big "
            f"as select id, repeat('x', 400) word from generate_series(1, {count}) id"
        )
        output = finish(spawn("test_reads", f"peak(test_reads.{pair!r}, test_reads.{hint})"))
        peaks.append(int(output.split("'")[-2]))
    assert peaks[1] - peaks[0] < 60  # the table has 160 MB
