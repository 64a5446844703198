"""For `on_drift="fail"`: finds drift before any row is written, by loading a sample aside."""

import copy
import hashlib
import secrets
from collections.abc import Callable, Iterator, Sequence
from contextlib import ExitStack, closing, suppress
from dataclasses import replace

from rivers_sling._databases.tested import TEMP_PREFIX, TestedDatabase
from rivers_sling._plan.jobs import Job, Planner
from rivers_sling._run.scheduler import Ending
from rivers_sling._run.tracking import Tracking
from rivers_sling._sling.objects import Table, object_of, parts_of
from rivers_sling._sling.outcomes import Failure
from rivers_sling._sling.stream import SlingStream, sql_of, with_options, with_settings
from rivers_sling.errors import RefusedError

_SAMPLE_ROWS = 1000  # sling guesses types from the first 900

Run = Callable[[Planner, Sequence[Job]], Iterator[Ending]]


def with_origins(planner: Planner, jobs: Sequence[Job]) -> list[Job]:
    """A table needs no sample while its columns and its stream's settings stay the same."""
    source = planner.source
    tables = {
        job: Table.parse(job.name, source.default_schema) for job in jobs if not sql_of(job.stream)
    }
    columns = {}
    if isinstance(source, TestedDatabase):
        with closing(source), suppress(Exception):  # the sample will have sling's own error
            columns = source.catalog(set(tables.values()))

    def origin_of(job: Job) -> str:
        if job not in tables or tables[job] not in columns:
            return ""
        stream = planner.stream_of(job.output)
        facts = repr([columns[tables[job]], stream.config, stream.defaults])
        return hashlib.sha256(facts.encode()).hexdigest()[:16]

    return [replace(job, origin=origin_of(job)) for job in jobs]


def drifted_outputs(planner: Planner, jobs: Sequence[Job], run: Run) -> dict[str, str]:
    """Why each must not load."""
    target = planner.target
    if not isinstance(target, TestedDatabase) or planner.source.reads_in_one_process:
        raise RefusedError(
            'on_drift="fail" needs a Postgres, MySQL, SQLite or DuckDB target, and a source that '
            'is no API. Use "warn".'
        )
    with target.reading():
        tracking = Tracking(planner, target, jobs)
    drift = {job.output: tracking.left(job) for job in jobs}
    due = {
        (job.output, job.name): job
        for job in jobs
        if tracking.has_table(job) and not tracking.has_same_origin(job)
    }
    probes = {
        replace(job, stream=_aside(job.stream, planner), after=frozenset()): job
        for job in due.values()
    }
    without_hooks = copy.copy(planner)
    without_hooks.config = {key: value for key, value in planner.config.items() if key != "hooks"}
    failures = {}
    with ExitStack() as cleanup:
        cleanup.callback(_drop, target, list(probes))
        for probe, result in run(without_hooks, list(probes)):
            if isinstance(result, Failure):
                failures[probe.output] = result.cause
            else:
                drift[probe.output] += tracking.drift(probes[probe], result)
    return failures | {
        output: f"its source has changed shape, so no row was loaded: {'; '.join(lines)}. "
        'To accept that, run once with on_drift="warn", or run the action full_refresh'
        for output, lines in drift.items()
        if lines
    }


def _aside(stream: SlingStream, planner: Planner) -> SlingStream:
    name = ".".join([*parts_of(object_of(stream))[:-1], f"{TEMP_PREFIX}{secrets.token_hex(8)}"])
    stream = with_settings(stream, object=name, mode="full-refresh", hooks={})
    stream = with_options(
        stream, "target_options", pre_sql="", post_sql="", table_tmp="", table_ddl=""
    )
    # A later file may have other columns.
    limit = {"limit": _SAMPLE_ROWS} if planner.source.holds_tables else {}
    stream = with_options(stream, "source_options", range="", **limit)
    return replace(stream, defaults={k: v for k, v in stream.defaults.items() if k != "hooks"})


def _drop(target: TestedDatabase, probes: Sequence[Job]) -> None:
    with suppress(Exception), target.reading():
        target.execute_all([f"drop table if exists {object_of(job.stream)}" for job in probes])
