"""Lays the tables of one read over the newest stored schema, which other runs change too."""

from collections.abc import Collection
from dataclasses import dataclass
from typing import Any

from dlt.common.schema import Schema
from dlt.common.schema.utils import has_table_seen_data, is_complete_column

from rivers_dlt._dlt.schema import chain_of, is_reimported, with_tables
from rivers_dlt._plan.reads import Group, tables_of


@dataclass(frozen=True)
class Merged:
    schema: Schema
    is_retyped: bool  # another run gave one of our new columns another type, which wins


def version_of(schema: Schema | None) -> str:
    return schema.stored_version_hash if schema else ""


def merge(
    ours: Schema, base: str, stored: Schema | None, groups: Collection[Group], extracted: Schema
) -> Merged:
    """The groups' tables from `ours`, which grew from version `base`, and the rest from `stored`.

    `extracted` is the schema as the read left it.
    """
    others = extracted if is_reimported(extracted, stored) else stored
    tables: dict[str, Any] = dict(others.tables) if others else {}
    tables |= {name: ours.tables[name] for name in ours.dlt_table_names() if name not in tables}
    for root in tables_of(group for group in groups if group.drops):
        for name in chain_of(others, root) if others else ():
            del tables[name]

    is_retyped = False
    for root in sorted(tables_of(groups)):
        for name in chain_of(ours, root):
            table: Any = ours.tables[name]
            if name in tables and version_of(stored) != base:
                is_retyped |= bool(_retyped(table, tables[name]))
                table = _joined(table, tables[name])
            tables[name] = table
    return Merged(with_tables(ours, tables, after=stored), is_retyped)


def _retyped(ours: Any, theirs: Any) -> dict[str, Any]:
    return {
        name: column
        for name, column in theirs["columns"].items()
        if is_complete_column(column)
        and ours["columns"].get(name, {}).get("data_type") not in (None, column["data_type"])
    }


def _joined(ours: Any, theirs: Any) -> Any:
    columns = dict(theirs["columns"])
    for name, column in ours["columns"].items():
        columns[name] = columns.get(name, {}) | column
    table = ours | {"columns": columns | _retyped(ours, theirs)}
    return (
        table | {"x-normalizer": theirs["x-normalizer"]} if has_table_seen_data(theirs) else table
    )
