from datetime import UTC, date, datetime

import dlt
import pytest
import rivers as rs
from dlt.sources.sql_database import sql_database, sql_table
from rivers.integrations.dlt import DltSourceAssets, dlt_assets

import jobs
from jobs import DAILY
from runs import Repo
from warehouse import plain, rows, source, upto

MOMENTS = {day * 100 + hour: datetime(2024, 1, day, hour) for day in upto(5) for hour in (0, 23)}
HOURLY = rs.PartitionsDefinition.hourly(datetime(2024, 1, 1))


def on_days(*days):
    return [day * 100 + hour for day in days for hour in (0, 23)]


def events(spell, cursor, **hints):
    @dlt.resource(**{"primary_key": "id", "write_disposition": "merge"} | hints)
    def events(at=cursor):
        yield [{"id": key, "at": spell(moment)} for key, moment in MOMENTS.items()]

    return events


def defined_once(house, built, partitions=DAILY, **options):
    defined = DltSourceAssets(built)

    @defined.assets(partitions_def=partitions, **options)
    def asset(context: rs.AssetExecutionContext):
        yield from defined.load(context, house.pipeline())

    return Repo(asset)


@pytest.mark.parametrize(
    ("spell", "initial"),
    [
        (lambda m: m.replace(tzinfo=UTC), datetime(2024, 1, 2, tzinfo=UTC)),
        (lambda m: m, datetime(2020, 1, 1)),
        (datetime.date, date(2020, 1, 1)),
        (lambda m: f"{m:%F}", "2020-01-01"),
        (lambda m: f"{m:%FT%T}Z", "2020-01-01"),
        (lambda m: f"{m:%FT%T}Z", "2020-01-01T00:00:00Z"),
        (lambda m: f"{m:%FT%T}.5Z", "2020-01-01T00:00:00Z"),
        (lambda m: f"{m:%F %T}", "2020-01-01T00:00:00+00:00"),
    ],
)
def test_each_day_loads_its_own_window(duck, spell, initial):
    cursor = dlt.sources.incremental("at", initial, range_start="open", lag=1)
    repo = defined_once(duck, source(events(spell, cursor)))
    for day in (3, 1, 3):
        outcome = repo.run(partition=f"2024-01-0{day}").ok()
        assert outcome.each("dlt/rows_loaded") == {"shop_events": 2}
    assert duck.ids("events") == on_days(1, 3)


def test_the_saved_cursor_does_not_move(duck):
    built = jobs.days()
    daily, whole = defined_once(duck, built), defined_once(duck, built, partitions=None)
    daily.run(partition="2024-01-05").ok()
    assert whole.run().ok().each("dlt/rows_loaded") == {"shop_events": 16}
    assert daily.run(partition="2024-01-02").ok().each("dlt/rows_loaded") == {"shop_events": 2}
    assert whole.run().ok().each("dlt/rows_loaded") == {"shop_events": 0}


def test_one_run_for_several_days_with_a_gap(duck):
    seen = []

    @dlt.resource
    def asked(at=dlt.sources.incremental("at", "2020-01-01T00:00:00.000Z")):
        seen.append((str(at.start_value), str(at.end_value)))
        yield []

    built = source(jobs.days("append").events, plain("lookup", lambda: rows(2)), asked)
    outcome = defined_once(duck, built).backfill("2024-01-04", "2024-01-01", "2024-01-02").ok()
    assert duck.ids("events") == on_days(1, 2, 4)
    assert duck.ids("lookup") == [1, 2]
    assert outcome.each("dlt/rows_loaded")["shop_events"] == 6
    assert seen == [
        ("2024-01-01T00:00:00.000Z", "2024-01-03T00:00:00.000Z"),
        ("2024-01-04T00:00:00.000Z", "2024-01-05T00:00:00.000Z"),
    ]


def test_a_time_dimension_gives_the_window(duck):
    both = rs.PartitionsDefinition.multi(
        {"day": DAILY, "shop": rs.PartitionsDefinition.static_(["x"])}
    )
    key = rs.PartitionKey.multi({"day": "2024-01-02", "shop": "x"})
    defined_once(duck, jobs.days(), both).repo.materialize(partition_key=key)
    assert duck.ids("events") == on_days(2)


def test_a_window_of_the_users_stays(duck):
    cursor = dlt.sources.incremental("at", datetime(2024, 1, 4), end_value=datetime(2024, 1, 5))
    unbound = events(lambda m: m, dlt.sources.incremental("at"))
    defined_once(duck, source(unbound(at=cursor))).run(partition="2024-01-01").ok()
    assert duck.ids("events") == on_days(4)


