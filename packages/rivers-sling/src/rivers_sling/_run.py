"""One call of `replicate`: plan, run, and report each output once all of its jobs are loaded."""

import logging
from collections import Counter
from collections.abc import Generator, Iterator, Sequence
from contextlib import closing
from dataclasses import dataclass, field
from typing import Any

from rivers_sling._batches import SINGLE_WRITERS, Batching
from rivers_sling._cancel import Cancellation
from rivers_sling._errors import SlingError, list_causes
from rivers_sling._plan import Job, Planner
from rivers_sling._results import description_of, metadata_of
from rivers_sling._runner import Runner
from rivers_sling._shared.partitions import Partition
from rivers_sling._steplog import StepLog
from rivers_sling._stream import mode_of
from rivers_sling._tally import Failure, Load

Result = tuple[str, dict[str, Any]]  # an output and its metadata


@dataclass
class Run:
    planner: Planner
    outputs: Sequence[str]
    log: logging.Logger
    run_id: str | None
    max_workers: int
    describe: bool = False
    mode: str | None = None
    partitions: Sequence[Partition] = ()
    # Jobs that must not run again, kept from one attempt of a step to the next.
    settled: dict[Job, Load | Failure] = field(default_factory=dict)

    def execute(self) -> Generator[Result, None, None]:
        planner = self.planner
        migrates = bool(planner.variable("SLING_SCHEMA_MIGRATION"))
        self.log.info("Using the sling binary %s.", planner.cli.binary)
        batching = Batching(planner.config, planner.source_kind, planner.target_kind, migrates)
        self._log = StepLog(self.log, planner.cli.mask)
        jobs, unplanned = planner.plan(self.outputs, self.partitions, self.mode)

        self._jobs: dict[str, list[Job]] = {o: [] for o in self.outputs if o not in unplanned}
        for job in jobs:
            self._jobs[job.output].append(job)
        self._failures = {job: r for job, r in self.settled.items() if isinstance(r, Failure)}
        due = [job for job in jobs if job not in self.settled]
        cancellation = Cancellation(self.run_id, self.log)
        runner = Runner(planner, batching, self._log, cancellation, self.max_workers)
        with closing(runner.run(due)) as results:
            complete = self._complete(due, results)
            # While sling writes such a target, nobody else can read it.
            must_wait = self.describe and planner.target_kind in SINGLE_WRITERS
            yield from map(self._result, list(complete) if must_wait else complete)

        causes = [(planner.stream_of(output).name, why) for output, why in unplanned.items()]
        causes += [(job.name, failure.cause) for job, failure in self._failures.items()]
        causes += [("after the load", cause) for cause in runner.late_errors]
        if causes:
            raise self._error(causes, bool(unplanned or self._failures.keys() - self.settled))

    def _complete(
        self, due: Sequence[Job], results: Iterator[tuple[Job, Load | Failure]]
    ) -> Iterator[str]:
        missing = Counter(job.output for job in (*due, *self._failures))
        yield from (output for output in self._jobs if not missing[output])
        for job, result in results:
            if isinstance(result, Load):
                self.settled[job] = result
                missing[job.output] -= 1
                if not missing[job.output]:
                    yield job.output
                continue
            self._failures[job] = result
            if not result.is_certain and mode_of(job.stream) == "snapshot":
                self.settled[job] = result  # a second snapshot could repeat its rows

    def _result(self, output: str) -> Result:
        planner = self.planner
        results = (self.settled[job] for job in self._jobs[output])
        loads = [result for result in results if isinstance(result, Load)]
        metadata = metadata_of(planner.stream_of(output).name, loads, planner.cli.mask)
        if self.describe and planner.target_kind != "file":
            try:
                metadata |= description_of(planner.cli, planner.target, loads)
            except Exception as error:
                self._log.write(logging.WARNING, f"Could not describe {output}: {error}")
        return output, metadata

    def _error(self, causes: Sequence[tuple[str, str]], may_pass: bool) -> SlingError:
        mask = self.planner.cli.mask
        streams_by_cause: dict[str, list[str]] = {}
        for name, cause in causes:
            self._log.write(logging.ERROR, f"{name}: {cause}")
            streams_by_cause.setdefault(mask(cause), []).append(mask(name))
        error = SlingError(list_causes(streams_by_cause))
        error.may_pass = may_pass
        return error
