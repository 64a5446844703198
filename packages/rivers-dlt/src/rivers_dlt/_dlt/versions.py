"""All that differs between the dlt versions we support. Above all, 1.30 added aborting."""

import warnings
from collections.abc import Iterator
from importlib import import_module
from typing import Any

import dlt
from dlt.load import exceptions
from dlt.pipeline import helpers

CAN_ABORT = hasattr(dlt.Pipeline, "abort_packages")

# What dlt's loader raises for a job that the destination refuses.
JobRefused: type[exceptions.LoadClientJobFailed] = getattr(
    exceptions, "LoadClientJobTerminalRetry", exceptions.LoadClientJobFailed
)

# Advice to us from DuckDB, which users can do nothing about.
warnings.filterwarnings("ignore", "Arrow output on a DB-API result", module=__name__)


def is_schema_conflict(error: BaseException) -> bool:
    """Whether a schema update failed, as when two pipelines create one dataset at once."""
    return CAN_ABORT and helpers.retry_schema_update()(error)


def arrow_tables(rows: Any, size: int) -> Iterator[Any]:
    """A query's result. Up to 1.31, dlt asks DuckDB through a method that DuckDB 2 removed."""
    if stream := getattr(rows.native_cursor, "to_arrow_reader", None):
        return (import_module("pyarrow").table(batch) for batch in stream(size))
    return rows.iter_arrow(size)  # type: ignore[no-any-return]
