"""Static and dynamic partition keys, such as tenants."""

from datetime import UTC, datetime
from os import utime
from pathlib import Path

import dlt
import pyarrow as pa
import pytest
import rivers as rs
from dlt.sources.filesystem import filesystem, read_csv
from rivers.integrations.dlt import dlt_assets

from jobs import DAILY
from runs import Repo
from warehouse import growing, plain, source

TENANTS = rs.PartitionsDefinition.static_(["acme", "beta"])


class Tenants(dict):
    def __init__(self, make=growing, **hints):
        super().__init__(acme=[11, 12, 13], beta=[1, 2, 3])
        self.make, self.hints = make, hints

    def source(self, context):
        key = context.partition_key
        read = lambda: [{"id": n, "tenant": key} for n in self[key]]  # noqa: E731
        return source(self.make("a", read, **self.hints))

    def repo(self, pipeline, *others, partitions=TENANTS):
        options = {"resource_names": ["a"], "name": "shop", "partitions_def": partitions}
        return Repo(dlt_assets(self.source, pipeline, **options), *others)


def reader(**metadata):
    deps = [rs.AssetDef.input("shop_a", metadata=metadata or None)]

    @rs.Asset(partitions_def=TENANTS, deps=deps)
    def read(shop_a: pa.Table) -> rs.Materialization:
        return rs.Materialization(metadata={"ids": str(sorted(shop_a["id"].to_pylist()))})

    return read


@pytest.mark.parametrize("options", [{}, {"use_single_dataset": False}], ids=["ours", "dlts"])
def test_each_key_has_its_own_cursor(house, options, monkeypatch):
    for name, value in options.items():
        monkeypatch.setenv(name.upper(), str(value))
    tenants = Tenants()
    repo = tenants.repo(house.pipeline)
    for key, ids in tenants.items():
        assert repo.run(partition=key).ok().each("dlt/cursor") == {"shop_a": ids[-1]}
        ids.append(ids[-1] + 1)
    house.lose_disk()
    for key in tenants:
        assert repo.run(partition=key).ok().each("dlt/rows_loaded") == {"shop_a": 1}
    assert house.ids("a") == [1, 2, 3, 4, 11, 12, 13, 14]


def test_dynamic_keys_and_state_kept_by_hand(duck):
    def by_hand(name, read):
        @dlt.resource(name=name)
        def resource():
            state = dlt.current.source_state()
            yield [row for row in read() if row["id"] > state.get("last", 0)]
            state["last"] = read()[-1]["id"]

        return resource

    repo = Tenants(by_hand).repo(duck.pipeline, partitions=rs.PartitionsDefinition.dynamic("t"))
    repo.repo.storage.add_dynamic_partitions("t", ["acme", "beta"])
    for key in ["acme", "beta"] * 2:
        repo.run(partition=key).ok()
    assert duck.ids("a") == [1, 2, 3, 11, 12, 13]


def test_a_dataset_for_each_key_keeps_its_saved_cursors(duck):
    tenants = Tenants()
    for key, ids in tenants.items():
        rows = [{"id": n, "tenant": key} for n in ids]
        duck.pipeline(key, dataset_name=key).run(source(growing("a", lambda rows=rows: rows)))
        ids.append(ids[-1] + 1)

    def pipeline(context):
        return duck.pipeline(context.partition_key, dataset_name=context.partition_key)

    repo = tenants.repo(pipeline, reader())
    for key in [*tenants, *tenants]:
        assert repo.run(partition=key).ok().each("ids") == {"read": str(tenants[key])}
    assert "needs a partition key" in repo.act("full_refresh", "shop_a").error
    assert "fails without the partition key" in repo.act("drop", "shop_a").error
    tenants["beta"] = [0]
    repo.act("full_refresh", "shop_a", partition_key=rs.PartitionKey.single("beta")).ok()
    assert [duck.ids("a", dataset=key) for key in tenants] == list(tenants.values())


