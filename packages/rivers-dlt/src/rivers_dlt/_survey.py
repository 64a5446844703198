"""Describes a source's resources for planning."""

from collections.abc import Collection
from typing import Any

import dlt
from dlt.extract import DltResource, DltSource

from rivers_dlt import _internals
from rivers_dlt._plan import Resource
from rivers_dlt._state import STAMP, read_state, stamp_of
from rivers_dlt._tables import roots_by_resource


def survey(
    pipeline: dlt.Pipeline,
    source: DltSource,
    outputs: Collection[str],
    options: dict[str, Any],
    *,
    windowed: bool,
) -> list[Resource]:
    """The resources that are outputs or selected in the source, in source order."""
    state = read_state(pipeline, source.name)
    schema = pipeline.schemas.get(source.name) or source.schema
    owned = roots_by_resource(schema)

    def describe(resource: DltResource) -> Resource:
        lineage = {
            member.name: _internals.cursor_of(member) for member in _internals.lineage(resource)
        }
        cursors = {name: cursor for name, cursor in lineage.items() if cursor is not None}
        ranged = {name for name, c in cursors.items() if windowed or c.end_value is not None}
        # A resource may also keep its position by hand, in its state.
        by_hand = {name for name in lineage if set(state.get(name, ())) - {STAMP, "incremental"}}
        tables = {*owned.get(resource.name, ()), *stamp_of(state, resource.name).tables}
        if isinstance(table := options.get("table_name") or resource.table_name, str):
            tables.add(schema.naming.normalize_tables_path(table))
        return Resource(
            name=resource.name,
            lineage=tuple(lineage),
            positions=frozenset(cursors.keys() - ranged | by_hand),
            tables=frozenset(tables),
            replaces=is_replace(options.get("write_disposition") or resource.write_disposition),
            has_cursor=bool(cursors),
            ranged=bool(ranged),
            takes_window=windowed and any(c.end_value is None for c in cursors.values()),
        )

    return [describe(r) for r in source.resources.values() if r.selected or r.name in outputs]


def is_replace(hint: Any) -> bool:
    return bool((hint.get("disposition") if isinstance(hint, dict) else hint) == "replace")
