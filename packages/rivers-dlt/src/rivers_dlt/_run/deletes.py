"""Finds and deletes rows together with their nested rows."""

from collections.abc import Sequence

from dlt.common.schema.utils import get_first_column_name_with_prop

from rivers_dlt._databases import Database, TransactionalDatabase
from rivers_dlt._dlt.schema import keys_of, load_id_column, loaded_chain_of


def delete_rows(
    db: TransactionalDatabase, root: str, condition: str, values: Sequence[object]
) -> None:
    for name, own in reversed(with_nested(db, root, condition).items()):
        db.query(f"DELETE FROM {db.table(name)} WHERE {own}", *values)


def with_nested(db: Database, root: str, condition: str) -> dict[str, str]:
    """For the table and each nested one, a condition for the rows that belong to these."""
    schema = db.client.schema
    conditions = {root: condition}
    for name in loaded_chain_of(schema, root)[1:]:
        table = schema.tables[name]
        parent = str(table["parent"])
        link = get_first_column_name_with_prop(table, "parent_key")
        key = get_first_column_name_with_prop(schema.tables[parent], "row_key")
        if link and key:  # a table that a resource nests by hand has no such link
            conditions[name] = (
                f"{db.column(link)} IN "
                f"(SELECT {db.column(key)} FROM {db.table(parent)} WHERE {conditions[parent]})"
            )
    return conditions


def delete_outdated(db: TransactionalDatabase, root: str, load_id: str) -> None:
    """Take the staged rows out whose key a later read has loaded since."""
    schema = db.client.schema
    table, column = schema.tables[root], load_id_column(schema)
    if column not in table["columns"]:
        return
    target = db.table(root)
    with db.client.with_staging_dataset():
        keys = [f"later.{db.column(k)} = {db.table(root)}.{db.column(k)}" for k in keys_of(table)]
        same = " AND ".join([*keys, f"later.{db.column(column)} > %s"])
        delete_rows(db, root, f"EXISTS (SELECT 1 FROM {target} later WHERE {same})", [load_id])
