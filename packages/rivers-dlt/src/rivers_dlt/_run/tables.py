"""The DDL of a commit: makes the destination's tables fit the schema."""

from collections.abc import Collection, Mapping, Sequence
from typing import Any

from dlt.common.schema import Schema
from dlt.common.schema.typing import TTableSchema
from dlt.common.schema.utils import has_table_seen_data, is_complete_column

from rivers_dlt._databases import TransactionalDatabase
from rivers_dlt._dlt import jobs
from rivers_dlt._dlt.schema import load_id_column, loaded_chain_of

Columns = Mapping[str, set[str]]


def outdated(tables: Sequence[TTableSchema], existing: Columns) -> list[TTableSchema]:
    """The tables that are missing or lack a column."""

    def lacks(table: TTableSchema) -> bool:
        wanted = {n.lower() for n, column in table["columns"].items() if is_complete_column(column)}
        return not wanted <= existing.get(str(table["name"]), set())

    return list(filter(lacks, tables))


def migrate(
    db: TransactionalDatabase,
    tables: Sequence[TTableSchema],
    existing: Columns,
    stored: Schema | None,
) -> None:
    if tables := outdated(tables, existing):
        db.client.initialize_storage()
        jobs.migrate(db.client, [_addable(db, table, existing, stored) for table in tables])


def drop(db: TransactionalDatabase, roots: Collection[str], stored: Schema | None) -> None:
    """Drop these tables, with their nested and staging tables."""
    loaded = [name for root in roots for name in (loaded_chain_of(stored, root) if stored else ())]
    # We make a table for a source without rows. One that has rows now is someone else's.
    unloaded = db.columns([root for root in roots if root not in loaded])
    empty = [name for name in unloaded if not db.query(f"SELECT 1 FROM {db.table(name)} LIMIT 1")]
    names = [*reversed(loaded), *empty]
    db.sql.drop_tables(*db.columns(names))
    with db.client.with_staging_dataset():
        db.sql.drop_tables(*db.columns(names))


def _addable(
    db: TransactionalDatabase, table: Any, existing: Columns, stored: Schema | None
) -> Any:
    """Not every database can add a constraint to a table. Leave out those that are not the user's.

    They are on dlt's own columns and on keys, when a table that we made empty gets its first
    rows, and on the load id that we give to Arrow rows.
    """
    name = table["name"]
    if name not in existing:
        return table
    is_first = not (stored and has_table_seen_data(stored.tables.get(name, {})))
    loose = {
        key: column | {"nullable": True, "unique": False}
        for key, column in table["columns"].items()
        if key.lower() not in existing[name]
        and (is_first or key == load_id_column(db.client.schema))
    }
    return table | {"columns": table["columns"] | loose}
