"""A read of a source: what was asked for, what it brought, and what has been loaded of it."""

from collections.abc import Callable, Collection, Iterable, Mapping, Sequence
from dataclasses import dataclass, field, replace
from datetime import UTC, datetime
from enum import StrEnum
from typing import Any, Literal

from dlt.extract import DltSource

from rivers_dlt._dlt.schema import Columns
from rivers_dlt._dlt.state import SourceState, position_of
from rivers_dlt._plan.groups import Resource, can_be_read_again, with_tied
from rivers_dlt._shared.partitions import Window

OnDrift = Literal["warn", "fail"]


@dataclass(frozen=True, kw_only=True)
class Scope:
    """The part of a source that a read covers."""

    start: str = ""  # of the window, as ISO text
    end: str = ""
    slices: tuple[str, ...] = ()  # the partition keys, without their time
    call: int = 0  # earlier calls of `load` for the same source in this step

    @property
    def key(self) -> str:
        return ",".join(self.slices)

    @property
    def window(self) -> Window | None:
        if not self.start:
            return None
        return Window(datetime.fromisoformat(self.start), datetime.fromisoformat(self.end))


@dataclass(frozen=True, kw_only=True)
class Rules:
    """What an asset asks of each of its loads."""

    cursor_value: Callable[[datetime], Any] | None = None
    on_drift: OnDrift = "warn"
    is_built_from_key: bool = False  # whether each partition key may bring other rows
    outputs: Mapping[str, str] = field(default_factory=dict)  # that can be read, by resource

    def bounds(self, window: Window) -> list[Any]:
        """The window in the terms of `cursor_value`. Empty without one."""
        moments = (window.start.replace(tzinfo=UTC), window.end.replace(tzinfo=UTC))
        return list(map(self.cursor_value, moments)) if self.cursor_value else []


@dataclass(frozen=True, kw_only=True)
class Request:
    rules: Rules
    source: DltSource
    resources: Sequence[Resource]
    scope: Scope
    window: Window | None  # for the cursors
    options: Mapping[str, Any]  # of `Pipeline.extract`
    # The resources whose rows replace those of the window's earlier runs, each with the column
    # that tells where in the window a row lies, or "".
    reruns: Mapping[str, str]

    @property
    def can_be_read_again(self) -> bool:
        return can_be_read_again(self.resources)

    def due(
        self, failed: Collection[str], has_loaded: Callable[[str, Scope], bool]
    ) -> "Request | None":
        """What is left of it."""
        stopped = with_tied(self.resources, failed)
        left = [r for r in self.resources if not (r in stopped or has_loaded(r.name, self.scope))]
        return replace(self, resources=left) if left else None


class Recovery(StrEnum):
    """What becomes of rows that did not commit."""

    REREAD = "reread"  # dropped, since the next read supersedes them
    CURSOR = "cursor"  # tried again while the cursor has not moved
    KEYED = "keyed"  # dropped if the next read has all their keys, else loaded before it
    KEEP = "keep"  # the source will not give them again


@dataclass(frozen=True, kw_only=True)
class Group:
    """Resources that share state or a table, and so commit or fail as one."""

    rows: dict[str, dict[str, int]]  # resource, root table: the rows it extracted
    tables: list[str]  # root tables
    recovery: Recovery
    has_position: bool  # if `before` has moved, then another run has loaded these rows
    before: SourceState = field(default_factory=dict)
    after: SourceState = field(default_factory=dict)
    versions: dict[str, str] = field(default_factory=dict)  # that no other run may have changed
    writes: dict[str, list[str]] = field(default_factory=dict)  # resource: the tables it changes
    refresh: str | None = None  # dlt's mode of clearing the tables first
    cursor_tables: list[str] = field(default_factory=list)
    empty_tables: dict[str, Any] = field(default_factory=dict)  # resource: a table of no rows yet
    reruns: dict[str, str] = field(default_factory=dict)
    is_ranged: bool = False
    refusals: int = 0
    stamps: dict[str, dict[str, Any]] = field(default_factory=dict)  # after the read
    vanished: dict[str, list[str]] = field(default_factory=dict)  # resource: its lost columns
    invalid_rows: dict[str, int] = field(default_factory=dict)  # that a model discarded

    @property
    def name(self) -> str:
        return min(self.rows)

    def has_moved(self, state: SourceState) -> bool:
        """Whether another run has changed the positions that it was read from."""
        return any(position_of(state, key) != was for key, was in self.before.items())

    @property
    def drops(self) -> bool:
        return self.refresh in ("drop_resources", "drop_sources")

    @property
    def can_be_read_again(self) -> bool:
        return self.recovery in (Recovery.REREAD, Recovery.CURSOR)


@dataclass(frozen=True, kw_only=True)
class Read:
    id: str  # dlt's id for the extraction
    source: str
    dataset: str
    groups: list[Group]
    scope: Scope = field(default_factory=Scope)
    known_columns: Columns | None = None  # before it; None if it is not ours
    on_drift: OnDrift = "warn"
    bounds: list[Any] = field(default_factory=list)  # of the window, as numbers or text

    def group_of(self, resource: str) -> Group | None:
        return next((group for group in self.groups if resource in group.rows), None)


@dataclass(frozen=True, kw_only=True)
class Load:
    id: str
    has_jobs: bool
    read: Read  # with the groups that committed
    table_rows: dict[str, int] | None  # None if they are not known


def resources_of(groups: Iterable[Group]) -> set[str]:
    return {resource for group in groups for resource in group.rows}


def tables_of(groups: Iterable[Group]) -> set[str]:
    return {table for group in groups for table in group.tables}
