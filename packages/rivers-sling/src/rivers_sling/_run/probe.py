"""Learns a stream's columns apart from its load, by loading a sample aside.

`on_drift="fail"` needs them before any row is written, and a load into files never shows them.
"""

import copy
import hashlib
import re
import secrets
import tempfile
from collections.abc import Callable, Iterator, Mapping, Sequence
from contextlib import ExitStack, closing, suppress
from dataclasses import replace

from rivers_sling._databases import Database, database_of
from rivers_sling._databases.tested import TEMP_PREFIX
from rivers_sling._plan.jobs import Job, Planner
from rivers_sling._run.scheduler import Ending
from rivers_sling._run.tracking import Tracking
from rivers_sling._sling.objects import object_of, parts_of
from rivers_sling._sling.outcomes import Failure, Load
from rivers_sling._sling.stream import SlingStream, with_options, with_settings

_SAMPLE_ROWS = 1000  # sling guesses types from the first 900

Run = Callable[[Planner, Sequence[Job]], Iterator[Ending]]
Samples = Mapping[tuple[str, str], Load | Failure]  # by output and stream


def with_origins(planner: Planner, jobs: Sequence[Job]) -> list[Job]:
    """A stream needs no sample while its source's columns and its settings stay the same."""
    streams = {(job.output, job.name): job.stream for job in jobs}
    columns = {}
    with closing(planner.source), suppress(Exception):  # the sample will have sling's own error
        columns = dict(zip(streams, planner.source.declared(list(streams.values())), strict=True))

    def origin_of(job: Job) -> str:
        if not (declared := columns.get((job.output, job.name))):
            return ""
        stream = planner.stream_of(job.output)
        facts = repr([declared, stream.config, stream.defaults])
        return hashlib.sha256(facts.encode()).hexdigest()[:16]

    return [replace(job, origin=origin_of(job)) for job in jobs]


def take_samples(planner: Planner, jobs: Sequence[Job], tracking: Tracking, run: Run) -> Samples:
    """Of those streams that may have changed."""
    into_files = planner.target.holds_files
    due = {
        (job.output, job.name): job
        for job in jobs
        if (into_files or tracking.has_table(job)) and not tracking.has_same_origin(job)
    }
    if not due:
        return {}
    aside = copy.copy(planner)
    aside.config = {key: value for key, value in planner.config.items() if key != "hooks"}
    probes = [
        replace(job, stream=_aside(job.stream, planner), after=frozenset()) for job in due.values()
    ]
    with ExitStack() as cleanup:
        if into_files:
            url = f"sqlite://{cleanup.enter_context(tempfile.TemporaryDirectory())}/sample.db"
            aside.config["target"], aside.target = url, database_of(planner.client, url)
        else:
            cleanup.callback(_drop, planner.target, probes)
        return {(job.output, job.name): result for job, result in run(aside, probes)}


def refusals(jobs: Sequence[Job], tracking: Tracking, samples: Samples) -> dict[str, str]:
    """Why each output must not load."""
    drift: dict[str, list[str]] = {job.output: tracking.left(job) for job in jobs}
    failures = {}
    for job in {(job.output, job.name): job for job in jobs}.values():
        sample = samples.get((job.output, job.name))
        if isinstance(sample, Failure):
            failures[job.output] = sample.cause
        elif sample:
            drift[job.output] += tracking.drift(job, sample)
    return failures | {
        output: f"its source has changed shape, so no row was loaded: {'; '.join(lines)}. "
        'To accept that, run once with on_drift="warn", or run the action full_refresh'
        for output, lines in drift.items()
        if lines
    }


def _aside(stream: SlingStream, planner: Planner) -> SlingStream:
    source, into_files = planner.source, planner.target.holds_files
    schema = ["main"] if into_files else parts_of(object_of(stream))[:-1]
    name = ".".join([*schema, f"{TEMP_PREFIX}{secrets.token_hex(8)}"])
    defaults = {
        key: value for key, value in stream.defaults.items() if key not in ("hooks", "meta")
    }
    stream = replace(stream, defaults=defaults)
    stream = with_settings(stream, object=name, mode="full-refresh", hooks={}, meta={})
    stream = with_options(
        stream, "target_options", pre_sql="", post_sql="", table_tmp="", table_ddl=""
    )
    # Later files and records may have other columns, but a load into files must stay quick.
    is_uniform = source.holds_tables or _is_one_file(stream)
    limit = {"limit": _SAMPLE_ROWS} if is_uniform or into_files else {}
    stream = with_options(stream, "source_options", range="", **limit)
    if into_files:  # SQLite's bulk load needs a program that sling would download
        return with_options(source.without_rows(stream), "target_options", use_bulk=False)
    return stream


def _is_one_file(stream: SlingStream) -> bool:
    return re.fullmatch(r"[^*?]*\.(csv|tsv|parquet|xlsx)(\.\w+)?", stream.name, re.I) is not None


def _drop(target: Database, probes: Sequence[Job]) -> None:
    with suppress(Exception), target.reading():
        target.execute_all([f"drop table if exists {object_of(job.stream)}" for job in probes])
