"""A source's part of dlt's state, and what we add to it."""

from collections.abc import Mapping
from typing import Any, NamedTuple

# Our key in each resource's state. It commits with the rows.
STAMP = "rivers"
# Stands for the part of a source's state that belongs to no resource.
SOURCE_LEVEL = ""

PipelineState = Mapping[str, Any]
SourceState = dict[str, dict[str, Any]]


class Stamp(NamedTuple):
    version: str = "0"  # the last load in which the resource changed its tables
    tables: tuple[str, ...] = ()  # dlt's schema names only the last writer of each table
    keys: tuple[str, ...] = ()  # the partition keys, without their time, that have loaded rows
    columns: Mapping[str, str] = {}  # those that the source last declared, with a type or ""
    fields: Mapping[str, int | str] = {}  # the keys of its dicts, with how surely each comes
    # What a downstream read must know, without calling the source.
    output: str = ""
    table: str = ""  # empty if a function picks it
    cursor: str | None = None  # the column; empty for a parent's cursor, None without one
    is_built_from_key: bool = False

    def stored(self) -> dict[str, Any]:
        changed = {k: v for k, v in self._asdict().items() if v or (k, v) == ("cursor", "")}
        return (
            changed
            | {"tables": list(self.tables)}
            | ({"keys": list(self.keys)} if self.keys else {})
        )


def stamp_of(state: SourceState, resource: str) -> Stamp:
    return Stamp(**state.get(resource, {}).get(STAMP, {}))


def source_state(state: PipelineState, source: str) -> SourceState:
    """Each resource's state by its name, and the rest under SOURCE_LEVEL."""
    rest = dict(state.get("sources", {}).get(source, {}))
    return {**rest.pop("resources", {}), SOURCE_LEVEL: rest}


def with_source_state(state: PipelineState, source: str, parts: SourceState) -> PipelineState:
    resources = {name: part for name, part in parts.items() if name != SOURCE_LEVEL and part}
    stored = {**parts.get(SOURCE_LEVEL, {}), "resources": resources}
    return {**state, "sources": {**state.get("sources", {}), source: stored}}


def position_of(state: SourceState, name: str) -> dict[str, Any]:
    """How far a resource has read: its state without our stamp, in a form that compares."""
    part = dict(state.get(name, {}))
    if name == SOURCE_LEVEL:
        return part
    part.pop(STAMP, None)
    if "incremental" in part:
        # dlt lists a set there, in an order that differs from process to process.
        part["incremental"] = {
            path: cursor | {"unique_hashes": sorted(cursor.get("unique_hashes", ()))}
            for path, cursor in part["incremental"].items()
        }
    return part
