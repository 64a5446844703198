"""Data versions, and sources that change shape."""

from pathlib import Path

import pytest
from rivers.integrations.sling import SlingReplication

from loads import FILES_TO_SQLITE, config, lite, query_lite, repo_of
from stores import Route

INCREMENTAL = {"mode": "incremental", "primary_key": ["id"], "update_key": "id"}
CHANGES = {
    "new column t.city (text)": "add column city text",
    "vanished column t.name": "drop column name",
    "retyped column t.n (integer to text)": "alter column n type text",
}


def test_a_version_repeats_only_while_the_rows_stay(store, target):
    route = Route(store("postgres"), target)
    route.source.fill("t", 2)
    repo = route.repo("S.t", INCREMENTAL)

    def version(outcome):
        assert "Could not track" not in outcome.ok().log
        return outcome.versions["public.t"]

    first = version(repo.run())
    assert version(route.repo("S.t", INCREMENTAL).run()) == first
    route.source.query("update S.t set n = 0")
    refreshed = version(repo.act("full_refresh", "public.t"))
    assert version(repo.run()) == refreshed != first
    other = {"other": {"sql": "select 0 id", "object": f"{target.schema}.t", "mode": "truncate"}}
    route.repo(other).run().ok()
    route.source.query("delete from S.t")
    assert version(repo.run()) not in (first, refreshed)


def test_a_load_that_died_before_it_reported_changes_the_version(pair, monkeypatch):
    repo = pair.repo(config("app.accounts", INCREMENTAL))
    first = repo.run().ok().versions
    pair.source.query("insert into app.accounts values (4, 0)")
    with monkeypatch.context() as patched:
        patched.setattr("rivers_sling._run.tracking.Tracking.note", lambda *_: 1 / 0)
        assert repo.run().failed
    outcome = repo.run().ok()
    assert outcome.each("sling/rows_written") == {"app.accounts": 0}
    assert outcome.versions != first


@pytest.mark.parametrize("defaults", [{}, INCREMENTAL], ids=["full", "incremental"])
def test_drift_is_reported_once(store, target, defaults):
    route = Route(store("postgres"), target)
    route.source.fill("t", 2)
    route.source.query(
        "alter table S.t add price numeric(9, 2), add at timestamptz, add ok bool, add doc jsonb, "
        "add ratio float8, add day date, add key uuid, add small int2, add clock time"
    )
    repo = route.repo("S.t", defaults)
    assert [repo.run().ok().each("sling/drift") for _ in range(2)] == [{}, {}]
    route.source.query(*(f"alter table S.t {change}" for change in CHANGES.values()))
    outcome = repo.run().ok()
    assert set(outcome.each("sling/drift")["public.t"].split("; ")) == set(CHANGES)
    assert "sling/drift" in list(outcome.green["public.t"])[:3]
    assert "has changed shape" in outcome.log
    assert not repo.run().ok().each("sling/drift")


@pytest.mark.parametrize("defaults", [{}, INCREMENTAL], ids=["full", "incremental"])
def test_fail_keeps_that_outputs_rows_out(store, target, defaults):
    route = Route(store("postgres"), target)
    for table in "tu":
        route.source.fill(table, 1)
    repo = route.repo("S.t S.u", defaults, on_drift="fail")
    repo.run().ok()
    for table in "tu":
        route.source.fill(table, 2)
    route.source.query("alter table S.t drop column name")
    outcome = repo.run()
    assert "vanished column t.name" in outcome.failed["public.t"]
    assert (target.ids("t"), target.ids("u"), target.tables()) == ([1], [1, 2], {"t", "u"})
    repo.act("full_refresh", "public.t").ok()
    repo.run().ok()
    assert target.ids("t") == [1, 2]


def test_fail_takes_a_sample_only_when_the_table_or_the_stream_has_changed(pair):
    def run(**settings):
        return pair.run(config("app.accounts", settings), on_drift="fail")

    run().ok()
    assert run().ok().log.count("execution succeeded") == 1
    pair.source.query("insert into app.accounts values (4, 0)")
    assert "vanished column accounts.n" in run(select=["id"]).error
    pair.source.query("alter table app.accounts alter n type text")
    assert "retyped column accounts.n" in run().error
    assert pair.ids("accounts") == [1, 2, 3]


