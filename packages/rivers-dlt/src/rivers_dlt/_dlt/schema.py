"""Questions about the tables of a dlt schema."""

import pickle
from typing import Any

from dlt.common import json
from dlt.common.schema import Schema
from dlt.common.schema.typing import C_DLT_LOAD_ID, TSchemaTables, TTableSchema
from dlt.common.schema.utils import get_nested_tables, get_root_table, has_table_seen_data

Columns = dict[str, dict[str, str]]


def root_of(schema: Schema, table: str) -> str:
    return str(get_root_table(schema.tables, table)["name"]) if table in schema.tables else table


def chain_of(schema: Schema, root: str) -> list[str]:
    """The table and its nested tables, parents first. Empty for an unknown table."""
    chain = get_nested_tables(schema.tables, root) if root in schema.tables else []
    return [str(table["name"]) for table in chain]


def loaded_chain_of(schema: Schema, root: str) -> list[str]:
    """Those of the chain that have had rows. dlt creates no others."""
    return [name for name in chain_of(schema, root) if has_table_seen_data(schema.tables[name])]


def roots_by_resource(schema: Schema) -> dict[str, set[str]]:
    """Of a shared table, the schema knows only the last writer."""
    roots: dict[str, set[str]] = {}
    for name in schema.data_table_names():
        if resource := schema.tables[name].get("resource"):
            roots.setdefault(resource, set()).add(name)
    return roots


def columns_of(schema: Schema | None) -> Columns:
    """Column name to data type, for each table that exists in the destination."""
    if schema is None:
        return {}
    return {
        table: {
            name: str(column["data_type"])
            for name, column in schema.get_table_columns(table).items()
        }
        for table in schema.data_table_names(seen_data_only=True)
    }


def has_field(schema: Schema, table: str, name: str) -> bool:
    """Whether a key of the rows became a column, several columns or a nested table."""
    columns = schema.tables.get(table, {}).get("columns", ())
    paths = [*(f"{table}__{column}" for column in columns), *chain_of(schema, table)]
    return any(f"{path}__".startswith(f"{table}__{name}__") for path in paths)


def keys_of(table: TTableSchema) -> list[str]:
    """The columns by which a `merge` finds the rows that it replaces."""
    if table.get("write_disposition") != "merge":
        return []
    hints = ("primary_key", "merge_key")
    return [name for name, column in table["columns"].items() if any(map(column.get, hints))]


def is_snapshot(table: TTableSchema) -> bool:
    """Whether each load brings all that the table should show."""
    disposition = table.get("write_disposition")
    return disposition == "replace" or (
        disposition == "merge" and table.get("x-merge-strategy") == "scd2"
    )


def is_repeatable(table: TTableSchema) -> bool:
    """Whether loading the same rows twice into a database leaves them once."""
    return is_snapshot(table) or bool(keys_of(table))


def load_id_column(schema: Schema) -> str:
    return schema.naming.normalize_identifier(C_DLT_LOAD_ID)


def parse(text: str) -> Schema:
    return Schema.from_dict(json.loads(text), validate_schema=False)


def with_tables(schema: Schema, tables: TSchemaTables, after: Schema | None = None) -> Schema:
    """A schema with these tables, as the version that follows `after`."""
    stored: Any = schema.to_dict(bump_version=False) | {"tables": tables}
    earlier: Any = (after or schema).to_dict(bump_version=False)
    stored |= {key: earlier[key] for key in ("version", "version_hash", "previous_hashes")}
    changed = Schema.from_stored_schema(pickle.loads(pickle.dumps(stored)))  # a quick deep copy
    changed.naming.max_length = schema.naming.max_length
    changed._bump_version()
    return changed


def is_reimported(schema: Schema, stored: Schema | None) -> bool:
    """Whether the user's import schema has changed since `stored`."""
    return schema._imported_version_hash != (stored._imported_version_hash if stored else None)
