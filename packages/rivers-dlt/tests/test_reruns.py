"""A time partition of an `append` table replaces the rows of its earlier run, and no others."""

from datetime import UTC, datetime

import dlt
import pyarrow as pa
import pytest
import rivers as rs
from rivers.integrations.dlt import DltSourceAssets, dlt_assets

from jobs import DAILY
from runs import Repo
from warehouse import source, upto

START = datetime(2020, 1, 1, tzinfo=UTC)


def events(ids, name="events", form="objects", **hints):
    """The row with id 203 lies on the 2nd, at 03:00."""

    def spell(key):
        moment = datetime(2024, 1, key // 100, key % 100, tzinfo=UTC)
        return f"{moment:%F}" if form == "text" else moment

    @dlt.resource(name=name, **hints)
    def resource(at=dlt.sources.incremental("at", "2020-01-01" if form == "text" else START)):
        page = [{"id": key, "at": spell(key)} for key in ids]
        if page:
            yield (
                pa.Table.from_pylist(page)
                if form == "arrow"
                else [row | {"tags": [{"id": row["id"], "deep": [row["id"]]}]} for row in page]
            )

    return resource


def day(number):
    return f"2024-01-0{number}"


@pytest.mark.parametrize("form", ["objects", "arrow", "text"])
def test_a_day_runs_again(house, form):
    ids = [100, 123, 200, 223, 300]
    repo = house.with_actions(lambda: source(events(ids, form=form)), partitions_def=DAILY)
    repo.backfill(*map(day, upto(3))).ok()
    ids[:] = [100, 123, 200, 205, 300]
    for _ in range(2):
        house.lose_disk()
        repo.run(partition=day(2)).ok()
        assert house.ids("events") == ids
    repo.backfill(*map(day, upto(3))).ok()
    assert house.ids("events") == ids
    if form != "arrow":
        assert house.ids("events__tags") == house.ids("events__tags__deep", "value") == ids


def test_a_read_without_rows_or_a_refused_one_deletes_none(house):
    ids = [100]
    repo = house.repo(lambda: source(events(ids)), partitions_def=DAILY)
    repo.run(partition=day(1)).ok()
    ids.clear()
    repo.run(partition=day(1)).ok()
    ids += [101]
    house.refuse("events", "id = 101")
    assert repo.run(partition=day(1)).failed
    assert house.ids("events") == [100]
    house.mend("events")
    repo.run(partition=day(1)).ok()
    assert house.ids("events") == [101]


@pytest.mark.parametrize("form", ["objects", "arrow"])
def test_the_rows_of_other_writers_stay(duck, form):
    def build():
        return source(*(events([100 + n], f"r{n}", form, table_name="events") for n in (1, 2)))

    duck.pipeline("plain").run(source(events([105], form=form), name="plain"))
    repo = duck.repo(build, partitions_def=DAILY)
    other = duck.repo(lambda: source(events([103], form=form), name="other"), partitions_def=DAILY)
    for selection in [(), ("shop_r1",), ()]:
        other.run(partition=day(1)).ok()
        repo.run(*selection, partition=day(1)).ok()
        assert duck.ids("events") == [101, 102, 103, 105]


def test_each_tenant_and_each_call_has_its_own_rows(duck):
    tenants = rs.PartitionsDefinition.static_(["1", "2"])
    both = rs.PartitionsDefinition.multi({"day": DAILY, "tenant": tenants})
    defined = DltSourceAssets(source(events([])))

    @defined.assets(partitions_def=both)
    def asset(context: rs.AssetExecutionContext):
        tenant = int(context.partition.keys[0].keys["tenant"][0])
        list(defined.load(context, duck.pipeline(), source(events([110 + tenant]))))
        yield from defined.load(context, duck.pipeline(), source(events([100 + tenant])))

    repo = Repo(asset).repo
    for tenant in "121":
        repo.materialize(partition_key=rs.PartitionKey.multi({"day": day(1), "tenant": tenant}))
    assert duck.ids("events") == [101, 102, 111, 112]


def test_a_transformers_table_has_no_cursor_column(duck):
    def build():
        @dlt.transformer(data_from=events([100, 200, 300]))
        def details(page):
            yield [{"id": row["id"]} for row in page]

        return details

    repo = Repo(dlt_assets(build, duck.pipeline, partitions_def=DAILY))
    repo.backfill(*map(day, upto(3))).ok()
    repo.run(partition=day(2)).ok()
    assert duck.ids("details") == [100, 200, 300]
    repo.act("full_refresh", "build_details").ok()
    assert "do not show which" in repo.run(partition=day(2)).error
    assert duck.ids("details") == [100, 200, 300]


def test_a_day_after_a_full_refresh(house):
    repo = house.with_actions(lambda: source(events([100, 200])), partitions_def=DAILY)
    repo.act("full_refresh", "shop_events").ok()
    repo.run(partition=day(2)).ok()
    assert house.ids("events") == [100, 200]