def test_a_table_leaves_a_wildcard(pair):
    pair.run(config("app.*")).ok()
    pair.source.query("drop table app.invoices; insert into app.accounts values (4, 0)")
    assert '"invoices" has left' in pair.run(config("app.*"), on_drift="fail").error
    assert pair.ids("accounts") == [1, 2, 3]
    assert '"invoices" has left' in pair.run(config("app.*")).ok().each("sling/drift")["app._"]
    assert not pair.run(config("app.*"), on_drift="fail").ok().each("sling/drift")


def test_a_wildcard_leaves_our_own_table_out(pair):
    pair.run(config("app.*")).ok()
    again = config("raw.*", {"object": "copy.{stream_table}"}, source="TGT")
    counts = pair.run(again).ok().each("sling/row_counts")
    assert counts == {"raw._": {"copy.accounts": 3, "copy.invoices": 5}}


@pytest.mark.parametrize("kind", ["csv", "jsonl"])
def test_only_a_file_with_a_header_can_lose_a_column(kind):
    contents = {"csv": ["id,n\n1,2\n", "id\n1\n"], "jsonl": ['{"id":1,"n":2}\n', '{"id":1}\n']}
    streams = {f"file://a.{kind}": {"source_options": {"flatten": True}}}
    repo = repo_of(FILES_TO_SQLITE | {"streams": streams}, lite())
    for content in contents[kind]:
        Path(f"a.{kind}").write_text(content)
        drift = str(repo.run().ok().each("sling/drift"))
    assert ("vanished column a.n" in drift) == (kind == "csv")


@pytest.mark.parametrize("name", ["in/a.csv", "in/*.csv"])
def test_on_empty_fails_a_late_file_and_keeps_the_rows(name):
    Path("in").mkdir()
    (path := Path("in/a.csv")).write_text("id\n1\n")
    stream = {"object": "main.a", "meta": {"rivers": {"on_empty": "fail"}}}
    repo = repo_of(FILES_TO_SQLITE | {"streams": {f"file://{name}": stream}}, lite())
    repo.run().ok()
    path.write_text("id\n")
    assert "on_empty: fail" in repo.run().error
    path.unlink()
    assert repo.run().failed
    assert query_lite("select id from a") == [(1,)]


def test_meta_takes_kinds_and_metadata():
    own = {"meta": {"rivers": {"kinds": ["postgres"], "metadata": {"tier": 1}}}}
    defaults = {"meta": {"rivers": {"metadata": {"owner": "data"}}}}
    (output,) = SlingReplication(config({"a": own}, defaults)).output_defs
    assert output.kinds == ["postgres"]
    assert output.metadata == {"sling/stream": "a", "owner": "data", "tier": "1"}


def test_a_refresh_that_truncates_spares_a_view(pair):
    repo = pair.repo(config("app.accounts", INCREMENTAL))
    repo.run().ok()
    pair.target.query("create view raw.seen as select id from raw.accounts")
    pair.source.query("delete from app.accounts where id = 2")
    truncate = {"assets": {"app.accounts": {"config": {"truncate": True}}}}
    repo.act("full_refresh", "app.accounts", config=truncate).ok()
    assert pair.ids("seen") == [1, 3]


@pytest.mark.parametrize("kind", ["postgres", "mariadb"])
@pytest.mark.parametrize("tie", ["none", "key", "trigger"])
def test_foreign_keys_and_triggers_keep_the_file_order(store, kind, tie):
    route = Route(store("postgres"), store(kind))
    for table in "ab":
        route.source.fill(table, 2)
        route.target.query(f"create table S.{table} (id int primary key, n int, name text)")
    triggers = {
        "postgres": "create trigger t before update on S.b for each row "
        "execute function suppress_redundant_updates_trigger()",
        "mariadb": "create trigger S.t before insert on S.b for each row set new.n = 0",
    }
    ties = {"key": "alter table S.b add foreign key (id) references S.a (id)"}
    route.target.query((ties | {"trigger": triggers[kind], "none": "select 1"})[tie])
    outcome = route.repo("S.a S.b", INCREMENTAL).run().ok()
    assert ("[batch 2]" in outcome.log) == (tie == "none")
    assert route.target.ids("b") == [1, 2]
