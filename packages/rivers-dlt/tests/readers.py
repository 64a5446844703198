"""Downstream assets that report what they were given. Identical in both packages."""

import inspect
import re
from pathlib import Path

import pandas as pd
import polars as pl
import pyarrow as pa
import rivers as rs

HINTS = [pa.Table, pa.RecordBatchReader, pd.DataFrame, pl.DataFrame, pl.LazyFrame]


def as_table(given):
    return pa.table(given.collect() if isinstance(given, pl.LazyFrame) else given)


def rows_of(given):
    return sorted(as_table(given).to_pylist(), key=str)


def reader(upstream, hint=pa.Table, look=rows_of, *, name="read", metadata=None, **options):
    """Its metadata `seen` is the text of what `look` returns."""

    def read(*args, **named) -> rs.Materialization:
        return rs.Materialization(metadata={"seen": str(look(*args, *named.values()))})

    kind = inspect.Parameter.POSITIONAL_OR_KEYWORD
    read.__signature__ = inspect.Signature([inspect.Parameter(upstream, kind, annotation=hint)])
    read.__annotations__ = {upstream: hint}
    deps = [rs.AssetDef.input(upstream, metadata=metadata)] if metadata else []
    return rs.Asset(read, name=name, deps=deps, **options)


def ids_of(given):
    return sorted(as_table(given)["id"].to_pylist())


def peak_after_streaming(given):
    """In MB. A process of its own makes that the peak of this read."""
    if isinstance(given, pl.LazyFrame):
        assert len(given.head(1).collect()) == 1
    else:
        assert sum(map(len, given))
    return int(re.search(r"VmHWM:\s*(\d+)", Path("/proc/self/status").read_text())[1]) // 1024
