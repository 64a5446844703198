"""The action, and the resource's calls beside `replicate`."""

import pytest
import rivers as rs
from rivers.integrations.sling import SlingError, SlingReplication

from loads import config, context
from postgres import free_port

CURSOR = {"mode": "incremental", "primary_key": "id", "update_key": "id"}


@pytest.mark.parametrize(
    "stream", [CURSOR, CURSOR | {"mode": "backfill", "source_options": {"range": "1,3"}}]
)
def test_full_refresh(pair, stream):
    repo = pair.repo(config("app.accounts app.invoices", stream))
    repo.run().ok()
    before = pair.ids("accounts")
    pair.source.query("delete from app.invoices where id = 1; delete from app.accounts")
    outcome = repo.act("full_refresh", "app.invoices").ok()
    assert outcome.each("sling/rows_written") == {"app.invoices": 4}
    assert (pair.ids("invoices"), pair.ids("accounts")) == ([2, 3, 4, 5], before)


@pytest.mark.parametrize(
    ("streams", "reason"),
    [
        ({"app.accounts": {"mode": "snapshot"}}, "keeps history"),
        ({"app.accounts": CURSOR, "app.invoices": CURSOR | {"object": "raw.accounts"}}, "shares"),
    ],
)
def test_full_refresh_is_refused_where_rows_would_be_lost(pair, streams, reason):
    repo = pair.repo(config(streams))
    repo.run().ok()
    before = pair.tables()
    assert reason in repo.act("full_refresh", "app.accounts").error
    assert pair.tables() == before


def test_a_failed_full_refresh_keeps_the_rows(pair):
    repo = pair.repo(config("app.accounts", CURSOR))
    repo.run().ok()
    pair.source.query("drop table app.accounts")
    assert "SlingError" in repo.act("full_refresh", "app.accounts").error
    assert pair.ids("accounts") == [1, 2, 3]


def test_selected_outputs_are_refreshed_in_one_process(pair):
    for name in ("gone", "own", "viewed", "kept", "unselected"):
        pair.add(name, 2)
    leave = rs.AssetAction("full_refresh", rs.Outcome.Unchanged)(lambda context: None)

    def output(stream):
        return stream.output_def(actions=[leave] * (stream.name == "app.own"))

    names = [f"app.{n}" for n in ("accounts", "gone", "invoices", "kept", "own", "viewed")]
    streams = dict.fromkeys([*names, "app.unselected"]) | {"app.kept": {"mode": "snapshot"}}
    repo = pair.repo(config(streams, CURSOR), asset_def_fn=output)
    repo.run().ok()
    pair.target.query("create view raw.seen as select id from raw.viewed")
    pair.source.query("; ".join(f"delete from {name} where id = 1" for name in streams))
    pair.source.query("drop table app.gone")
    truncate = {"assets": {"app.viewed": {"config": {"truncate": True}}}}
    outcome = repo.act("full_refresh", *names, config=truncate)
    assert outcome.each("sling/rows_written") == {
        "app.accounts": 2,
        "app.invoices": 4,
        "app.viewed": 1,
    }
    assert "does not exist" in outcome.failed["app.gone"]
    assert "keeps history" in outcome.failed["app.kept"]
    assert "[3 streams]" in outcome.log
    assert pair.ids("seen") == [2]
    assert all(pair.ids(name) == [1, 2] for name in ("gone", "own", "kept", "unselected"))
    assert pair.ids("invoices") == [2, 3, 4, 5]


def test_mode_overrides_the_streams(pair):
    replication = SlingReplication(config("app.accounts"))
    for _ in range(2):
        list(pair.sling().replicate(context("app.accounts"), replication, mode="snapshot"))
    assert pair.counts() == {"accounts": 6}


def test_expand(pair):
    pair.add("skipped", 1)
    streams = {"app.*": {"meta": {"rivers": {"group": "g"}}}, "app.skipped": {"disabled": True}}
    whole = SlingReplication(config(streams), lambda stream: stream.output_def(kinds="own"))
    expanded = pair.sling().expand(whole)
    assert [(o.name, o.group) for o in expanded.output_defs] == [
        ("app.accounts", "g"),
        ("app.invoices", "g"),
    ]
    assert [output.kinds for output in expanded.output_defs] == [["own"]] * 2
    assert list(whole.streams) == ["app._"]
    assert pair.counts() == {}
    outcome = pair.run(expanded, "app.invoices").ok()
    assert outcome.each("sling/rows_written") == {"app.invoices": 5}
    assert pair.counts() == {"invoices": 5}


def test_describe(pair):
    repo = pair.repo(config("app.accounts", {"mode": "snapshot"}), describe=True)
    repo.run().ok()
    metadata = repo.run().ok().green["app.accounts"]
    assert (metadata["sling/rows_written"], metadata["sling/total_rows"]) == (3, 6)
    assert metadata["sling/columns"]["id"] == "integer"


def test_a_failure_to_describe_fails_no_load(pair):
    moved = {"target_options": {"post_sql": "alter table raw.accounts rename to moved"}}
    outcome = pair.run(config("app.accounts", moved), describe=True).ok()
    assert "Could not describe app.accounts" in outcome.log
    assert pair.counts() == {"moved": 3}


def test_check(pair):
    pair.target.url = f"postgresql://loader@127.0.0.1:{free_port()}/none"
    assert pair.sling().check("src") is None
    for name, cause in [("TGT", "connection refused"), ("TYPO", "could not find")]:
        with pytest.raises(SlingError, match=cause):
            pair.sling().check(name)
