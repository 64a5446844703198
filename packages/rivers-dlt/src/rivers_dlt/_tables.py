"""Questions about the tables of a dlt schema."""

from dlt.common.schema import Schema
from dlt.common.schema.utils import get_nested_tables, get_root_table


def root_of(schema: Schema, table: str) -> str:
    return str(get_root_table(schema.tables, table)["name"])


def chain_of(schema: Schema, root: str) -> list[str]:
    """The table and its nested tables, parents first."""
    return [str(table["name"]) for table in get_nested_tables(schema.tables, root)]


def roots_by_resource(schema: Schema) -> dict[str, set[str]]:
    """Of a shared table, the schema knows only the last writer."""
    roots: dict[str, set[str]] = {}
    for name in schema.data_table_names():
        if resource := schema.tables[name].get("resource"):
            roots.setdefault(resource, set()).add(name)
    return roots


def columns_of(schema: Schema) -> dict[str, dict[str, str]]:
    """Column name to data type, for each table that exists in the destination."""
    return {
        table: {
            name: str(column["data_type"])
            for name, column in schema.get_table_columns(table).items()
        }
        for table in schema.data_table_names(seen_data_only=True)
    }
