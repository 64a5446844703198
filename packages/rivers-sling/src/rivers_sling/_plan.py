"""Turns the selected outputs into jobs: one for each table and partition window."""

from collections.abc import Iterator, Sequence
from dataclasses import dataclass, field
from functools import cached_property

from rivers_sling._cli import Cli
from rivers_sling._document import Config, expand_variables
from rivers_sling._errors import RefusedError
from rivers_sling._replication import SlingReplication, is_enabled, streams_of
from rivers_sling._shared.partitions import Partition, Window
from rivers_sling._stream import SlingStream, is_wildcard, match_of, with_options, with_settings
from rivers_sling._wildcards import find_matches, is_shadowed
from rivers_sling._windows import (
    REPLACING_MODES,
    check_window,
    fill_in,
    has_bounds_in_sql,
    takes_window,
    with_window,
)

MODES = ("full-refresh", "truncate", "incremental", "snapshot", "backfill")


@dataclass(frozen=True)
class Job:
    """One stream of one sling process. Equal across the attempts of a step."""

    output: str
    name: str
    turn: int  # which of the output's partitions, where it runs for each
    window: Window | None
    stream: SlingStream = field(compare=False)
    needs_utc: bool  # Postgres reads the zoneless bounds in its SQL in the session's zone


class Planner:
    """A replication as it reads in this run."""

    def __init__(self, cli: Cli, replication: SlingReplication) -> None:
        self.cli = cli
        self._origins = replication._origins
        self.config: Config = replication._document.read(cli.variables)
        self.streams = streams_of(self.config)
        own = self.config.get("env") or {}
        self.env = {key: expand_variables(value, cli.variables) for key, value in own.items()}
        self.source, self.target = str(self.config["source"]), str(self.config["target"])
        cli.hide([self.env, self.source, self.target, list(self.config["streams"])])
        if len(self.streams) != len(replication.config["streams"]):
            raise RefusedError(
                "With this run's environment, two streams have the same key. Set the variables "
                "that the replication's `env` refers to."
            )

    @cached_property
    def source_kind(self) -> str:
        return self.cli.kind(self.source)

    @cached_property
    def target_kind(self) -> str:
        return self.cli.kind(self.target)

    def variable(self, name: str) -> str:
        """One of sling's settings, from `env` or the environment."""
        return self.env.get(name, self.cli.variables.get(name, ""))

    def stream_of(self, output: str) -> SlingStream:
        position, match = self._origins[output]
        return self.streams[position] if match is None else match_of(self.streams[position], match)

    def plan(
        self, outputs: Sequence[str], partitions: Sequence[Partition], mode: str | None
    ) -> tuple[list[Job], dict[str, str]]:
        """The jobs in file order, and why an output has none if that is a failure."""
        if mode not in (None, *MODES):
            raise RefusedError(f"mode is {mode!r}. Use one of {', '.join(MODES)}.")
        if self.variable("SLING_DRY_RUN").lower() in ("1", "t", "true"):
            raise RefusedError("SLING_DRY_RUN is set, and a dry run loads nothing. Unset it.")
        jobs: list[Job] = []
        failures: dict[str, str] = {}
        for output in outputs:
            try:
                jobs += list(self._jobs(output, partitions, mode))
            except NothingToLoadError as error:
                failures[output] = str(error)
        return jobs, failures

    def matches(self, position: int, stream: SlingStream) -> list[str]:
        """Raises `NothingToLoadError`, except for a file pattern that matches no file."""
        if names := find_matches(self.cli, self.config, position, stream):
            return names
        if is_shadowed(self.cli, self.config, stream):
            raise NothingToLoadError(
                "it is shadowed: all that it matches belongs to an earlier wildcard or an explicit "
                "stream. Move it up, or remove it"
            )
        if self.source_kind != "file":
            raise NothingToLoadError("it matches no table. Check the pattern and the permissions")
        return []

    def _jobs(
        self, output: str, partitions: Sequence[Partition], mode: str | None
    ) -> Iterator[Job]:
        entry = self.stream_of(output)
        if not is_enabled(entry):
            raise NothingToLoadError("it is disabled in this run's environment")
        if mode:
            entry = with_settings(entry, mode=mode)
        needs_utc = self.source_kind == "postgres" and has_bounds_in_sql(entry)
        for turn, (filled, windows) in enumerate(fill_in(entry, partitions, self.env)):
            for stream in self._expand(self._origins[output][0], filled):
                if mode in REPLACING_MODES:  # from 1.4.14 on, a range would leave only a slice
                    stream = with_options(stream, "source_options", range="")
                if not (windows and takes_window(stream)):
                    yield Job(output, stream.name, turn, None, stream, needs_utc)
                    continue
                check_window(stream, self.source_kind, lambda s=stream: self._columns(s))  # type: ignore[misc]
                for window in windows:
                    ranged = with_window(stream, window, self.source_kind)
                    yield Job(output, stream.name, turn, window, ranged, needs_utc)

    def _expand(self, position: int, stream: SlingStream) -> list[SlingStream]:
        if not is_wildcard(stream):
            return [stream]
        names = self.matches(position, stream)
        # sling keeps a pattern whole when its `object` has no stream variable.
        return [stream] if names == [stream.name] else [match_of(stream, name) for name in names]

    def _columns(self, stream: SlingStream) -> dict[str, str]:
        return self.cli.columns(self.source, stream.name, "General Type")


class NothingToLoadError(Exception):
    pass
