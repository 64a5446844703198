"""Only what ran is materialized, and its metadata is true."""

import os
from pathlib import Path

import duckdb
import pytest
from rivers.integrations.sling import SlingConnection, SlingReplication, SlingResource

from loads import FILES_TO_SQLITE, config, context, lite, query_lite, repo_of
from postgres import free_port


def test_metadata_and_log(pair):
    outcome = pair.run(config("app.accounts app.invoices")).ok()
    metadata = outcome.green["app.accounts"]
    assert next(iter(metadata.items())) == ("sling/rows_written", 3)
    assert metadata["sling/object"] == "raw.accounts"
    assert metadata["sling/stream"] == "app.accounts"
    assert 0 < metadata["sling/duration"] < 30
    assert 'inserted 5 rows into "raw"."invoices"' in outcome.log
    assert "Using the sling binary /" in outcome.log
    assert pair.counts() == {"accounts": 3, "invoices": 5}


def test_only_the_selection_runs(pair):
    streams = config("app.* app.invoices")
    assert pair.run(streams, "app._").ok().each("sling/rows_written") == {"app._": 3}
    assert pair.counts() == {"accounts": 3}


def test_a_stream_is_materialized_before_the_next_ends(pair):
    slow = {"object": "raw.slow", "sql": "select 1 id from pg_sleep(60)"}
    replication = SlingReplication(config({"app.accounts": None, "slow": slow}))
    results = pair.sling().replicate(context("app.accounts", "raw.slow"), replication)
    assert next(results).output_name == "app.accounts"
    results.close()
    assert pair.counts() == {"accounts": 3}


def test_each_failure_has_its_own_cause_and_the_rest_loads(pair):
    streams = {
        "other.missing": None,
        "invalid": {"mode": "backfill", "sql": "select 1 id", "object": "raw.invalid"},
        "app.*": None,
        "zero": {"sql": "select 1 / 0 id", "object": "raw.zero"},
    }
    outcome = pair.run(config(streams))
    assert outcome.each("sling/rows_written") == {"app._": 8}
    assert outcome.each("sling/row_counts")["app._"] == {"raw.accounts": 3, "raw.invoices": 5}
    error = outcome.failed["raw.zero"]
    assert error.startswith("SlingError")
    missing, invalid, zero = error.split("(sling exited with code 1)")[:3]
    assert "did not find any columns" in missing.partition("other.missing:")[2]
    assert "must specify value" in invalid.partition("invalid:")[2]
    assert "division by zero" in zero.partition("zero:")[2]
    assert "\x1b" not in error
    assert pair.counts() == {"accounts": 3, "invoices": 5}


def test_a_wildcard_fails_with_one_of_its_tables(pair):
    outcome = pair.run(config({"app.*": {"where": "1 / (id - 5) < 1"}}))
    assert not outcome.green
    assert '"app"."invoices"' in outcome.error


def test_the_error_stays_short(pair):
    sql = "select repeat('{}', 3000)::int".format
    streams = {f"s{n}": {"object": f"raw.s{n}", "sql": sql(f"x{n}")} for n in range(25)}
    outcome = pair.run(config(streams))
    assert len(outcome.failed["raw.s0"]) < 4000
    assert "s24: " in outcome.log


def test_a_connection_that_is_down(pair):
    pair.target.url = f"postgresql://loader@127.0.0.1:{free_port()}/none"
    outcome = pair.run(config("app.accounts app.invoices"))
    assert not outcome.green
    assert "connection refused" in outcome.error


@pytest.mark.parametrize(
    ("streams", "green", "reason"),
    [
        ("app.* app.inv*", ["app._"], "app.inv*: it is shadowed"),
        ("app.none* app.accounts", ["app.accounts"], "app.none*: it matches no table"),
    ],
)
def test_a_wildcard_that_loads_nothing_fails(pair, streams, green, reason):
    outcome = pair.run(config(streams))
    assert list(outcome.green) == green
    assert reason in outcome.error


@pytest.mark.parametrize("place", ["environment", "file"])
def test_a_dry_run_materializes_nothing(pair, monkeypatch, place):
    if place == "environment":
        monkeypatch.setenv("SLING_DRY_RUN", "true")
    outcome = pair.run(
        config("app.accounts", env={"SLING_DRY_RUN": True} if place == "file" else {})
    )
    assert not outcome.green
    assert "a dry run loads nothing" in outcome.error


