"""Runs batches, some at a time, and reports each job as soon as its fate is known."""

import logging
import random
import re
import secrets
import selectors
import time
from collections import Counter, deque
from collections.abc import Generator, Iterator, Sequence
from contextlib import ExitStack, suppress
from dataclasses import dataclass, field

from rivers_sling._batches import Batching, has_side_effects
from rivers_sling._cancel import Cancellation
from rivers_sling._errors import SlingError, final
from rivers_sling._locks import try_lock
from rivers_sling._plan import Job, Planner
from rivers_sling._process import Process
from rivers_sling._steplog import StepLog
from rivers_sling._stream import option, with_options
from rivers_sling._tally import Failure, Load, Tally

# Postgres rolled the load back because another one created or changed the same thing.
_LOST_RACE = re.compile(
    r"could not serialize access|deadlock detected|pg_(namespace|type|class)_\w+_index"
    r'|pq: (schema|relation|type|column) ".*" already exists'
    r"|could not get column list.*\s+did not find any columns"  # created after our snapshot
)
_MAX_RACES = 10
_TICK_SECONDS = 0.2  # between looks at locks and cancellation; output wakes us at once


@dataclass(eq=False)
class _Batch:
    jobs: Sequence[Job]
    process: Process
    tally: Tally
    temp_tables: dict[Job, str]
    cleanup: ExitStack
    label: str


@dataclass
class Runner:
    planner: Planner
    batching: Batching
    log: StepLog
    cancellation: Cancellation
    max_workers: int
    late_errors: list[str] = field(default_factory=list)

    def run(self, jobs: Sequence[Job]) -> Generator[tuple[Job, Load | Failure], None, None]:
        workers = 1 if self.max_workers == 1 or self.batching.is_serial(jobs) else self.max_workers
        if workers < self.max_workers:
            self.log.write(logging.INFO, "Running one batch at a time, since order matters here.")
        self._queue = deque(self.batching.split(jobs, workers))
        self._running: list[_Batch] = []
        self._races: Counter[Job] = Counter()
        self._is_waiting = False
        self._started = 0
        done = 0
        try:
            while self._queue or self._running:
                # Strictly in order, so that streams which share a target keep theirs.
                while self._queue and len(self._running) < workers and self._start(workers > 1):
                    self._queue.popleft()
                for batch in self._ready():
                    for result in self._read(batch):
                        done += 1
                        yield result
                if self.cancellation.is_requested():
                    yield from self._cancel()
                self.log.progress(lambda n=done: self._progress(n, len(jobs)))  # type: ignore[misc]
        finally:
            for batch in self._running:
                batch.process.stop()
            with ExitStack() as stack:
                for batch in self._running:
                    stack.callback(self._drop_temp_tables, batch)
                    stack.callback(self._drain, batch)

    def _start(self, is_labelled: bool) -> bool:
        jobs = self._queue[0]
        with ExitStack() as cleanup:
            tables = self.batching.tables_to_lock(jobs)
            locks = try_lock(self.planner.target.upper(), tables, cleanup)
            if locks is None:
                if not self._running and not self._is_waiting:
                    self._is_waiting = True
                    self.log.write(logging.INFO, "Waiting for another run that writes the target.")
                return False
            streams, temp_tables = {}, {}
            for job in jobs:
                stream = job.stream
                is_database = self.batching.target_kind != "file"
                if is_database and not option(stream, "target_options", "table_tmp"):
                    # sling's own name is shared between runs, and may be a table of the user's.
                    temp_tables[job] = f"rivers_tmp_{secrets.token_hex(6)}"
                    stream = with_options(stream, "target_options", table_tmp=temp_tables[job])
                streams[job.name] = stream.config
            needed = self.batching.variables(jobs)
            variables = {name: needed[name] for name in needed if not self.planner.variable(name)}
            config = self.planner.config | {"streams": streams}
            process = cleanup.enter_context(self.planner.cli.start(config, locks, **variables))
            self._is_waiting = False
            self._started += 1
            label = f"[batch {self._started}] " if is_labelled else ""
            tally = Tally(list(streams))
            self._running.append(
                _Batch(jobs, process, tally, temp_tables, cleanup.pop_all(), label)
            )
        return True

    def _ready(self) -> list[_Batch]:
        with selectors.PollSelector() as selector:
            for batch in self._running:
                batch.process.reap_orphans()
                selector.register(batch.process, selectors.EVENT_READ, batch)
            return [key.data for key, _ in selector.select(_TICK_SECONDS)]

    def _read(self, batch: _Batch) -> Iterator[tuple[Job, Load | Failure]]:
        results: list[tuple[int, Load | Failure]] = []
        for raw in batch.process.read():
            line, loaded = batch.tally.feed(raw, time.monotonic())
            self.log.forward(line, batch.label)
            results += [loaded] if loaded else []
        if batch.process.has_ended:
            exit_code = batch.process.wait()
            batch.cleanup.close()
            self._running.remove(batch)
            results += batch.tally.finish(exit_code)
            self.late_errors += filter(None, [batch.tally.late_error(exit_code)])
            self._drop_temp_tables(batch)
        again = [batch.jobs[n] for n, result in results if self._lost_race(batch.jobs[n], result)]
        if again:
            self._races.update(again)
            self.log.write(logging.INFO, "Another load got in the way; repeating what rolled back.")
            time.sleep(random.uniform(0, 0.1 * self._races[again[0]]))
            self._queue.appendleft(again)
        return ((batch.jobs[n], result) for n, result in results if batch.jobs[n] not in again)

    def _lost_race(self, job: Job, result: Load | Failure) -> bool:
        return (
            isinstance(result, Failure)
            and result.is_certain
            and _LOST_RACE.search(result.cause) is not None
            and self._races[job] < _MAX_RACES
            and not (has_side_effects(job.stream) or self.planner.config.get("hooks"))
        )

    def _cancel(self) -> Iterator[tuple[Job, Load | Failure]]:
        for batch in self._running:
            batch.process.stop()
        while self._running:
            yield from (r for r in self._read(self._running[0]) if isinstance(r[1], Load))
        raise final("The run was cancelled, so sling was stopped.")

    def _drain(self, batch: _Batch) -> None:
        with batch.cleanup:
            for raw in batch.process.lines():
                batch.tally.feed(raw, time.monotonic())

    def _drop_temp_tables(self, batch: _Batch) -> None:
        """sling leaves its temp table when it is killed, or stopped while it waits on a lock."""
        for table in batch.tally.unfinished_tables:
            if any(name in table.lower() for name in batch.temp_tables.values()):
                with suppress(SlingError):
                    self.planner.cli.execute(self.planner.target, f"drop table if exists {table}")

    def _progress(self, done: int, total: int) -> str:
        names = [batch.jobs[n].name for batch in self._running for n in batch.tally.running]
        return f"{done} of {total} streams done, loading {', '.join(names) or 'none'}"
