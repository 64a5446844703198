"""Learns a stream's columns apart from its load, by loading a sample aside.

`on_drift="fail"` needs them before any row is written, and a load into files never shows them.
"""

import copy
import hashlib
import logging
import re
import secrets
import tempfile
from collections.abc import Callable, Mapping, Sequence
from concurrent.futures import ThreadPoolExecutor
from contextlib import ExitStack, closing, suppress
from dataclasses import replace

from rivers_sling._databases import Database, database_of
from rivers_sling._databases.tested import TEMP_PREFIX
from rivers_sling._plan.jobs import Job, Plan, Planner
from rivers_sling._run.history import History
from rivers_sling._run.log import StepLog
from rivers_sling._run.scheduler import Scheduler
from rivers_sling._run.tracking import Tracking
from rivers_sling._shared.cancel import Cancellation
from rivers_sling._shared.pod import Notes
from rivers_sling._sling.guesses import as_in_sqlite
from rivers_sling._sling.objects import object_of, parts_of
from rivers_sling._sling.outcomes import Failure, Load
from rivers_sling._sling.shapes import Shape
from rivers_sling._sling.stream import SlingStream, with_options, with_settings
from rivers_sling.errors import RefusedError

_SAMPLE_ROWS = 1000  # sling guesses types from the first 900
_READS_OTHER_ROWS = ("SAMPLE_SIZE", "SLING_SAMPLE_SIZE", "SLING_WORK_PATH")
_NOWHERE = logging.Logger("samples", logging.CRITICAL)

Samples = Mapping[tuple[str, str], Load | Failure]  # by output and stream


class Probe:
    def __init__(
        self,
        planner: Planner,
        log: StepLog,
        cancellation: Cancellation,
        notes: Notes,
        max_workers: int,
    ) -> None:
        self._planner = planner
        self._log = log
        self._cancellation = cancellation
        self._notes = notes.within("probe")
        self._max_workers = max_workers
        self._background = ThreadPoolExecutor(1)
        self._samples: Callable[[], Samples] = dict  # waits for them

    def close(self) -> None:
        self._background.shutdown()

    def without_drift(self, plan: Plan) -> Plan:
        """The outputs that have drifted become failures."""
        planner = self._planner
        if not plan.jobs:
            return plan
        if not planner.source.can_be_sampled:
            raise RefusedError('on_drift="fail" would have to call the API twice. Use "warn".')
        with planner.target.reading():
            tracking = Tracking(planner, plan.jobs)
        jobs = _with_origins(planner, plan.jobs, tracking.stored_origin)
        samples = self._take(jobs, tracking, self._log, self._max_workers)
        self._samples = lambda: samples
        failures = plan.failures | _refusals(jobs, tracking, samples)
        return Plan([job for job in jobs if job.output not in failures], failures)

    def beside(self, plan: Plan) -> Plan:
        """Begin the samples that a load into files needs."""
        planner = self._planner
        if not (plan.jobs and planner.target.holds_files and planner.source.can_be_sampled):
            return plan
        jobs = _with_origins(planner, plan.jobs, lambda job: "")  # it reads few rows
        self._samples = self._background.submit(self._take_quietly, jobs).result
        if planner.source.takes_one_process:
            self._samples()
        return replace(plan, jobs=jobs)

    def columns_of(self, job: Job, load: Load) -> Shape:
        if not self._planner.target.holds_files:
            return load.columns
        sample = self._samples().get((job.output, job.name))
        if isinstance(sample, Failure):
            self._log.write(
                logging.WARNING, f"Could not check {job.name} for drift: {sample.cause}"
            )
        return sample.columns if isinstance(sample, Load) else {}

    def _take_quietly(self, jobs: Sequence[Job]) -> Samples:
        """Its trouble must not fail the load."""
        try:
            return self._take(jobs, Tracking(self._planner, jobs), StepLog(_NOWHERE, str), 1)
        except Exception as error:
            return dict.fromkeys(_one_each(jobs), Failure(str(error)))

    def _take(self, jobs: Sequence[Job], tracking: Tracking, log: StepLog, workers: int) -> Samples:
        """Of those streams that may have changed."""
        planner, into_files = self._planner, self._planner.target.holds_files
        known: dict[tuple[str, str], Load | Failure] = {}
        due = []
        for key, job in _one_each(jobs).items():
            if tracking.has_same_origin(job):
                continue
            if into_files and job.columns:
                known[key] = Load(1, None, 0, columns=as_in_sqlite(job.columns))
            elif into_files or tracking.has_table(job):
                due.append(replace(job, stream=_aside(job.stream, planner), after=frozenset()))
        if not due:
            return known
        aside = copy.copy(planner)
        aside.config = {key: value for key, value in planner.config.items() if key != "hooks"}
        with ExitStack() as cleanup:
            if into_files:
                url = f"sqlite://{cleanup.enter_context(tempfile.TemporaryDirectory())}/sample.db"
                aside.config["target"], aside.target = url, database_of(planner.client, url)
            else:
                cleanup.callback(_drop, planner.target, due)
            history = History(self._notes, aside.target)
            scheduler = Scheduler(aside, log, self._cancellation, history, columns_of=None)
            endings = scheduler.run(due, workers, ())
            return known | {(job.output, job.name): end for job, end in endings}


def _one_each(jobs: Sequence[Job]) -> dict[tuple[str, str], Job]:
    """The partitions of a stream have the same columns."""
    return {(job.output, job.name): job for job in jobs}


def _with_origins(planner: Planner, jobs: Sequence[Job], stored: Callable[[Job], str]) -> list[Job]:
    """A stream needs no sample while its source's columns and its settings stay the same."""
    source = planner.source
    if source.holds_files and any(map(planner.variable, _READS_OTHER_ROWS)):
        return list(jobs)

    def digest(job: Job, facts: object) -> str:
        stream = planner.stream_of(job.output)
        text = repr([facts, stream.config, stream.defaults])
        return hashlib.sha256(text.encode()).hexdigest()[:16] if facts else ""

    each = _one_each(jobs)
    origins, columns = {}, {}
    with closing(source), suppress(Exception):  # the sample will have sling's own error
        stamps = {key: digest(job, source.stamp_of(job.stream)) for key, job in each.items()}
        origins = {k: stored(job) for k, job in each.items() if stamps[k] in stored(job).split()}
        due = [key for key in each if key not in origins]  # untouched files are not read
        is_whole = not planner.target.holds_files  # as for a sample
        told = source.declared([each[key].stream for key in due], is_whole=is_whole)
        for key, declared in zip(due, told, strict=True):
            origins[key] = f"{digest(each[key], declared.facts)} {stamps[key]}".strip()
            columns[key] = declared.columns
    keys = ((job.output, job.name) for job in jobs)
    return [
        replace(job, origin=origins.get(key, ""), columns=columns.get(key))
        for job, key in zip(jobs, keys, strict=True)
    ]


def _refusals(jobs: Sequence[Job], tracking: Tracking, samples: Samples) -> dict[str, str]:
    """Why each output must not load."""
    drift: dict[str, list[str]] = {job.output: tracking.left(job) for job in jobs}
    failures = {}
    for key, job in _one_each(jobs).items():
        sample = samples.get(key) if tracking.has_table(job) else None  # a first load is no drift
        if isinstance(sample, Failure):
            failures[job.output] = sample.cause
        elif sample and sample.rows and not sample.columns:
            failures[job.output] = 'sling\'s log does not show its columns. Use on_drift="warn"'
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
