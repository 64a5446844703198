"""Turns the selected outputs into jobs: one for each table and partition window."""

from collections.abc import Iterator, Mapping, Sequence
from dataclasses import dataclass, field
from functools import cached_property

from rivers_sling._databases import Database, database_of
from rivers_sling._plan.checks import check_collisions, check_variables
from rivers_sling._plan.definition import Definition
from rivers_sling._plan.wildcards import find_matches, is_shadowed
from rivers_sling._plan.windows import (
    check_target,
    fill_in,
    has_bounds_in_sql,
    takes_window,
    with_windows,
)
from rivers_sling._shared.partitions import Partition, Window
from rivers_sling._sling.client import Client
from rivers_sling._sling.document import Config, expand_variables
from rivers_sling._sling.shapes import Shape
from rivers_sling._sling.stream import (
    REPLACING_MODES,
    SlingStream,
    fails_when_empty,
    is_enabled,
    is_wildcard,
    match_of,
    sql_file,
    sql_of,
    streams_of,
    with_options,
    with_settings,
)
from rivers_sling.errors import RefusedError

MODES = ("full-refresh", "truncate", "incremental", "snapshot", "backfill")


@dataclass(frozen=True, kw_only=True)
class Job:
    """One stream of one sling process. Equal across the attempts of a step."""

    output: str
    name: str
    turn: int = 0  # which of the output's partitions, where it runs for each
    window: Window | None = None
    stream: SlingStream = field(compare=False)
    after: frozenset[str] = field(default=frozenset(), compare=False)  # outputs of this run
    variables: Mapping[str, str] = field(default_factory=dict, compare=False, repr=False)
    # All tables that its wildcard matches, itself too.
    matches: frozenset[str] = field(default=frozenset(), compare=False, repr=False)
    # A digest of what decides its columns, and then one of its files' stamp.
    origin: str = field(default="", compare=False)
    columns: Shape | None = field(default=None, compare=False, repr=False)  # if the source tells


@dataclass(frozen=True, kw_only=True)
class Request:
    outputs: Sequence[str]
    partitions: Sequence[Partition] = ()
    mode: str | None = None  # in place of each stream's own
    has_partitions: bool = False  # in other runs, whose windows are in UTC
    is_refresh: bool = False  # which accepts the source as it is
    fails_on_drift: bool = False


@dataclass(frozen=True)
class Plan:
    jobs: list[Job]  # in the order in which they may run
    failures: dict[str, str]  # why an output has none


class NothingToLoadError(Exception):
    pass