@pytest.mark.parametrize("how", ["replace", {"disposition": "merge", "strategy": "scd2"}])
def test_one_key_never_replaces_anothers_rows(duck, how):
    repo = Tenants(plain, write_disposition=how).repo(duck.pipeline)
    repo.run(partition="acme").ok()
    repo.run(partition="acme").ok()
    assert "would replace the rows of partition 'acme'" in repo.run(partition="beta").error
    beta = rs.PartitionKey.single("beta")
    assert "rows of partition 'acme'" in repo.act("drop", "shop_a", partition_key=beta).error
    assert duck.ids("a") == [11, 12, 13]


def test_a_drop_without_a_key_forgets_every_keys_cursor(duck):
    def build(context):
        key = context.partition_key if context.has_partition_key else None
        return source(growing("a", lambda: [{"id": {"acme": 2, "beta": 1}[key]}]))

    options = {"resource_names": ["a"], "name": "shop", "partitions_def": TENANTS}
    repo = Repo(dlt_assets(build, duck.pipeline, **options))
    for _ in range(2):
        for key in ("acme", "beta"):
            repo.run(partition=key).ok()
        assert duck.ids("a") == [1, 2]
        repo.act("drop", "shop_a").ok()


def test_one_keys_refused_rows_do_not_block_another(duck):
    tenants = Tenants()
    repo = tenants.repo(duck.pipeline)
    repo.run(partition="beta").ok()
    duck.refuse("a")
    assert repo.run(partition="acme").failed
    tenants["beta"].append(4)
    repo.run(partition="beta").ok()
    duck.mend("a")
    repo.run(partition="acme").ok()
    assert duck.ids("a") == [1, 2, 3, 4, 11, 12, 13]


def test_one_read_for_several_keys_is_refused(duck):
    repo = duck.with_actions(lambda: source(growing("a", list)), partitions_def=TENANTS)
    assert "a run for each key" in repo.backfill("acme", "beta").error


def test_a_reader_gets_its_keys_rows_or_a_refusal(duck):
    repo = Tenants().repo(duck.pipeline, reader())
    repo.run(partition="acme").ok()
    assert "dlt/partition_column" in repo.run(partition="beta").failed["read"]
    repo = Tenants().repo(duck.pipeline, reader(**{"dlt/partition_column": "tenant"}))
    assert repo.run(partition="beta").ok().each("ids") == {"read": "[1, 2, 3]"}


def test_cursor_value_gives_windows_to_epoch_seconds(house):
    midnight = int(datetime(2024, 1, 1, tzinfo=UTC).timestamp())
    events = [{"id": n, "at": midnight + n * 43200} for n in range(6)]

    @dlt.resource
    def a(cursor=dlt.sources.incremental("at", initial_value=0)):
        yield events

    @rs.Asset(partitions_def=DAILY)
    def read(shop_a: pa.Table) -> rs.Materialization:
        return rs.Materialization(metadata={"ids": str(sorted(shop_a["id"].to_pylist()))})

    options = {"partitions_def": DAILY, "cursor_value": lambda moment: int(moment.timestamp())}
    repo = Repo(dlt_assets(lambda: source(a), house.pipeline, **options), read)
    repo.backfill("2024-01-01", "2024-01-02").ok()
    assert repo.run(partition="2024-01-02").ok().each("ids") == {"read": "[2, 3]"}
    assert house.ids("a") == [0, 1, 2, 3]


def files():
    changed = dlt.sources.incremental("modification_date")
    return (filesystem("in", file_glob="*.csv", incremental=changed) | read_csv()).with_name("a")


def write_files(*days):
    Path("in").mkdir(exist_ok=True)
    for day in days:
        Path(f"in/{day}.csv").write_text(f"id\n{day}\n")
        utime(f"in/{day}.csv", (datetime(2024, 1, day, 12, tzinfo=UTC).timestamp(),) * 2)


def test_files_take_a_window(duck):
    write_files(1, 2, 3)
    repo = duck.with_actions(files, partitions_def=DAILY)
    for day in "212":
        repo.run(partition=f"2024-01-0{day}").ok()
    assert duck.ids("a") == [1, 2]


@pytest.mark.parametrize("action", ["drop", "full_refresh"])
def test_an_action_forgets_which_files_were_read(duck, action):
    write_files(1, 2)
    repo = duck.with_actions(files)
    repo.run().ok()
    repo.act(action, "files_a").ok()
    write_files(3)
    repo.run().ok()
    assert duck.ids("a") == [1, 2, 3]
