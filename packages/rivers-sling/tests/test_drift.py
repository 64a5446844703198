"""Data versions, and sources that change shape."""

from contextlib import nullcontext
from pathlib import Path

import pytest
from rivers.integrations.sling import SlingReplication, SlingResource

from jobs import DAILY
from loads import FILES_TO_SQLITE, config, lite, query_lite, repo_of
from rivers_sling._sling.shapes import columns_in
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


def into_files(pair, streams, **options):
    return pair.repo(config(streams, {"object": "{stream_table}.csv"}, target="LOCAL"), **options)


def lines_of(path):
    return Path(path).read_text().splitlines()


@pytest.fixture
def untested(monkeypatch):
    """Postgres passes for a database that we know only through sling."""
    monkeypatch.setattr("rivers_sling._databases.postgres.Postgres.types", ())


@pytest.mark.parametrize("kind", ["postgres", "mariadb", "sqlite", "duckdb"])
@pytest.mark.parametrize("sql", [None, "select * from S.t"])
def test_drift_into_a_file(store, kind, sql):
    source = store(kind)
    source.fill("t", 2)
    route = Route(source, source)
    stream = {"object": "t.csv", "sql": sql and sql.replace("S.", f"{source.schema}.")}
    repo = repo_of(route.config({"S.t": stream}, target="LOCAL"), route.sling())
    assert [repo.run().ok().each("sling/drift") for _ in range(2)] == [{}, {}]
    source.query("drop table S.t", "create table S.t (id integer, n text, city text)")
    source.query("insert into S.t values (1, 'x', 'Oslo')")
    outcome = repo.run().ok()
    (drift,) = outcome.each("sling/drift").values()
    assert set(drift.replace("t.csv.", "t.").replace("bigint", "integer").split("; ")) == set(
        CHANGES
    )
    assert "has changed shape" in outcome.log
    assert lines_of("t.csv") == ["id,n,city", "1,x,Oslo"]
    assert not repo.run().ok().each("sling/drift")


@pytest.mark.parametrize("source", ["tested", "untested"])
def test_fail_keeps_a_file_as_it_is(pair, source, request):
    if source == "untested":
        request.getfixturevalue("untested")
    repo = into_files(pair, "app.accounts app.invoices", on_drift="fail")
    repo.run().ok()
    pair.source.query("alter table app.accounts add city text; delete from app.invoices")
    for _ in range(2):
        assert "new column accounts.csv.city" in repo.run().failed["app.accounts"]
    assert (lines_of("accounts.csv")[0], len(lines_of("invoices.csv"))) == ("id,n", 1)
    into_files(pair, "app.accounts").run().ok()
    repo.run().ok()
    assert lines_of("accounts.csv")[0] == "id,n,city"


def test_drift_into_the_files_of_partitions_and_wildcards(pair):
    given = config("app.*", {"object": "{partition_key}/{stream_table}.csv"}, target="LOCAL")
    repo = pair.repo(given, partitions_def=DAILY)
    repo.run(partition="2024-01-02").ok()
    pair.source.query("drop table app.invoices; alter table app.accounts drop n")
    drift = repo.run(partition="2024-01-03").ok().each("sling/drift")["app._"]
    assert "vanished column" in drift
    assert '"invoices" has left' in drift
    assert lines_of("2024-01-03/accounts.csv") == ["id", "1", "2", "3"]


@pytest.mark.parametrize("on_drift", ["warn", "fail"])
def test_drift_from_a_file_into_a_bucket(s3, on_drift):
    stream = {"object": "a.jsonl", "source_options": {"delimiter": ";"}}
    given = config({"file://a.csv": stream}, source="LOCAL", target="S3")
    repo = repo_of(given, SlingResource(connections=[s3]), on_drift=on_drift)
    Path("a.csv").write_text("id;n\n1;2\n")
    repo.run().ok()
    Path("a.csv").write_text("id;n\n1;two\n")
    outcome = repo.run()
    assert "retyped column a.jsonl.n" in (outcome.error or str(outcome.each("sling/drift")))
    assert bool(outcome.failed) == (on_drift == "fail")


def test_a_sample_that_fails_does_not_fail_the_load(pair, monkeypatch):
    monkeypatch.setattr("tempfile.TemporaryDirectory", lambda: nullcontext("/dev/null"))
    repo = into_files(pair, {"app.accounts": {"select": ["id", "n"]}})
    assert "Could not check app.accounts" in repo.run().ok().log
    assert lines_of("accounts.csv") == ["id,n", "1,0", "2,0", "3,0"]


