"""What a connection can do. `Database` gives the safe answer, and asks only through sling."""

from collections.abc import Callable, Collection, Mapping, Sequence
from contextlib import AbstractContextManager, ExitStack, nullcontext
from datetime import datetime, timedelta
from typing import Any, NamedTuple

from rivers_sling._databases.locks import Lock, try_machine_lock
from rivers_sling._shared.partitions import Window
from rivers_sling._sling.client import Client
from rivers_sling._sling.objects import Table, object_of
from rivers_sling._sling.outcomes import Load
from rivers_sling._sling.shapes import Shape
from rivers_sling._sling.stream import (
    SlingStream,
    option,
    rowless_sql,
    setting,
    sql_of,
    with_options,
    with_settings,
)

_PLACE = ("host", "port", "database", "account", "project", "bucket", "container", "endpoint")

# Takes a stream's load, and gives the reason why it must not count.
Check = Callable[[Load], str | None]


class Declared(NamedTuple):
    """What a source tells of a stream without a start of sling."""

    facts: object = None  # that decide its columns
    columns: Shape | None = None  # where they are beyond doubt


class Database:
    types: tuple[str, ...] = ()  # sling's names for it
    holds_tables = True
    holds_files = False
    takes_one_process = False  # while one has it open, even to read, no other can
    takes_one_writer = False
    reads_in_one_process = False  # its streams share state
    can_be_sampled = True  # a second read has no side effects
    streams_per_process = 1  # fewer are not worth the start of a process that must share a core
    ignores_case = True  # in the names of tables
    keeps_times_as_text = False  # sling then writes the source session's local time, as UTC
    has_exact_windows = False
    has_zoned_windows = False  # its bounds name their zone, so the session's does not matter
    time_types: tuple[str, ...] = ("date", "datetime", "timestamp", "timestampz")

    def __init__(self, client: Client, name: str, properties: Mapping[str, Any]) -> None:
        self.client = client
        self.name = name
        self.properties = properties

    def close(self) -> None:
        """End our own connections."""

    def process_variables(self, stream: SlingStream) -> dict[str, str]:
        """What sling's process needs to read or write the stream here."""
        return {}

    # As a source

    def cursor_type(self, stream: SlingStream) -> str | None:
        """sling's general type of a table's `update_key`, if it is known."""
        kinds = self.client.columns(self.name, stream.name, "General Type")
        return {name.lower(): kind for name, kind in kinds.items()}.get(cursor_of(stream).lower())

    def has_fixed_columns(self, stream: SlingStream) -> bool:
        """False where a record may simply leave a field out."""
        return True

    def matches_of(self, pattern: str) -> list[str] | None:
        """What a wildcard matches, as sling spells it. None unless that is beyond doubt."""
        return None

    def declared(self, streams: Sequence[SlingStream], *, is_whole: bool) -> list[Declared]:
        """Unless `is_whole`, the first rows will do."""
        return [Declared()] * len(streams)

    def stamp_of(self, stream: SlingStream) -> object:
        """What stays the same only while the stream's data does, if anything."""
        return None

    def without_rows(self, stream: SlingStream) -> SlingStream:
        """For a sample that costs no scan, where the columns do not depend on the rows."""
        if not (self.holds_tables and self.has_fixed_columns(stream)):
            return stream
        if not sql_of(stream):
            return with_settings(stream, where="1 = 0")
        return with_settings(stream, sql=rowless_sql(stream))

    def check_window(self, stream: SlingStream) -> None:
        """Refuse a stream that a range would load wrongly here."""

    def with_window(self, stream: SlingStream, window: Window, kind: str | None) -> SlingStream:
        """sling's ranges include their end. Many databases reject or cut a fraction of a second."""
        if kind == "date":
            return with_range(stream, window.start.date(), last_moment(window).date())
        return with_range(stream, window.start, window.end)

    def utc_variables(self, stream: SlingStream) -> dict[str, str]:
        """Variables that make sling's session read a time without a zone as UTC."""
        return {}

    def check_read(self, stream: SlingStream, load: Load) -> str | None:
        """Why a stream that sling calls loaded was not read."""
        return None

    # As a target

    def table_of(self, stream: SlingStream) -> Table:
        return Table.parse(object_of(stream), self.default_schema)

    @property
    def default_schema(self) -> str:
        return str(self.properties.get("schema") or "")

    def may_tie(self, tables: Collection[Table]) -> bool:
        """Whether foreign keys or triggers could make the order of these tables matter."""
        return self.holds_tables

    def check_target(self, stream: SlingStream, *, is_partial: bool) -> None:
        """Refuse a stream that would write wrongly here. A partial one loads one partition."""

    def create_schemas(self, streams: Sequence[SlingStream]) -> None:
        """Before batches run side by side. One that lost the race for a schema would run again."""

    def prepared(self, stream: SlingStream) -> SlingStream:
        """The stream with the settings that make its load safe here."""
        return stream

    def guard_variables(self, stream: SlingStream) -> dict[str, str]:
        """What sling's process needs for those settings."""
        return {}

    def watch(self, stream: SlingStream) -> Check:
        """Called under the lock, before the stream runs."""
        return lambda load: None

    def explain(self, cause: str) -> str:
        return cause

    def has_lost_race(self, cause: str) -> bool:
        """Whether the load rolled back because another changed the same thing."""
        return False

    def is_free_once_loaded(self, stream: SlingStream) -> bool:
        """Whether another load may begin while this one's sling is still exiting."""
        return self.holds_files

    def drop_temp_table(self, name: str) -> None:
        """Drop a table that sling has named in its log, if it is one of ours."""

    @property
    def identity(self) -> str:
        """The same under every name that a connection has."""
        place = [str(self.properties.get(key) or "") for key in _PLACE]
        return " ".join([self.properties["type"], *place]) if any(place) else self.name.upper()

    def lock_warning(self) -> str | None:
        """Why the locks do not reach other machines, where they otherwise would."""
        return None

    def try_lock(self, streams: Sequence[SlingStream], holder: ExitStack) -> Lock | None:
        """Lock the streams' targets until `holder` closes. None if one is taken."""
        descriptors = try_machine_lock(self.identity, self.lock_names(streams), holder)
        return None if descriptors is None else Lock(descriptors)

    def lock_names(self, streams: Sequence[SlingStream]) -> set[str]:
        own_temp_tables = (own_temp_table(stream) for stream in streams)
        return {str(self.table_of(stream)) for stream in streams} | {*filter(None, own_temp_tables)}

    # The catalog. Objects are named as sling's log quotes them.

    def query(self, sql: str) -> Sequence[Any]:
        return self.client.execute(self.name, sql)

    def execute_all(self, statements: Sequence[str]) -> None:
        for statement in statements:
            self.query(statement)

    def reading(self) -> AbstractContextManager[None]:
        """Wait until the database can be read."""
        return nullcontext()

    def columns(self, objects: Collection[str]) -> dict[str, dict[str, str]]:
        """The database's own type of each column."""
        return {name: self.client.columns(self.name, name) for name in objects}

    def count(self, objects: Collection[str]) -> int:
        # SQL Server wants a name for each column.
        return sum(int(self.query(f"select count(*) as n from {name}")[0][0]) for name in objects)

    def count_if_there(self, name: str) -> int:
        return self.count([name]) if self.columns([name])[name] else 0


def cursor_of(stream: SlingStream) -> str:
    return str(setting(stream, "update_key"))


def own_temp_table(stream: SlingStream) -> str:
    return str(option(stream, "target_options", "table_tmp") or "")


def last_moment(window: Window) -> datetime:
    return window.end - timedelta(microseconds=1)


def with_range(stream: SlingStream, first: object, last: object) -> SlingStream:
    ranged = with_settings(stream, mode="backfill")
    return with_options(ranged, "source_options", range=f"{first},{last}")
