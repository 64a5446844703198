"""Divides what an extraction brought into groups that can commit apart."""

from collections.abc import Hashable, Sequence
from dataclasses import dataclass, replace
from functools import cached_property
from typing import Any

from dlt.common.schema.utils import is_complete_column, normalize_table_identifiers
from dlt.extract import DltSource
from dlt.extract.exceptions import DataItemRequiredForDynamicTableHints

from rivers_dlt._dlt.packages import Package
from rivers_dlt._dlt.schema import has_field, is_snapshot, keys_of, root_of
from rivers_dlt._dlt.state import SourceState, position_of, stamp_of
from rivers_dlt._plan.fields import VANISHED
from rivers_dlt._plan.groups import Resource, connected
from rivers_dlt._plan.keys import keyed, owner_of
from rivers_dlt._plan.reads import Group, Recovery, Request


@dataclass(frozen=True, kw_only=True)
class Extraction:
    request: Request
    source: DltSource  # the clone that ran
    package: Package
    rows: dict[str, dict[str, int]]  # by resource and root table
    invalid_rows: dict[str, int]
    before: SourceState
    after: SourceState
    known_tables: set[str]

    def groups(self) -> list[Group]:
        def ties(resource: Resource) -> list[Hashable]:
            tables = [("table", table) for table in self._tables[resource.name]]
            return [*self._state_keys(resource), *tables]

        return [self._group(members) for members in connected(self.request.resources, ties)]

    def irreplaceable_groups(self) -> list[Group]:
        """Of a read that was cut short: only the rows that no later read brings, and no state."""
        kept = [r for r in self.request.resources if not self._can_read_again(r)]
        groups = connected(kept, lambda resource: self._tables[resource.name])
        whole = map(self._group, groups)
        return [replace(group, before={}, after={}, versions={}, refresh=None) for group in whole]

    def _group(self, members: Sequence[Resource]) -> Group:
        keys = {key for resource in members for key in self._state_keys(resource)}
        tables = {table for resource in members for table in self._tables[resource.name]}
        with_rows = [resource for resource in members if self.rows[resource.name]]
        stamps = {resource.name: stamp_of(self.after, resource.name) for resource in members}
        writes = {n: list(s.tables) for n, s in stamps.items() if s.version == self.package.load_id}
        recovery = self._recovery(with_rows)

        refresh, reruns = self.request.options.get("refresh"), self.request.reruns
        # Without a position, only the data version shows that another run has loaded since.
        watched = [
            resource.name
            for resource in members
            if resource.name in writes
            and (refresh or not (resource.ranged or recovery is Recovery.KEEP))
        ]
        empty = {resource.name: self._empty_table(resource) for resource in members}
        return Group(
            rows={resource.name: self.rows[resource.name] for resource in members},
            tables=sorted(tables),
            recovery=recovery,
            has_position=all(map(self._can_read_again, with_rows)),
            before={key: position_of(self.before, key) for key in keys},
            after={key: position_of(self.after, key) for key in keys},
            versions={name: stamp_of(self.before, name).version for name in watched},
            writes=writes,
            refresh=refresh,
            cursor_tables=sorted({t for resource in members for t in resource.cursor_tables}),
            empty_tables={name: table for name, table in empty.items() if table},
            reruns={r.name: reruns[r.name] for r in with_rows if r.name in reruns},
            is_ranged=any(resource.ranged for resource in members),
            stamps={name: stamp.stored() for name, stamp in stamps.items()},
            vanished={name: gone for name in stamps if (gone := self._vanished(name))},
            invalid_rows={name: n for name in stamps if (n := self.invalid_rows[name])},
        )

    def _vanished(self, resource: str) -> list[str]:
        was, stamp = stamp_of(self.before, resource), stamp_of(self.after, resource)
        gone = [name for name in was.columns if name not in stamp.columns]
        lost = [n for n, now in stamp.fields.items() if now == VANISHED != was.fields.get(n)]
        return [
            f"{table}.{name}"
            for table in was.tables
            for name in (*gone, *(n for n in lost if has_field(self.package.schema, table, n)))
        ]

    def _recovery(self, with_rows: Sequence[Resource]) -> Recovery:
        kinds = {self._own_recovery(resource) for resource in with_rows}
        if kinds == {Recovery.KEYED}:
            return Recovery.KEYED
        if kinds & {Recovery.KEYED, Recovery.KEEP}:
            return Recovery.KEEP
        if kinds == {Recovery.CURSOR} and not self.request.options.get("refresh"):
            return Recovery.CURSOR
        return Recovery.REREAD

    def _own_recovery(self, resource: Resource) -> Recovery:
        tables = self.package.schema.tables
        written = [tables[name] for name in self.rows[resource.name] if name in tables]
        if all(map(is_snapshot, written)):
            return Recovery.REREAD
        if resource.has_cursor:
            return Recovery.CURSOR
        return Recovery.KEYED if all(map(keys_of, written)) else Recovery.KEEP

    def _can_read_again(self, resource: Resource) -> bool:
        by_hand = any(position_of(self.after, n) for n in self._changed_of(resource))
        return by_hand or self._own_recovery(resource) in (Recovery.REREAD, Recovery.CURSOR)

    def _empty_table(self, resource: Resource) -> Any:
        """The table of a resource that declares its columns, and has never had a row."""
        declared, schema = self.source.resources[resource.name], self.package.schema
        if self.rows[resource.name] or not declared.columns:
            return None
        try:
            table = normalize_table_identifiers(declared.compute_table_schema(), schema.naming)
        except DataItemRequiredForDynamicTableHints:
            return None
        name = str(table["name"])
        table["columns"] = {
            key: column
            for key, column in table["columns"].items()
            if is_complete_column(column) and not key.startswith("_dlt")
        }
        is_loaded = name in self.known_tables and not self.request.options.get("refresh")
        may_create = schema.resolve_contract_settings_for_table(name, table)["tables"] == "evolve"
        return table if table["columns"] and may_create and not is_loaded else None

    def _state_keys(self, resource: Resource) -> set[str]:
        # State that belongs to no one resource, such as the source's own, ties them all.
        positions = {keyed(name, self.request.scope.key) for name in resource.positions}
        return self._changed_of(resource) | positions | self._unowned

    def _changed_of(self, resource: Resource) -> set[str]:
        return {key for name in resource.lineage for key in self._changed.get(name, ())}

    @cached_property
    def _changed(self) -> dict[str, set[str]]:
        """The parts of the state that the read changed, by their resource."""
        changed: dict[str, set[str]] = {}
        for key in self.before | self.after:
            if position_of(self.before, key) != position_of(self.after, key):
                changed.setdefault(owner_of(key), set()).add(key)
        return changed

    @cached_property
    def _unowned(self) -> set[str]:
        owned = {name for resource in self.request.resources for name in resource.lineage}
        return {key for name in self._changed.keys() - owned for key in self._changed[name]}

    @cached_property
    def _tables(self) -> dict[str, set[str]]:
        """The root tables of each resource."""
        package = self.package
        tables = {
            resource.name: {
                root_of(package.schema, table)
                for table in (*resource.tables, *self.rows[resource.name])
            }
            for resource in self.request.resources
        }
        # Not every job has counted rows, and a refresh may clear tables of no resource.
        touched = {*(job.root for job in package.jobs()), *package.cleared_roots}
        for root in touched.difference(*tables.values()):
            owner = package.schema.tables.get(root, {}).get("resource")
            for name in [owner] if owner in tables else tables:
                tables[name].add(root)
        return tables