def test_fail_takes_no_sample_of_a_file_that_is_unchanged():
    repo = repo_of(FILES_TO_SQLITE | {"streams": {"file://a.csv": None}}, lite(), on_drift="fail")
    Path("a.csv").write_text("id,n\n1,2\n")
    repo.run().ok()
    assert repo.run().ok().log.count("execution succeeded") == 1
    Path("a.csv").write_text("id,m\n3,4\n")
    assert "new column a.m" in repo.run().error
    assert query_lite("select * from a")[0][:2] == (1, 2)


@pytest.mark.usefixtures("untested")
@pytest.mark.parametrize("defaults", [{}, INCREMENTAL], ids=["full", "incremental"])
def test_drift_on_a_database_that_we_know_only_through_sling(pair, defaults):
    given = config("app.accounts app.invoices", defaults)
    pair.source.query("alter table app.accounts add name text")
    assert not pair.run(given).ok().each("sling/drift")
    pair.source.query("alter table app.accounts drop n; insert into app.accounts values (4)")
    pair.source.query("insert into app.invoices values (6, 0)")
    outcome = pair.run(given, on_drift="fail")
    assert "vanished column accounts.n" in outcome.failed["app.accounts"]
    assert pair.counts() == {"accounts": 3, "invoices": 6}
    assert pair.run(given).ok().each("sling/drift") == {
        "app.accounts": "vanished column accounts.n"
    }
    pair.run(given, on_drift="fail").ok()
    assert pair.counts() == {"accounts": 4, "invoices": 6}
    assert not pair.target.query("select 1 from pg_tables where tablename = '_rivers_sling'")


@pytest.mark.parametrize("kind", ["postgres", "mariadb"])
def test_fail_takes_no_sample_of_a_query_that_gives_the_same_columns(store, kind):
    route = Route(store(kind), store("postgres"))
    route.source.fill("t", 2)
    sql = f"select * from {route.source.schema}.t where {{incremental_where_cond}} -- all"
    repo = route.repo(
        {"q": {"sql": f"{sql}\n", "object": "public.t"}}, INCREMENTAL, on_drift="fail"
    )
    repo.run().ok()
    assert repo.run().ok().log.count("execution succeeded") == 1
    route.source.query("alter table S.t drop column n", "insert into S.t values (3, 'c')")
    assert "vanished column t.n" in repo.run().error
    assert route.target.ids("t") == [1, 2]


def test_a_secret_in_a_files_name_stays_out_of_its_drift(pair, monkeypatch):
    monkeypatch.setenv("FOLDER_TOKEN", "Zq81XkPw77")
    streams = {"app.accounts": {"object": "{token}/a.csv"}}
    repo = pair.repo(config(streams, target="LOCAL", env={"token": "$FOLDER_TOKEN"}))
    repo.run().ok()
    pair.source.query("alter table app.accounts add city text")
    drift = repo.run().ok().each("sling/drift")["app.accounts"]
    (record,) = Path("sling-home/rivers").iterdir()
    assert "a.csv.city" in drift
    assert "zq81xkpw77" not in (drift + record.read_text()).lower()


@pytest.mark.usefixtures("untested")
def test_fail_never_passes_columns_that_it_cannot_see(pair, monkeypatch):
    monkeypatch.setattr("rivers_sling._sling.outcomes.columns_in", lambda statement: None)
    pair.run(config("app.accounts")).ok()
    pair.source.query("insert into app.accounts values (4, 0)")
    assert "does not show its columns" in pair.run(config("app.accounts"), on_drift="fail").error
    assert pair.counts() == {"accounts": 3}


@pytest.mark.parametrize(
    "columns",
    [
        '"ID" bigint,\n"AT" timestamp_ntz,\n"NAME" varchar(16777216),\n"N" number(24,6))',
        "`id` int64,\n`at` datetime,\n`name` string,\n`n` bignumeric)",
        "`id` Nullable(Int64),\n`at` Nullable(DateTime64(6)),\n`name` Nullable(String),\n"
        "`n` Nullable(Decimal(24,6))) engine=MergeTree",
    ],
    ids=["snowflake", "bigquery", "clickhouse"],
)
def test_the_types_of_databases_that_we_cannot_run(columns):
    _, shape = columns_in(f"create table if not exists raw.t_tmp ({columns}")
    assert shape == {"id": "bigint", "at": "timestamp", "name": "text", "n": "decimal"}
