"""`dlt_assets` takes what an asset takes."""

import sqlite3

import dlt
import pyarrow as pa
import pytest
import rivers as rs
from dlt.sources.sql_database import sql_database, sql_table
from pydantic import BaseModel
from rivers.integrations.dlt import dlt_assets

from runs import Repo
from warehouse import Queue, assert_exact, growing, plain, rows, source


class Api(rs.Resource):
    count: int = 0


class Place(rs.Resource):
    dataset: str = "wrong"


class Config(BaseModel):
    extra: int = 0


@rs.Asset
def wanted() -> int:
    return 2


@rs.Asset
def counted(shop_a: pa.Table) -> rs.Materialization:
    return rs.Materialization(metadata={"rows": len(shop_a)})


@pytest.mark.parametrize("executor", ["in_process", "parallel"])
def test_context_resource_and_upstream(duck, executor):
    @dlt.source
    def shop(context: "rs.AssetExecutionContext[Config]", api: Api, wanted: int, base: int = 100):
        return growing("a", lambda: rows(base + api.count + wanted + context.config.extra))

    store = rs.PickleIOHandler(store=obstore_at("store"))
    upstream = rs.Asset(lambda: 2, name="wanted", io_handler=store)
    other = rs.Asset(lambda wanted: 1, name="other", io_handler=store)
    deps = [rs.AssetDef.input("wanted")]
    assets = dlt_assets(shop, duck.pipeline, resource_names=["a"], deps=deps)
    repo = Repo(
        *(upstream, other, assets, counted),
        resources={"api": Api(count=10)},
        executor=getattr(rs.Executor, executor)(),
    )
    outcome = repo.run(config={"assets": {"shop_a": {"config": {"extra": 1000}}}}).ok()
    assert outcome.each("rows") == {"counted": 1112}
    assert "takes the upstream asset 'wanted'" in repo.act("drop", "shop_a").error
    repo.act("discard_pending", "shop_a").ok()
    assert_exact(duck, 1112, "a")


def obstore_at(folder):
    from obstore.store import LocalStore

    return LocalStore(folder, mkdir=True)


def test_actions_get_resources_and_reads_say_what_they_lack(duck):
    def shop(api: Api):
        return source(growing("a", lambda: rows(api.count)))

    def pipeline(place: Place):
        return duck.pipeline(dataset_name=place.dataset)

    resources = {"api": Api(count=3), "place": Place(dataset="raw")}
    repo = Repo(dlt_assets(shop, pipeline, resource_names=["a"]), counted, resources=resources)
    assert "takes the resource 'place'" in repo.run().failed["counted"]
    assert repo.act("full_refresh", "shop_a").ok().each("dlt/rows_loaded") == {"shop_a": 3}
    repo.act("drop", "shop_a").ok()
    assert duck.tables() == set()


def test_with_resource_names_defining_calls_nothing(duck):
    up = []

    def build():
        assert up, "the source is down"
        orders = plain("a", lambda: rows(2), table_name="orders")
        return source(orders, plain("late", lambda: rows(1)), name="inner")

    repo = Repo(dlt_assets(build, duck.pipeline, resource_names=["a"], name="shop"), counted)
    assert "the source is down" in repo.run().error
    up.append(True)
    outcome = repo.run().ok()
    assert outcome.each("rows") == {"counted": 2}
    assert "are not loaded: late" in outcome.log


@pytest.mark.parametrize(
    ("build", "options", "message"),
    [
        (lambda context: None, {}, "List its resources in resource_names"),
        (lambda: None, {"resource_names": ["a"]}, "Pass name="),
        (lambda: None, {"resource_names": "a"}, "takes a list"),
        (lambda: plain("a", list), {"deps": [rs.AssetDef.input("x")]}, "Nothing takes the input"),
        (lambda: plain("a", list), {"on_drift": "stop"}, '"warn" or "fail"'),
    ],
)
def test_mistakes_are_named_at_definition(duck, build, options, message):
    with pytest.raises((TypeError, ValueError), match=message):
        dlt_assets(build, duck.pipeline, **options)


def test_load_options_arrive(duck):
    def build():
        return source(plain("a", lambda: rows(2)), plain("b", lambda: 1 / 0))

    options = {"decompose": True, "run_kwargs": {"dataset_name": "other"}}
    repo = Repo(dlt_assets(build, duck.pipeline, **options), counted)
    assert set(repo.run("shop_a", "shop_b").green) == {"shop_a"}
    assert duck.ids("a", dataset="other") == [1, 2]
    assert repo.run("counted").ok().each("rows") == {"counted": 2}


def test_on_pending_arrives(duck):
    queue = Queue(rows(2))

    def build():
        return source(plain("q", queue.drain))

    duck.with_actions(build).run().ok()
    duck.refuse("q")
    queue.append({"id": 11})
    assert duck.with_actions(build).run().failed
    duck.with_actions(build, on_pending="abort").run().ok()
    assert not duck.held()


ORIGIN = "sqlite:///origin.db"


def with_hints():
    tables = sql_database(ORIGIN)
    tables.b.apply_hints(primary_key="id")
    tables.resources["d"].apply_hints(primary_key="id")
    return tables


def one_by_one():
    return source(*(sql_table(ORIGIN, table) for table in "abcd"), name="sql_database")


REFLECTED = {
    "all": lambda: sql_database(ORIGIN),
    "deferred": lambda: sql_database(ORIGIN, table_names=list("abcd"), defer_table_reflect=True),
    "table_names": lambda: sql_database(ORIGIN, table_names=list("abcd")),
    "with_resources": lambda: sql_database(ORIGIN).with_resources(*"abcd"),
    "with_hints": with_hints,
    "one_by_one": one_by_one,
}


def origin_of(tables):
    origin = sqlite3.connect("origin.db")
    origin.executescript("".join(f"create table {t} as select 1 as id;" for t in tables))
    return origin


@pytest.mark.parametrize("form", ["table_names", "with_resources", "one_by_one"])
def test_a_table_that_is_gone_at_definition_keeps_its_output(duck, form):
    origin_of("acd")
    repo = duck.with_actions(REFLECTED[form], run_kwargs={"write_disposition": "replace"})
    assert set(repo.run().failed) == {"sql_database_b"}
    repo.act("full_refresh", "sql_database_a").ok()
    origin_of("b")
    repo.run().ok()
    assert [duck.ids(table) for table in "abcd"] == [[1]] * 4


def test_a_misspelt_hint_is_no_vanished_table(duck):
    origin_of("acd")
    with pytest.raises(AttributeError, match="b"):
        duck.with_actions(with_hints)


def test_what_a_vanished_table_feeds_fails_with_it(duck):
    def build():
        tables = sql_database(ORIGIN, table_names=["a", "b"])
        tables.resources.add(tables.b | dlt.transformer(lambda rows: rows, name="copy"))
        return tables

    origin = origin_of("ab")
    repo = duck.with_actions(build)
    origin.executescript("drop table b")
    assert set(repo.run().green) == {"sql_database_a"}
    assert duck.tables() == {"a"}


@pytest.mark.parametrize("form", REFLECTED)
def test_a_vanished_table_fails_only_its_output(duck, form):
    origin = origin_of("abcd")
    repo = duck.with_actions(REFLECTED[form])
    origin.executescript("drop table b; drop table d")
    outcome = repo.run()
    assert set(outcome.failed) == {"sql_database_b", "sql_database_d"}, outcome.error
    assert duck.tables() == {"a", "c"}
    assert duck.ids("a") == duck.ids("c") == [1]