class Planner:
    """A replication as it reads in this run."""

    def __init__(self, client: Client, definition: Definition) -> None:
        self.client = client
        self.definition = definition
        self.config: Config = definition.document.read(client.variables)
        self.streams = streams_of(self.config)
        own = self.config.get("env") or {}
        self.env = {key: expand_variables(value, client.variables) for key, value in own.items()}
        connections = [str(self.config["source"]), str(self.config["target"])]
        client.hide([self.env, connections, list(self.config["streams"])])
        if len(self.streams) != len(definition.config["streams"]):
            raise RefusedError(
                "With this run's environment, two streams have the same key. Set the variables "
                "that the replication's `env` refers to."
            )

    @cached_property
    def source(self) -> Database:
        return database_of(self.client, str(self.config["source"]))

    @cached_property
    def target(self) -> Database:
        return database_of(self.client, str(self.config["target"]))

    def variable(self, name: str) -> str:
        """One of sling's settings, from `env` or the environment."""
        return self.env.get(name, self.client.variables.get(name, ""))

    def stream_of(self, name: str) -> SlingStream:
        output = self.definition.outputs[name]
        entry = self.streams[output.position]
        return entry if output.match is None else match_of(entry, output.match)

    def plan(self, request: Request) -> Plan:
        if request.mode not in (None, *MODES):
            raise RefusedError(f"mode is {request.mode!r}. Use one of {', '.join(MODES)}.")
        if self.variable("SLING_DRY_RUN").lower() in ("1", "t", "true"):
            raise RefusedError("SLING_DRY_RUN is set, and a dry run loads nothing. Unset it.")
        check_variables(self.definition, request.outputs, self.client.variables)
        selected = set(request.outputs)
        plan = Plan([], {})
        for output in filter(selected.__contains__, self.definition.in_order()):
            try:
                plan.jobs.extend(list(self._jobs(output, request)))
            except NothingToLoadError as error:
                plan.failures[output] = str(error)
        others = (self.stream_of(name) for name in self.definition.outputs if name not in selected)
        streams = [(job.output, job.stream) for job in plan.jobs]
        check_collisions(self.target, streams, [s for s in others if not is_wildcard(s)])
        return plan

    def matches(self, position: int, stream: SlingStream) -> list[str]:
        """Raises `NothingToLoadError`, except for a file pattern that matches no file."""
        if names := find_matches(self.source, self.config, position, stream):
            return names
        if is_shadowed(self.client, self.config, stream):
            raise NothingToLoadError(
                "it is shadowed: all that it matches belongs to an earlier wildcard or an explicit "
                "stream. Move it up, or remove it"
            )
        if not self.source.holds_files:
            raise NothingToLoadError("it matches no table. Check the pattern and the permissions")
        return []

    def _jobs(self, output: str, request: Request) -> Iterator[Job]:
        entry = self._entry(output, request.mode)
        after = frozenset(self.definition.upstream(output).intersection(request.outputs))
        has_windows = request.has_partitions and takes_window(self.stream_of(output))
        check_target(entry, request.partitions, self.source, self.target)
        for turn, (filled, windows) in enumerate(fill_in(entry, request.partitions, self.env)):
            streams = self._expand(self.definition.outputs[output].position, filled)
            if not streams and fails_when_empty(filled):
                raise NothingToLoadError("it matches no file, and has `on_empty: fail`")
            # Files come and go, and so do the tables of a pattern with a partition in it.
            is_listing = (
                is_wildcard(entry) and self.source.holds_tables and filled.name == entry.name
            )
            matches = frozenset(stream.name for stream in streams if is_listing)
            for stream in streams:
                if request.mode in REPLACING_MODES:  # from 1.4.14 on, a range would leave a slice
                    stream = with_options(stream, "source_options", range="")
                is_windowed = bool(windows) and takes_window(stream)
                needs_utc = has_bounds_in_sql(entry) or (
                    (is_windowed or has_windows)
                    and (self.target.keeps_times_as_text or not self.source.has_zoned_windows)
                )
                variables = self.target.guard_variables(stream)
                for database in (self.source, self.target):
                    variables |= database.process_variables(stream)
                variables |= self.source.utc_variables(stream) if needs_utc else {}
                narrowed = (
                    with_windows(stream, windows, self.source) if is_windowed else {None: stream}
                )
                for window, ranged in narrowed.items():
                    yield Job(
                        output=output,
                        name=stream.name,
                        turn=turn,
                        window=window,
                        stream=ranged,
                        after=after,
                        variables=variables,
                        matches=matches,
                    )

    def _entry(self, output: str, mode: str | None) -> SlingStream:
        entry = self.stream_of(output)
        if not is_enabled(entry):
            raise NothingToLoadError("it is disabled in this run's environment")
        path = sql_file(sql_of(entry))
        if path and not (self.variable("SLING_WORK_PATH") / path).is_file():
            raise NothingToLoadError(
                f"its SQL file {path.absolute()} does not exist. A relative path starts at the "
                "working directory, not at the replication"
            )
        return with_settings(entry, mode=mode) if mode else entry

    def _expand(self, position: int, stream: SlingStream) -> list[SlingStream]:
        if not is_wildcard(stream):
            return [stream]
        names = self.matches(position, stream)
        # sling keeps a pattern whole when its `object` has no stream variable.
        return [stream] if names == [stream.name] else [match_of(stream, name) for name in names]
