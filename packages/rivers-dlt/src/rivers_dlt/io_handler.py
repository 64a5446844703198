"""Hands a loaded table to a downstream asset."""

import logging
from collections.abc import Callable
from importlib import import_module
from typing import Any

import dlt
import rivers as rs
from dlt.common.schema import Schema

from rivers_dlt._databases import Database, TransactionalDatabase, database_of
from rivers_dlt._dlt.locks import run_lock_if_free
from rivers_dlt._dlt.pipelines import named_for, reread, sync
from rivers_dlt._dlt.schema import roots_by_resource
from rivers_dlt._dlt.secrets import masked
from rivers_dlt._dlt.versions import arrow_table
from rivers_dlt._run.records import Records
from rivers_dlt._shared.partitions import Window, partitions_of, windows_of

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
        with masked():
            pipeline = self.build_pipeline()
            with masked(pipeline):
                database = _loaded(pipeline, self.source_name)
                table = _read(database, self.tables[context.asset_name], windows)
        if library == "polars":
            frame = import_module("polars").from_arrow(table)
            return frame.lazy() if getattr(hint, "__name__", "") == "LazyFrame" else frame
        return table.to_pandas() if library == "pandas" else table


def _loaded(pipeline: dlt.Pipeline, source: str) -> Database:
    """The destination, with the source's schema as it has been loaded. Waits for no extraction."""
    database = database_of(pipeline, named_for(pipeline, Schema(source)), _log)
    if isinstance(database, TransactionalDatabase) and database.commits_once:
        with database.connected():
            schema = Records(database).schema(source)
    else:
        with run_lock_if_free(pipeline.pipelines_dir, pipeline.pipeline_name) as is_free:
            if is_free and not pipeline.has_pending_data:  # syncing could wipe it
                with database.exclusive():
                    reread(pipeline, pipeline.dataset_name)
                    sync(pipeline)
        schema = pipeline.schemas.get(source)
    if schema is None:
        raise ValueError(f"Source {source!r} has not been loaded. Materialize its assets first.")
    return database.for_schema(schema)


def _read(database: Database, table: str, windows: list[Window]) -> Any:
    from dlt.common.libs.pyarrow import columns_to_arrow

    schema = database.client.schema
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
    with database.connected():
        query = f"SELECT {', '.join(map(database.column, columns))} FROM {database.table(name)}"
        bounds: list[object] = []
        cursor = next((c for c in columns.values() if c.get("incremental")), None)
        if cursor and windows and cursor["data_type"] in ("timestamp", "date", "text"):
            condition, bounds = database.within(cursor, windows)
            query += f" WHERE {condition}"
        with database.sql.execute_query(query, *bounds) as rows:
            rows.columns_schema = columns
            result = arrow_table(rows)
    if result is None:
        return columns_to_arrow(columns, database.sql.capabilities, "UTC").empty_table()
    return result