@pytest.mark.parametrize("kind", ["timestamp", "timestamptz"])
@pytest.mark.parametrize("initial", [None, datetime(2024, 1, 1), datetime(2024, 1, 1, tzinfo=UTC)])
def test_a_sql_table_on_a_server_that_is_not_on_utc(pg, duck, kind, initial):
    values = ", ".join(f"({key}, '{moment}Z')" for key, moment in MOMENTS.items())
    pg.query(f"create table events (id int primary key, at {kind})")
    pg.query(f"insert into events values {values}")

    def build():
        built = sql_database(pg.url.replace("postgresql", "postgresql+psycopg2"))
        built.events.apply_hints(
            incremental=dlt.sources.incremental("at", initial), write_disposition="merge"
        )
        return built

    Repo(dlt_assets(build, duck.pipeline, partitions_def=DAILY)).backfill(
        "2024-01-01", "2024-01-03"
    ).ok()
    assert duck.ids("events") == on_days(1, 3)


def test_a_sql_table_whose_types_arrive_too_late(pg, duck):
    pg.query("create table events (id int primary key, at timestamp)")
    pg.query("insert into events values (100, '2024-01-01'), (123, '2024-01-01 23:00')")
    initial = [datetime(2024, 1, 1, tzinfo=UTC)]

    def build():
        url = pg.url.replace("postgresql", "postgresql+psycopg2")
        cursor = dlt.sources.incremental("at", initial[0])
        options = {"write_disposition": "merge", "defer_table_reflect": True}
        return sql_table(url, "events", incremental=cursor, **options)

    repo = Repo(dlt_assets(build, duck.pipeline, partitions_def=DAILY))
    assert "initial_value without a time zone" in repo.run(partition="2024-01-01").error
    initial[0] = datetime(2024, 1, 1)
    repo.run(partition="2024-01-01").ok()
    assert duck.ids("events") == on_days(1)


@pytest.mark.parametrize(
    ("cursor", "hints", "partitions", "reason"),
    [
        ({"initial_value": 0}, {}, DAILY, "0 is no datetime"),
        ({"initial_value": "abc"}, {}, DAILY, "'abc' is no datetime"),
        ({}, {}, DAILY, "type is unknown"),
        ({"initial_value": date.max, "last_value_func": min}, {}, DAILY, "count upwards"),
        ({"initial_value": date.min}, {}, HOURLY, "not whole days"),
        ({"initial_value": date.min}, {"write_disposition": "replace"}, DAILY, "other partitions"),
    ],
)
def test_what_cannot_take_a_window_is_refused(duck, cursor, hints, partitions, reason):
    built = source(events(str, dlt.sources.incremental("at", **cursor), **hints))
    key = str(partitions.get_partition_keys()[1])
    assert reason in defined_once(duck, built, partitions).run(partition=key).error
    assert duck.tables() == set()


def test_a_cursor_from_configuration_is_refused(duck, monkeypatch):
    @dlt.resource
    def late(at: dlt.sources.incremental[int] = dlt.config.value):
        yield rows(1)

    monkeypatch.setenv("AT__CURSOR_PATH", "id")
    assert (
        "from configuration" in defined_once(duck, source(late)).run(partition="2024-01-01").error
    )
    assert duck.tables() == set()


def test_a_failed_day_of_an_append_table_is_not_loaded_twice(post):
    def build():
        return source(jobs.days("append").events, jobs.days("append").events.with_name("b"))

    repo = post.repo(build, partitions_def=DAILY)
    repo.run(partition="2024-01-01").ok()
    post.refuse("b")
    failed = repo.run(partition="2024-01-02").failed
    post.mend("b")
    repo.run(*failed, partition="2024-01-02").ok()
    assert post.ids("events") == post.ids("b") == on_days(1, 2)


def test_a_retry_repeats_only_the_missing_window(duck):
    failures = [ConnectionError]

    def fail_once(row):
        if row["id"] == 300 and failures and duck.tables():
            raise failures.pop()
        return row

    built = source(jobs.days("append").events.add_map(fail_once))
    repo = defined_once(duck, built, retry=rs.RetryPolicy(1))
    assert "Attempt 1 failed" in repo.backfill("2024-01-01", "2024-01-03").ok().log
    assert duck.ids("events") == on_days(1, 3)
