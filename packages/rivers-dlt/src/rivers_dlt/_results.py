"""Turns settled loads into each resource's metadata and data version."""

import hashlib
from collections import Counter
from collections.abc import Sequence
from dataclasses import dataclass
from typing import Any

import dlt
import rivers as rs
from dlt.common import json
from dlt.common.schema import Schema
from dlt.destinations.job_client_impl import SqlJobClientBase

from rivers_dlt._journal import Journal
from rivers_dlt._plan import Resource
from rivers_dlt._state import read_state, stamp_of
from rivers_dlt._tables import columns_of, root_of


@dataclass(frozen=True)
class Result:
    metadata: dict[str, Any]
    data_version: str


class Report:
    def __init__(self, pipeline: dlt.Pipeline, source: str, journals: Sequence[Journal]) -> None:
        self._journals = [journal for journal in journals if journal.source == source]
        self._rows = {journal.load_id: journal.table_rows() for journal in self._journals}
        self._state = read_state(pipeline, source)
        stored = pipeline.schemas.get(source)
        schema = stored or Schema(source)
        self._columns = columns_of(schema)
        self._roots = {table: root_of(schema, table) for table in self._columns}
        self._versions: dict[str, set[str]] = {}
        for name in self._state:
            stamp = stamp_of(self._state, name)
            for table in stamp.tables:
                self._versions.setdefault(table, set()).add(stamp.version)

        client: Any = pipeline.destination_client(source if stored else "")
        self._sql = client.sql_client if isinstance(client, SqlJobClientBase) else None
        self._dataset = (
            getattr(
                client if self._sql is None else self._sql, "dataset_name", pipeline.dataset_name
            )
            or ""
        )

    def result(self, resource: Resource, seconds: float) -> Result:
        stamp = stamp_of(self._state, resource.name)
        loads = [(j, family) for j in self._journals if (family := j.family_of(resource.name))]
        roots = {*resource.tables, *stamp.tables}
        columns = {t: kinds for t, kinds in self._columns.items() if self._roots[t] in roots}

        counts = Counter(dict.fromkeys(columns, 0))
        for journal, family in loads:
            own, loaded = family.rows[resource.name], self._rows[journal.load_id]
            for table in columns:
                writers = sum(table in rows for rows in family.rows.values())
                if table in own and (writers > 1 or not loaded):
                    counts[table] += own[table]
                elif self._roots[table] in own:
                    counts[table] += loaded[table]  # leaves out rows that a contract discarded

        known = next((j.known_columns for j, _ in loads if j.known_columns is not None), columns)
        added = {t: [c for c in columns[t] if c not in known[t]] for t in columns if t in known}
        metadata = {
            # The UI shows the first three.
            "dlt/rows_loaded": sum(n for table, n in counts.items() if table in roots),
            "dlt/duration": rs.MetadataValue.duration(round(seconds, 3)),
            "dlt/dataset": self._dataset,
            "dlt/load_id": next((j.load_id for j, _ in reversed(loads) if j.has_rows()), None),
            "dlt/tables": _json([self._qualified(table) for table in columns]),
            "dlt/row_counts": _json(counts),
            "dlt/columns": _json(columns),
            "dlt/new_tables": _json([table for table in columns if table not in known]),
            "dlt/new_columns": _json({table: names for table, names in added.items() if names}),
            "dlt/cursor": self._cursor(resource),
        }
        # Another resource's load changes a shared table too.
        versions = {stamp.version}.union(*(self._versions.get(root, ()) for root in roots))
        # A package that plain dlt extracted brings rows, but no stamp.
        versions.update(j.load_id for j, _ in loads if j.known_columns is None)
        version = hashlib.sha256(" ".join(sorted(versions)).encode()).hexdigest()[:16]
        return Result({key: value for key, value in metadata.items() if value is not None}, version)

    def _qualified(self, table: str) -> str:
        if self._sql is None:
            return f"{self._dataset}.{table}".lstrip(".")
        return self._sql.make_qualified_table_name(table, quote=False)

    def _cursor(self, resource: Resource) -> object:
        for name in () if resource.ranged else resource.lineage:
            for cursor in self._state.get(name, {}).get("incremental", {}).values():
                value = json.loads(json.dumps(cursor["last_value"]))
                return _json(value) if isinstance(value, list | dict) else value
        return None


def _json(value: object) -> rs.MetadataValue:
    return rs.MetadataValue.json(json.dumps(value))
