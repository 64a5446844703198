"""Where we list a wildcard's matches ourselves, they are those that sling would list."""

from pathlib import Path

import pytest
from rivers.integrations.sling import SlingReplication

from loads import FILES_TO_SQLITE, lite
from rivers_sling._sling.client import Client
from stores import Route

ODDITIES = {
    "postgres": {
        "materialized view S.ta_kept": "as select 1 id",
        'table S."Ta Big"': "(id int)",
        "table S.ta_parts": "(id int) partition by range (id)",
    },
    "mariadb": {"sequence S.ta_numbers": "", "table S.`Ta Big`": "(id int)"},
}


@pytest.fixture
def dry_runs(monkeypatch):
    calls, original = [], Client.dry_run
    monkeypatch.setattr(Client, "dry_run", lambda *args: calls.append(1) or original(*args))
    return calls


@pytest.mark.parametrize("kind", ODDITIES)
def test_our_list_is_slings(store, kind, dry_runs, monkeypatch):
    route = Route(source := store(kind), store("postgres"))
    for table in ("ta", "tab", "t_b", "other"):
        source.fill(table, 1)
    source.query("create view S.ta_view as select id from S.ta")

    def matches(streams):
        replication = route.sling().expand(SlingReplication(route.config(streams)))
        return [stream.name for stream in replication.streams.values()]

    cases = ["S.*", "S.ta*", "S.t?b", "S.t_*", "S.*b S.tab", "S.ta* elsewhere.tab"]
    ours = list(map(matches, cases))
    assert not dry_runs
    with monkeypatch.context() as patched:
        patched.setattr("rivers_sling._databases.server.ServerDatabase.matches_of", lambda *_: None)
        assert list(map(matches, cases)) == ours
    assert len(ours[0]) == 5

    for oddity, definition in ODDITIES[kind].items():
        dry_runs.clear()
        source.query(f"create {oddity} {definition}")
        matches("S.ta*")
        assert dry_runs
        source.query(f"drop {oddity}")


@pytest.mark.parametrize("streams", ["app.acc* app.*", "accounts app.*", "APP.*"])
def test_sling_decides_what_is_in_doubt(pair, dry_runs, streams):
    given = {name: {"object": f"raw{n}.{{stream_table}}"} for n, name in enumerate(streams.split())}
    pair.sling().expand(SlingReplication({"source": "SRC", "target": "TGT", "streams": given}))
    assert dry_runs


def test_our_list_of_local_files_is_slings(dry_runs, monkeypatch):
    Path("in/deep").mkdir(parents=True)
    for name in ("a.csv", "B-1.csv", "c.CSV", "d.json", "deep/e.csv"):
        Path("in", name).write_text("id\n1\n")

    def matches(streams):
        given = FILES_TO_SQLITE | {"streams": dict.fromkeys(streams.split())}
        return [stream.name for stream in lite().expand(SlingReplication(given)).streams.values()]

    cases = ["file://in/*.csv", "file://./in/?.*", f"file://{Path.cwd()}/in/*.csv file://in/d.json"]
    ours = list(map(matches, cases))
    assert not dry_runs
    assert ours[0] == ["in/B-1.csv", "in/a.csv"]
    for streams in ("file://in/*", "file://in/**/*.csv", "file://in/*.csv file://in/a.csv"):
        dry_runs.clear()
        matches(streams)
        assert dry_runs
    monkeypatch.setattr("rivers_sling._databases.files.LocalFiles.matches_of", lambda *_: None)
    assert list(map(matches, cases)) == ours
