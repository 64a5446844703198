"""Describes a source's resources for planning."""

from collections.abc import Collection, Mapping
from dataclasses import replace
from typing import Any

from dlt.common.schema import Schema
from dlt.extract import DltResource, DltSource

from rivers_dlt._dlt.resources import cursor_of, lineage
from rivers_dlt._dlt.schema import roots_by_resource
from rivers_dlt._dlt.state import SourceState, position_of, stamp_of
from rivers_dlt._plan.groups import Resource


def survey(
    source: DltSource,
    outputs: Collection[str],
    state: SourceState,
    schema: Schema,
    options: Mapping[str, Any],
    *,
    windowed: bool,
) -> list[Resource]:
    """The resources that are outputs or selected in the source, in source order."""
    owned, naming = roots_by_resource(schema), schema.naming

    def describe(resource: DltResource) -> Resource:
        members = {member.name: cursor_of(member) for member in lineage(resource)}
        cursors = {name: cursor for name, cursor in members.items() if cursor is not None}
        ranged = {name for name, c in cursors.items() if windowed or c.end_value is not None}
        open_ended = {name for name, cursor in cursors.items() if cursor.end_value is None}
        # A resource may also keep its position by hand, in its state.
        by_hand = {
            name
            for name in members
            if set(position_of(state, name)) - ({"incremental"} if name in cursors else set())
        }
        tables = {*owned.get(resource.name, ()), *stamp_of(state, resource.name).tables}
        if isinstance(table := options.get("table_name") or resource.table_name, str):
            tables.add(naming.normalize_tables_path(table))
        cursor_column = ""
        if resource.name in cursors:
            fields = cursors[resource.name].cursor_path.removeprefix("$.").split(".")
            cursor_column = naming.shorten_fragments(*map(naming.normalize_path, fields))
        disposition = disposition_of(options.get("write_disposition") or resource.write_disposition)
        builds_up = (cursors or by_hand) and disposition != "replace"
        return Resource(
            name=resource.name,
            lineage=tuple(members),
            positions=frozenset(cursors.keys() - ranged | by_hand),
            tables=frozenset(tables),
            cursor_tables=frozenset(tables if builds_up else ()),
            disposition=disposition,
            has_cursor=bool(cursors),
            ranged=bool(ranged),
            takes_window=windowed and bool(open_ended),
            cursor_column=cursor_column,
            keys=frozenset(stamp_of(state, resource.name).keys),
        )

    known = [describe(r) for r in source.resources.values() if r.selected or r.name in outputs]
    # A table with a cursor is one for each resource that writes it.
    with_cursor = {table for resource in known for table in resource.cursor_tables}
    return [replace(resource, cursor_tables=resource.tables & with_cursor) for resource in known]


def disposition_of(hint: Any) -> str:
    """Empty where a function picks it for each row."""
    disposition = hint.get("disposition") if isinstance(hint, dict) else hint or "append"
    return disposition if isinstance(disposition, str) else ""
