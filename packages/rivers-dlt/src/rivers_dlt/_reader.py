"""Hands a loaded table to a downstream asset."""

import logging
from collections.abc import Callable
from datetime import UTC, datetime
from importlib import import_module
from typing import Any

import dlt
import rivers as rs
from dlt.common.schema.typing import TColumnSchema

from rivers_dlt import _internals
from rivers_dlt._partitions import Window, partitions_of, windows_of
from rivers_dlt._secrets import masked_errors
from rivers_dlt._session import session
from rivers_dlt._tables import roots_by_resource
from rivers_dlt._versions import arrow_table

_log = logging.getLogger("rivers_dlt")


class TableReader(rs.BaseIOHandler):
    """The IO handler of `dlt_assets`. It only reads; dlt does the writing."""

    build_pipeline: Callable[[], Any]
    source_name: str
    tables: dict[str, str]  # by output

    def handle_output(self, context: rs.OutputContext, obj: Any) -> None:
        raise TypeError(f"dlt writes {context.asset_name!r}; yield a Materialization for it.")

    def load_input(self, context: rs.InputContext) -> Any:
        hint = context.type_hint
        library = "pyarrow" if hint in (None, Any) else hint.__module__.partition(".")[0]
        if library not in ("pyarrow", "pandas", "polars"):
            raise TypeError(
                f"{context.downstream_asset!r} takes {context.asset_name!r} as {hint}. Annotate it "
                "as pyarrow.Table, pandas.DataFrame or polars.DataFrame."
            )
        windows = windows_of(partitions_of(context.partition))
        with masked_errors():
            pipeline = self.build_pipeline()
            with session(pipeline, _log, {}):
                table = _read(pipeline, self.source_name, self.tables[context.asset_name], windows)
        if library == "polars":
            frame = import_module("polars").from_arrow(table)
            return frame.lazy() if getattr(hint, "__name__", "") == "LazyFrame" else frame
        return table.to_pandas() if library == "pandas" else table


def _read(pipeline: dlt.Pipeline, source: str, table: str, windows: list[Window]) -> Any:
    from dlt.common.libs.pyarrow import columns_to_arrow

    if not pipeline.has_pending_data:  # syncing could wipe it
        _internals.sync(pipeline)
    schema = pipeline.schemas.get(source)
    if schema is None:
        raise ValueError(f"Source {source!r} has not been loaded. Materialize its assets first.")
    name = schema.naming.normalize_tables_path(table)
    if name not in schema.data_table_names(seen_data_only=True):
        owned = sorted(roots_by_resource(schema).get(table, ()))
        if owned and name not in owned:
            raise ValueError(
                f"Resource {table!r} chooses its tables as it runs ({', '.join(owned)}), so it has "
                "no one table to pass on. Depend on it with AssetDef.dep and query them."
            )
        return import_module("pyarrow").table({})  # dlt creates a table with its first row

    columns = schema.get_table_columns(name)
    with pipeline.sql_client(source) as sql:
        query = (
            f"SELECT {', '.join(map(sql.escape_column_name, columns))} "
            f"FROM {sql.make_qualified_table_name(name)}"
        )
        bounds = []
        cursor = next((c for c in columns.values() if c.get("incremental")), None)
        if cursor and windows and cursor["data_type"] in ("timestamp", "date", "text"):
            column = sql.escape_column_name(cursor["name"] or "")
            query += " WHERE " + " OR ".join([f"({column} >= %s AND {column} < %s)"] * len(windows))
            bounds = [_bound(cursor, moment) for w in windows for moment in (w.start, w.end)]
        with sql.execute_query(query, *bounds) as rows:
            rows.columns_schema = columns
            result = arrow_table(rows)
        if result is None:
            return columns_to_arrow(columns, sql.capabilities, "UTC").empty_table()
        return result


def _bound(cursor: TColumnSchema, moment: datetime) -> object:
    if cursor["data_type"] == "timestamp":
        return moment.replace(tzinfo=UTC) if cursor.get("timezone", True) else moment
    if cursor["data_type"] == "date":
        return moment.date()
    return moment.isoformat().removesuffix("T00:00:00")
