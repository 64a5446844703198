"""Has dlt normalize held groups, on top of the newest stored schema."""

from collections.abc import Sequence
from dataclasses import dataclass

from dlt.common.schema import Schema
from dlt.common.schema.utils import dlt_load_id_column

from rivers_dlt._dlt import bulk
from rivers_dlt._dlt.packages import Package
from rivers_dlt._dlt.pipelines import configured
from rivers_dlt._dlt.schema import load_id_column, with_tables
from rivers_dlt._dlt.scratch import Scratch
from rivers_dlt._plan.reads import Group
from rivers_dlt._plan.schemas import merge, version_of
from rivers_dlt._run.held import Batch
from rivers_dlt._run.reruns import rerun_tables


@dataclass(frozen=True)
class Normalized:
    package: Package
    table_rows: dict[str, int]
    base: str  # the stored schema's version
    is_bulk: bool


def normalize(
    scratch: Scratch,
    batch: Batch,
    groups: Sequence[Group],
    stored: Schema | None,
    load_id: str,
    *,
    may_bulk: bool,
) -> Normalized:
    table_rows, files = batch.manifest.table_rows, batch.jobs(groups)
    is_ready = table_rows is not None or not files
    with configured(scratch.pipeline):
        schema = merge(batch.schema, batch.manifest.base, stored, groups, batch.schema)
        # A rerun finds a window's rows by their load id, which Arrow data lacks.
        windowed = {table for group in groups for table in rerun_tables(group, batch.schema)}
        arrow = [f for f in files if f.root in windowed and f.name.file_format == "parquet"]
        working = _with_load_ids(schema.schema, {file.name.table_name for file in arrow})
        folder = scratch.new_package(load_id, working, normalized=is_ready)
    for file in files:
        if file in arrow:
            file.copy_with_column(folder, load_id_column(working), load_id)
        else:
            file.link_into(folder)
    is_bulk = may_bulk and not is_ready and bulk.suits(files, working)
    table_rows = dict(table_rows or {} if is_ready else scratch.normalize(for_bulk=is_bulk))
    package = Package.find(scratch.pipeline, load_id)
    assert package is not None
    return Normalized(package, table_rows, version_of(stored), is_bulk)


def _with_load_ids(schema: Schema, names: set[str]) -> Schema:
    column = load_id_column(schema)
    added = {column: dlt_load_id_column() | {"name": column, "nullable": True}}
    tables = {
        name: table | {"columns": table["columns"] | added}
        for name, table in schema.tables.items()
        if name in names and column not in table["columns"]
    }
    return with_tables(schema, schema.tables | tables) if tables else schema
