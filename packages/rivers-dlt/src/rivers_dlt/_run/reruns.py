"""Makes a window of an `append` table replace the rows of its earlier runs.

A table in the dataset lists which load brought which window. Only rows that carry such a load's
id are deleted, so those of other pipelines, resources and partition keys stay.
"""

from dataclasses import dataclass
from datetime import datetime
from typing import Any

from dlt.common import json
from dlt.common.schema import Schema
from dlt.common.schema.typing import TTableSchema
from dlt.common.schema.utils import new_table, normalize_table_identifiers

from rivers_dlt._databases import TransactionalDatabase
from rivers_dlt._dlt.schema import is_repeatable, load_id_column
from rivers_dlt._plan.reads import Group, Read
from rivers_dlt._run.deletes import delete_rows
from rivers_dlt._shared.partitions import Window
from rivers_dlt.errors import RefusedError

_COLUMNS = ("writer", "table_name", "window_start", "window_end", "parts", "load_id")


def windows_table(schema: Schema) -> TTableSchema:
    columns: Any = [{"name": name, "data_type": "text"} for name in _COLUMNS]
    table = new_table("_dlt_rivers_windows", write_disposition="append", columns=columns)
    return normalize_table_identifiers(table, schema.naming)


def rerun_tables(group: Group, schema: Schema) -> set[str]:
    """The tables that this group appends a window to."""
    written = {table for resource in group.reruns for table in group.rows[resource]}
    return {t for t in written if t in schema.tables and not is_repeatable(schema.tables[t])}


@dataclass(frozen=True, kw_only=True)
class Rerun:
    """One table's part in the load of a window."""

    db: TransactionalDatabase
    read: Read
    group: Group
    root: str

    def replace_earlier(self, load_id: str) -> None:
        db, scope = self.db, self.read.scope
        assert scope.window is not None
        listing = windows_table(db.client.schema)
        name = db.table(str(listing["name"]))
        writer, table, start, end, parts, load = map(db.column, listing["columns"])
        ours = json.dumps([db.pipeline.pipeline_name, self.read.source, scope.call])
        own_rows = f"{writer} = %s AND {table} = %s"
        listed = db.query(
            f"SELECT {start}, {end}, {parts}, {load} FROM {name} WHERE {own_rows}", ours, self.root
        )
        for first, last, earlier_parts, earlier_load in listed:
            window = Window(datetime.fromisoformat(first), datetime.fromisoformat(last))
            overlaps = window.start < scope.window.end and scope.window.start < window.end
            if overlaps and self._delete(window, json.loads(earlier_parts), earlier_load):
                db.query(
                    f"DELETE FROM {name} WHERE {own_rows} AND {load} = %s",
                    *(ours, self.root, earlier_load),
                )
        writers = [resource for resource, rows in self.group.rows.items() if self.root in rows]
        row = (ours, self.root, scope.start, scope.end, json.dumps(self._parts(writers)), load_id)
        db.insert(listing, dict(zip(listing["columns"], row, strict=True)))

    def _delete(self, earlier: Window, earlier_parts: Any, load_id: str) -> bool:
        """Delete an earlier load's rows in our window, and say whether it has no others."""
        db, window = self.db, self.read.scope.window
        assert window is not None
        rerun = [name for name in self.group.reruns if self.root in self.group.rows[name]]
        shared = [part for part in earlier_parts if part in self._parts(rerun)]
        if not shared:
            return False
        of_load = f"{db.column(load_id_column(db.client.schema))} = %s"
        if not self._has_rows(of_load, load_id):
            return True
        if shared != earlier_parts:
            raise self._refusal(earlier)
        if window.start <= earlier.start and earlier.end <= window.end:
            delete_rows(db, self.root, of_load, [load_id])
            return True
        column = db.client.schema.tables[self.root]["columns"].get(self.group.reruns[rerun[0]])
        found = db.within(self.root, column, {window: self.read.bounds}) if column else None
        if len(rerun) > 1 or not found:
            raise self._refusal(earlier)
        within, bounds = found
        delete_rows(db, self.root, f"{of_load} AND {within}", [load_id, *bounds])
        return False

    def _has_rows(self, condition: str, load_id: str) -> bool:
        table = self.db.table(self.root)
        return bool(self.db.query(f"SELECT 1 FROM {table} WHERE {condition} LIMIT 1", load_id))

    def _parts(self, resources: list[str]) -> list[list[str]]:
        return [[resource, key] for resource in resources for key in self.read.scope.slices]

    def _refusal(self, earlier: Window) -> RefusedError:
        return RefusedError(
            f"One load appended {earlier} to table {self.root!r}, and its rows do not show which "
            "of them this run would replace. Run that load's partitions and outputs together "
            "again, or use `merge` with a primary key."
        )
