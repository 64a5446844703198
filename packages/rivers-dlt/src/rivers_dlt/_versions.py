"""All that differs between the dlt versions we support. Above all, 1.30 added aborting."""

import warnings
from typing import Any

import dlt
from dlt.pipeline import helpers

from rivers_dlt._package import Package

CAN_ABORT = hasattr(dlt.Pipeline, "abort_packages")

# Advice to us from DuckDB, which users can do nothing about.
warnings.filterwarnings("ignore", "Arrow output on a DB-API result", module=__name__)


def is_schema_conflict(error: BaseException) -> bool:
    """Whether a schema update failed, as when two pipelines create one dataset at once."""
    return CAN_ABORT and helpers.retry_schema_update()(error)


def keep_pending(package: Package | None) -> None:
    """Older dlt archives a refused package, though its cursors have moved. Queue it again."""
    if not CAN_ABORT and package is not None and package.status == "aborted":
        package.reopen()


def arrow_table(rows: Any) -> Any:
    """A query's result. Up to 1.31, dlt asks DuckDB through a method that DuckDB 2 removed."""
    return getattr(rows.native_cursor, "to_arrow_table", rows.arrow)()
