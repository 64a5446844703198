"""Downstream assets stream a table, pick from it, and get their partition's rows."""

from datetime import UTC, datetime

import dlt
import polars as pl
import pyarrow as pa  # noqa: F401
import pytest
import rivers as rs
from rivers.integrations.dlt import dlt_assets

from readers import HINTS, as_table, ids_of, peak_after_streaming, reader
from runs import Repo, finish, spawn
from warehouse import Shop, Warehouse, plain, source  # noqa: F401

HOURLY = rs.PartitionsDefinition.hourly(datetime(2024, 1, 1))
SALES = [
    {"id": n, "meta": {"at": datetime(2024, 1, 1, n, tzinfo=UTC)}, "tags": [n]} for n in range(3)
]


def test_every_kind_of_frame(house):
    lazy = lambda frame: frame.filter(pl.col("id") > 1).select("id").head(1).collect().rows()  # noqa: E731
    nested = {"dlt/table": "a__tags", "dlt/columns": "value"}
    readers = [
        *(reader("shop_a", hint, ids_of, name=f"r{n}") for n, hint in enumerate(HINTS)),
        reader("shop_a", pl.LazyFrame, lazy, name="lazy"),
        reader("shop_a", look=lambda table: table.shape, metadata=nested),
    ]
    seen = Repo(dlt_assets(Shop(3), house.pipeline), *readers).run().ok().each("seen")
    assert (seen.pop("lazy"), seen.pop("read")) == ("[(2,)]", "(6, 1)")
    assert list(seen.values()) == ["[1, 2, 3]"] * 5


@pytest.mark.parametrize(
    ("metadata", "message"),
    [({"dlt/table": "b"}, "Choose from a, a__tags"), ({"dlt/columns": "x"}, "has no column 'x'")],
)
def test_a_wrong_choice_is_named(duck, metadata, message):
    read = reader("shop_a", metadata=metadata)
    assert message in Repo(dlt_assets(Shop(), duck.pipeline), read).run().error


@pytest.mark.parametrize("hint", HINTS)
def test_a_table_without_rows_has_its_columns(duck, hint):
    def build():
        return source(plain("a", list, columns={"id": {"data_type": "bigint"}}))

    read = reader("shop_a", hint, lambda given: as_table(given).schema.types)
    seen = Repo(dlt_assets(build, duck.pipeline), read).run().ok().each("seen")
    assert seen == {"read": "[DataType(int64)]"}


def test_a_partition_gets_its_rows_or_a_refusal(house):
    def build():
        @dlt.resource
        def sales(at=dlt.sources.incremental("meta.at", datetime(2024, 1, 1, tzinfo=UTC))):
            yield SALES

        details = dlt.transformer(lambda page: page, name="details", data_from=sales)
        return source(sales, details, plain("lookup", SALES.copy, write_disposition="replace"))

    inputs = {
        "own": ("shop_sales", None),
        "nested": ("shop_sales", {"dlt/table": "sales__tags"}),
        "whole": ("shop_lookup", None),
        "named": ("shop_details", {"dlt/partition_column": "meta__at"}),
        "unknown": ("shop_details", None),
    }
    readers = [
        reader(output, look=len, name=name, metadata=metadata, partitions_def=HOURLY)
        for name, (output, metadata) in inputs.items()
    ]
    repo = Repo(dlt_assets(build, house.pipeline, partitions_def=HOURLY), *readers)
    for key in HOURLY.get_partition_keys()[:2]:
        outcome = repo.run(partition=str(key))
        assert outcome.each("seen") == {"own": "1", "nested": "1", "named": "1", "whole": "3"}
        assert "cannot be read by partition" in outcome.failed["unknown"]


def peak(house, hint):
    read = reader("shop_a", hint, peak_after_streaming)
    print(Repo(dlt_assets(Shop(), house.pipeline), read).run("read").ok().each("seen"))


@pytest.mark.parametrize("hint", ["pa.RecordBatchReader", "pl.LazyFrame"])
def test_memory_is_flat(post, hint):
    post.with_actions(lambda: source(plain("a", lambda: [{"word": "x"}]))).run().ok()
    peaks = []
    for count in (40_000, 360_000):
        post.query(
            f"insert into raw.a select repeat('x', 400), '1', n "
            f"from generate_series({count}, {2 * count}) n"
        )
        output = finish(spawn("test_reads", f"peak(test_reads.{post!r}, test_reads.{hint})"))
        peaks.append(int(output.split("'")[-2]))
    assert peaks[1] - peaks[0] < 60  # the table has 160 MB
