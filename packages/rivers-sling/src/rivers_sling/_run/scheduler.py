"""Runs batches, some at a time, and reports each job as soon as its fate is known."""

import logging
import queue
import random
import time
from collections import Counter, deque
from collections.abc import Callable, Collection, Generator, Iterator, Sequence
from contextlib import ExitStack, contextmanager, suppress
from dataclasses import replace

from rivers_sling._plan.batches import Batching
from rivers_sling._plan.jobs import Job, Planner
from rivers_sling._run.batch import TICK_SECONDS, Batch, Lines
from rivers_sling._run.history import History
from rivers_sling._run.log import StepLog
from rivers_sling._run.tracking import Tracking
from rivers_sling._run.verdicts import judge
from rivers_sling._shared.cancel import Cancellation
from rivers_sling._sling.failures import final
from rivers_sling._sling.outcomes import Failure, Load
from rivers_sling._sling.shapes import Shape
from rivers_sling._sling.stream import has_side_effects
from rivers_sling.errors import SlingError

_MAX_RACES = 10
_MAX_CHUNKS = 64  # of the log that wait to be read; beyond that, sling waits

Ending = tuple[Job, Load | Failure]


class Scheduler:
    def __init__(
        self,
        planner: Planner,
        log: StepLog,
        cancellation: Cancellation,
        history: History,
        *,
        columns_of: Callable[[Job, Load], Shape] | None,
    ) -> None:
        self.late_errors: list[str] = []
        self._planner = planner
        self._log = log
        self._history = history
        self._columns_of = columns_of  # without it, nothing is tracked
        self._cancellation = cancellation
        self._batching = Batching(
            config=planner.config,
            source=planner.source,
            target=planner.target,
            migrates_schema=bool(planner.variable("SLING_SCHEMA_MIGRATION")),
        )
        self._waiting: deque[Sequence[Job]] = deque()
        self._running: list[Batch] = []
        self._lines: queue.Queue[Lines] = queue.Queue(_MAX_CHUNKS)
        self._unended: Counter[str] = Counter()  # jobs, by output
        self._failed: set[str] = set()  # outputs
        self._races: Counter[Job] = Counter()
        self._has_logged_wait = False
        self._started = 0

    def run(
        self, jobs: Sequence[Job], max_workers: int, failed: Collection[str]
    ) -> Generator[Ending, None, None]:
        """`failed` holds the outputs that have failed already."""
        workers = min(max_workers, max(len(jobs), 1))
        if workers > 1 and self._batching.is_serial(jobs):
            workers = 1
            self._log.write(logging.INFO, "Running one batch at a time, since order matters here.")
        if workers > 1:
            self._planner.target.create_schemas([job.stream for job in jobs])
        if jobs and (warning := self._planner.target.lock_warning()):
            self._log.write(logging.WARNING, warning)
        self._waiting.extend(self._batching.split(jobs, workers))
        self._unended.update(job.output for job in jobs)
        self._failed.update(failed)
        try:
            while self._waiting or self._running:
                if self._cancellation.is_requested(ask_now=not self._started):
                    yield from (ending for ending in self._stop() if isinstance(ending[1], Load))
                    raise final("The run was cancelled, so sling was stopped.")
                yield from self._start_due(workers)
                with suppress(queue.Empty):
                    timeout = TICK_SECONDS if self._waiting or self._running else 0
                    yield from self._read(self._lines.get(timeout=timeout))
                self._log.progress(lambda: self._progress(len(jobs)))
        finally:
            for _ in self._stop():
                pass

    def _start_due(self, workers: int) -> Iterator[Ending]:
        # Strictly in order, so that streams which share a target keep theirs.
        while self._waiting and len(self._running) < workers:
            jobs = self._waiting[0]
            upstream = {name for job in jobs for name in job.after} - {job.output for job in jobs}
            if any(self._unended[name] for name in upstream):
                return
            if doomed := [job for job in jobs if job.after & self._failed]:
                self._waiting[0] = [job for job in jobs if job not in doomed]
                yield from (self._ended(job, Failure("")) for job in doomed)
                continue
            try:
                ended = self._start(jobs, is_labelled=workers > 1) if jobs else {}
            except SlingError as error:  # the target is out of reach
                ended = dict.fromkeys(jobs, Failure(str(error)))
            if ended is None:
                return
            self._waiting.popleft()
            yield from (self._ended(job, result) for job, result in ended.items())

    def _start(self, jobs: Sequence[Job], *, is_labelled: bool) -> dict[Job, Load | Failure] | None:
        """The jobs that need not run after all, or None if a lock is taken."""
        planner, target = self._planner, self._planner.target
        with ExitStack() as cleanup:
            lock = target.try_lock([job.stream for job in jobs], cleanup)
            if lock is None:
                if not self._running and not self._has_logged_wait:
                    self._has_logged_wait = True
                    self._log.write(logging.INFO, "Waiting for another run that writes the target.")
                return None
            ended = self._history.begin(jobs)
            if not (jobs := [job for job in jobs if job not in ended]):
                return ended
            checks = [target.watch(job.stream) for job in jobs]
            streams = {job.name: target.prepared(job.stream).config for job in jobs}
            variables = {
                name: value
                for name, value in self._batching.variables(jobs).items()
                if not (name in ("SLING_ALLOW_EMPTY", "PGTZ") and planner.variable(name))
            }
            config = planner.config | {"streams": streams}
            tracking = self._track(jobs)
            debug = target.holds_tables  # that log has each stream's columns
            process = planner.client.start(config, lock.descriptors, variables, debug=debug)
            cleanup.enter_context(process)
            self._has_logged_wait = False
            self._started += 1
            batch = Batch(
                jobs=jobs,
                checks=checks,
                process=process,
                lock=lock,
                tracking=tracking,
                cleanup=cleanup.pop_all(),
                label=f"[batch {self._started}] " if is_labelled else "",
                is_done_once_loaded=self._batching.is_done_once_loaded(jobs),
            )
            self._running.append(batch)
            batch.read_into(self._lines)
        return ended

    def _track(self, jobs: Sequence[Job]) -> Tracking | None:
        if self._columns_of:
            with self._bookkeeping():
                tracking = Tracking(self._planner, jobs)
                tracking.begin()
                return tracking
        return None

    @contextmanager
    def _bookkeeping(self) -> Iterator[None]:
        """Its trouble must not fail a load that sling alone would make."""
        try:
            yield
        except Exception as error:
            self._log.write(logging.WARNING, f"Could not track versions and drift: {error}")

    def _read(self, lines: Lines) -> Iterator[Ending]:
        batch = lines.batch
        results: list[tuple[int, Load | Failure]] = []
        for line, loaded in lines.read:
            if line.level != logging.DEBUG or self._planner.variable("DEBUG"):
                self._log.forward(line, batch.label)
            results += [loaded] if loaded else []
        with ExitStack() as cleanup:
            if lines.are_last:
                self._running.remove(batch)
                cleanup.push(batch.cleanup)
                results += self._finish(batch)
            endings = [(batch.jobs[n], self._verdict(batch, n, result)) for n, result in results]
            if lines.are_last and batch.tracking and not batch.has_lost_lock:
                with self._bookkeeping():
                    batch.tracking.end()
        if again := [job for job, result in endings if self._has_lost_race(job, result)]:
            self._races.update(again)
            self._log.write(
                logging.INFO, "Another load got in the way; repeating what rolled back."
            )
            time.sleep(random.uniform(0, 0.1 * self._races[again[0]]))
            self._waiting.appendleft(again)
        return iter([self._ended(job, result) for job, result in endings if job not in again])

    def _verdict(self, batch: Batch, position: int, result: Load | Failure) -> Load | Failure:
        job = batch.jobs[position]
        result = judge(self._planner, job, result, batch.checks[position])
        if not (batch.tracking and self._columns_of and isinstance(result, Load)):
            return result
        return batch.tracking.note(job, replace(result, columns=self._columns_of(job, result)))

    def _finish(self, batch: Batch) -> list[tuple[int, Load | Failure]]:
        exit_code = batch.exit_code()
        results = list(batch.outcomes.finish(exit_code))
        # sling leaves its temp table when it is killed, or stopped while it waits on a lock.
        for table in batch.outcomes.unfinished_tables:
            with suppress(Exception):
                self._planner.target.drop_temp_table(table)
        if batch.has_lost_lock:
            lost = "the connection that held its lock was lost, so sling was stopped"
            return [
                (n, replace(r, cause=lost) if isinstance(r, Failure) else r) for n, r in results
            ]
        self.late_errors += filter(None, [batch.outcomes.late_error(exit_code)])
        return results

    def _ended(self, job: Job, result: Load | Failure) -> Ending:
        # Streams that must share one process run in any case.
        if failed := sorted(job.after & self._failed):
            cause = f"it depends on {', '.join(failed)}, which failed"
            result = Failure(cause, is_certain=isinstance(result, Failure) and result.is_certain)
        self._unended[job.output] -= 1
        if isinstance(result, Failure):
            self._failed.add(job.output)
        return job, result

    def _has_lost_race(self, job: Job, result: Load | Failure) -> bool:
        return (
            isinstance(result, Failure)
            and result.is_certain
            and self._planner.target.has_lost_race(result.cause)
            and self._races[job] < _MAX_RACES
            and not (has_side_effects(job.stream) or self._planner.config.get("hooks"))
        )

    def _stop(self) -> Iterator[Ending]:
        for batch in self._running:
            batch.process.stop()
        while self._running:
            yield from self._read(self._lines.get())

    def _progress(self, total: int) -> str:
        names = [batch.jobs[n].name for batch in self._running for n in batch.outcomes.running]
        done = total - self._unended.total()
        return f"{done} of {total} streams done, loading {', '.join(names) or 'none'}"