def test_a_stream_that_the_environment_disables(pair, monkeypatch):
    monkeypatch.setenv("OFF", "true")
    Path("r.yaml").write_text(
        "{source: SRC, target: TGT, env: {paused: $OFF}, "
        "streams: {app.accounts: {object: raw.a, disabled: {paused}}}}"
    )
    assert "disabled in this run" in pair.run("r.yaml").failed["raw.a"]


def test_an_ignored_paid_feature_is_a_warning(pair, caplog):
    stream = {"columns": {"id": "integer | value > 0"}}
    replication = SlingReplication(config({"app.accounts": stream}))
    list(pair.sling().replicate(context("app.accounts"), replication))
    assert any(r.levelname == "WARNING" and "constraint" in r.getMessage() for r in caplog.records)


@pytest.mark.parametrize("mode", ["full-refresh", "truncate"])
def test_an_empty_source_empties_the_target(pair, mode, monkeypatch):
    repo = pair.repo(config("app.accounts", {"mode": mode}))
    repo.run().ok()
    pair.source.query("delete from app.accounts")
    with monkeypatch.context() as patch:
        patch.setenv("SLING_ALLOW_EMPTY", "false")
        assert "left the target's old rows" in repo.run().error
        assert pair.counts() == {"accounts": 3}
    assert repo.run().ok().each("sling/rows_written") == {"app.accounts": 0}
    assert pair.counts() == {"accounts": 0}


@pytest.mark.parametrize(
    ("stream", "fails"),
    [
        ({"file://in/a.csv": None}, True),
        ({"file://in/*.csv": None}, False),
        ({"file://in/*.csv": {"object": "main.a"}}, False),
        ({"file://in/": {"object": "main.a"}}, False),
    ],
)
def test_a_missing_file_never_empties_a_table(stream, fails):
    Path("in").mkdir()
    Path("in/a.csv").write_text("id\n1\n2\n")
    repo = repo_of(FILES_TO_SQLITE | {"streams": stream}, lite())
    assert list(repo.run().ok().each("sling/rows_written").values()) == [2]
    os.remove("in/a.csv")
    assert list(repo.run().each("sling/rows_written").values()) == ([] if fails else [0])
    assert query_lite("select id from a") == [(1,), (2,)]


def test_file_targets(pair):
    target = {"object": "file://out/{stream_table}.csv"}
    outcome = pair.run(config("app.*", target, target="LOCAL"), describe=True).ok()
    assert outcome.each("sling/rows_written") == {"app._": 8}
    assert Path("out/accounts.csv").read_text().split() == ["id,n", "1,0", "2,0", "3,0"]
    copy = {"file://out/accounts.csv": {"object": "file://copy.json"}}
    outcome = pair.run(config(copy, source="LOCAL", target="LOCAL")).ok()
    assert outcome.each("sling/rows_written") == {"file_copy.json": 3}


@pytest.mark.usefixtures("duckdb_cli")
def test_duckdb_with_workers_and_describe(pair):
    duck = SlingConnection(name="TGT", type="duckdb", instance=f"{Path.cwd()}/w.duckdb")
    sling = SlingResource(connections=[pair.sling().connections[0], duck], max_workers=4)
    outcome = repo_of(config("app.accounts app.invoices"), sling, describe=True).run().ok()
    assert outcome.each("sling/total_rows") == {"app.accounts": 3, "app.invoices": 5}
    with duckdb.connect("w.duckdb") as connection:
        assert connection.sql("select count(*) from raw.invoices").fetchall() == [(5,)]


def test_connections_that_sling_finds_by_itself(pair, monkeypatch):
    monkeypatch.setenv("SRC", pair.source.url)
    Path("sling-home").mkdir()
    Path("sling-home/env.yaml").write_text(
        f"connections: {{TGT: {{type: postgres, url: '{pair.target.url}'}}}}"
    )
    repo_of(config("app.accounts"), SlingResource()).run().ok()
    assert pair.counts() == {"accounts": 3}
    outcome = repo_of(config("app.accounts", target="TYPO"), SlingResource()).run()
    assert "could not find connection 'TYPO'" in outcome.error
