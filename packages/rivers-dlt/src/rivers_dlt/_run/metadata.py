"""Turns a step's loads into each resource's metadata and data version."""

import hashlib
from collections import Counter
from dataclasses import dataclass
from typing import Any

import rivers as rs
from dlt.common import json

from rivers_dlt._dlt.schema import columns_of, root_of
from rivers_dlt._dlt.state import stamp_of
from rivers_dlt._plan.drift import drift_of
from rivers_dlt._plan.groups import Resource
from rivers_dlt._plan.keys import as_seen_by
from rivers_dlt._run.loader import Loader


@dataclass(frozen=True)
class Result:
    metadata: dict[str, Any]
    data_version: str


class Report:
    def __init__(self, loader: Loader, source: str, key: str) -> None:
        self._database = loader.database
        self._loads = [load for load in loader.history.loads if load.read.source == source]
        state, stored = loader.view()
        self._state = as_seen_by(state, key)
        self._schema = schema = stored or self._database.client.schema
        self._columns = columns_of(schema)
        self._roots = {table: root_of(schema, table) for table in self._columns}
        self._versions: dict[str, set[str]] = {}
        for name in self._state:
            stamp = stamp_of(self._state, name)
            for table in stamp.tables:
                self._versions.setdefault(table, set()).add(stamp.version)

    def result(self, resource: Resource, seconds: float) -> Result:
        stamp = stamp_of(self._state, resource.name)
        loads = [load for load in self._loads if load.read.group_of(resource.name)]
        roots = {*resource.tables, *stamp.tables}
        columns = {t: kinds for t, kinds in self._columns.items() if self._roots[t] in roots}
        counts = self._counts(resource.name, list(columns))
        earlier = (load.read.known_columns for load in loads)
        known: Any = next((names for names in earlier if names is not None), columns)
        added = {t: [c for c in columns[t] if c not in known[t]] for t in columns if t in known}
        metadata = {
            # The UI shows the first three.
            "dlt/rows_loaded": sum(n for table, n in counts.items() if table in roots),
            "dlt/drift": "; ".join(self._drift(resource.name)) or None,
            "dlt/rows_discarded": self._discarded(resource.name) or None,
            "dlt/duration": rs.MetadataValue.duration(round(seconds, 3)),
            "dlt/dataset": self._database.dataset,
            "dlt/load_id": next((load.id for load in reversed(loads) if load.has_jobs), None),
            "dlt/tables": _json([self._database.display_name(table) for table in columns]),
            "dlt/row_counts": _json(counts),
            "dlt/columns": _json(columns),
            "dlt/new_tables": _json([table for table in columns if table not in known]),
            "dlt/new_columns": _json({table: names for table, names in added.items() if names}),
            "dlt/cursor": self._cursor(resource),
        }
        # Another resource's load changes a shared table too.
        versions = {stamp.version}.union(*(self._versions.get(root, ()) for root in roots))
        if not self._database.commits_once:
            # A package that plain dlt extracted brings rows, but no stamp.
            versions.update(load.read.id for load in loads if load.read.known_columns is None)
        version = hashlib.sha256(" ".join(sorted(versions)).encode()).hexdigest()[:16]
        return Result({key: value for key, value in metadata.items() if value is not None}, version)

    def _counts(self, resource: str, tables: list[str]) -> Counter[str]:
        counts = Counter(dict.fromkeys(tables, 0))
        for load in self._loads:
            if not (group := load.read.group_of(resource)):
                continue
            own = group.rows[resource]
            for table in tables:
                writers = sum(table in rows for rows in group.rows.values())
                if table in own and (writers > 1 or load.table_rows is None):
                    counts[table] += own[table]
                elif self._roots[table] in own:
                    # Leaves out rows that a contract discarded.
                    counts[table] += (load.table_rows or {}).get(table, 0)
        return counts

    def _drift(self, resource: str) -> dict[str, None]:
        lines: list[str] = []
        for load in self._loads:
            if group := load.read.group_of(resource):
                lines += drift_of(group, resource, load.read.known_columns or {}, self._schema)
        return dict.fromkeys(lines)

    def _discarded(self, resource: str) -> int:
        """In a table that several resources write, those of them all."""
        discarded = 0
        for load in self._loads:
            if not (group := load.read.group_of(resource)):
                continue
            discarded += group.invalid_rows.get(resource, 0)
            for table in group.rows[resource] if load.read.known_columns is not None else ():
                contract = self._schema.resolve_contract_settings_for_table(table)
                if load.table_rows is not None and "discard" in str(contract):
                    extracted = sum(rows.get(table, 0) for rows in group.rows.values())
                    discarded += max(extracted - load.table_rows.get(table, 0), 0)
        return discarded

    def _cursor(self, resource: Resource) -> object:
        for name in () if resource.ranged else resource.lineage:
            for cursor in self._state.get(name, {}).get("incremental", {}).values():
                value = json.loads(json.dumps(cursor["last_value"]))
                return _json(value) if isinstance(value, list | dict) else value
        return None


def _json(value: object) -> rs.MetadataValue:
    return rs.MetadataValue.json(json.dumps(value))
