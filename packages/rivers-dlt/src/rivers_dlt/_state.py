"""A source's part of dlt's state, and what we add to it."""

from typing import Any, NamedTuple

import dlt
from dlt.pipeline.state_sync import force_state_extract

# Our key in each resource's state. It is saved, rewound and dropped with the cursor.
STAMP = "rivers"
# Stands for the part of a source's state that belongs to no resource.
SOURCE_LEVEL = ""

SourceState = dict[str, dict[str, Any]]


class Stamp(NamedTuple):
    version: str = "0"  # the last load in which the resource changed its tables
    tables: tuple[str, ...] = ()  # dlt's schema names only the last writer of each table


def stamp_of(state: SourceState, resource: str) -> Stamp:
    return Stamp(**state.get(resource, {}).get(STAMP, {}))


def read_state(pipeline: dlt.Pipeline, source: str) -> SourceState:
    """Each resource's state by its name, and the rest under SOURCE_LEVEL."""
    rest = dict(pipeline.state.get("sources", {}).get(source, {}))
    return {**rest.pop("resources", {}), SOURCE_LEVEL: rest}


def write_state(pipeline: dlt.Pipeline, source: str, state: SourceState) -> None:
    resources = {name: part for name, part in state.items() if name != SOURCE_LEVEL and part}
    with pipeline.managed_state() as whole:
        whole.setdefault("sources", {})[source] = {**state[SOURCE_LEVEL], "resources": resources}
        force_state_extract(whole)
