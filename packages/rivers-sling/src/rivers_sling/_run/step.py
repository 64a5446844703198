"""One call of `replicate`: plan, run, and report each output once all of its jobs are loaded."""

import logging
from collections import Counter
from collections.abc import Generator, Iterator, Sequence
from contextlib import closing

import rivers as rs

from rivers_sling._plan.jobs import Job, Plan, Planner, Request
from rivers_sling._run.history import History
from rivers_sling._run.log import StepLog
from rivers_sling._run.metadata import description_of, metadata_of, version_of
from rivers_sling._run.probe import Probe
from rivers_sling._run.scheduler import Ending, Scheduler
from rivers_sling._shared.cancel import Cancellation
from rivers_sling._shared.pod import Notes
from rivers_sling._sling.failures import list_causes
from rivers_sling._sling.outcomes import Failure, Load
from rivers_sling.errors import SlingError


class Step:
    def __init__(
        self,
        *,
        planner: Planner,
        request: Request,
        log: logging.Logger,
        run_id: str | None,
        max_workers: int,
        describe: bool,
        notes: Notes,
    ) -> None:
        self._planner = planner
        self._request = request
        self._log = StepLog(log, lambda text: planner.client.mask(text))
        self._cancellation = Cancellation(run_id, log)
        self._max_workers = max_workers
        self._describe = describe
        self._notes = notes
        self._ended: dict[Job, Load | Failure] = {}  # for good
        self._failures: dict[Job, Failure] = {}
        self._probe = Probe(planner, self._log, self._cancellation, notes, max_workers)

    def execute(self) -> Generator[rs.Materialization, None, None]:
        planner = self._planner
        self._log.write(logging.INFO, f"Using the sling binary {planner.client.binary}.")
        plan = planner.plan(self._request)
        with closing(planner.target), closing(self._probe):
            if self._request.fails_on_drift:
                yield from self._run(self._probe.without_drift(plan))
            else:
                yield from self._run(self._probe.beside(plan))

    def _run(self, plan: Plan) -> Iterator[rs.Materialization]:
        planner = self._planner
        jobs_of: dict[str, list[Job]] = {
            output: [] for output in self._request.outputs if output not in plan.failures
        }
        for job in plan.jobs:
            jobs_of[job.output].append(job)
        history = History(self._notes, planner.target)
        self._ended = {job: ending for job in plan.jobs if (ending := history.ending_of(job))}
        self._failures = {job: r for job, r in self._ended.items() if isinstance(r, Failure)}
        due = [job for job in plan.jobs if job not in self._ended]
        failed = {*plan.failures, *(job.output for job in self._failures)}
        scheduler = Scheduler(
            planner, self._log, self._cancellation, history, columns_of=self._probe.columns_of
        )
        with closing(scheduler.run(due, self._max_workers, failed)) as endings:
            complete = self._complete(list(jobs_of), due, endings, history)
            # While sling writes such a target, nobody else can read it.
            must_wait = self._describe and planner.target.takes_one_writer
            for output in list(complete) if must_wait else complete:
                yield self._result(output, jobs_of[output])
        self._raise_failures(plan, scheduler.late_errors)

    def _complete(
        self,
        outputs: Sequence[str],
        due: Sequence[Job],
        endings: Iterator[Ending],
        history: History,
    ) -> Iterator[str]:
        missing = Counter(job.output for job in (*due, *self._failures))
        yield from (output for output in outputs if not missing[output])
        for job, result in endings:
            if history.note(job, result):
                self._ended[job] = result
            if isinstance(result, Failure):
                self._failures[job] = result
                continue
            missing[job.output] -= 1
            if not missing[job.output]:
                yield job.output

    def _result(self, output: str, jobs: Sequence[Job]) -> rs.Materialization:
        planner = self._planner
        loads = [result for job in jobs if isinstance(result := self._ended[job], Load)]
        lines = dict.fromkeys(line for load in loads for line in load.drift)
        if drift := "" if self._request.is_refresh else "; ".join(lines):
            self._log.write(logging.WARNING, f"The source of {output} has changed shape: {drift}.")
        stream = planner.stream_of(output).name
        metadata = metadata_of(stream, loads, drift, planner.client.mask_name)
        if self._describe and planner.target.holds_tables:
            try:
                metadata |= description_of(planner.target, loads)
            except Exception as error:
                self._log.write(logging.WARNING, f"Could not describe {output}: {error}")
        return rs.Materialization(
            output_name=output, metadata=metadata, data_version=version_of(loads)
        )

    def _raise_failures(self, plan: Plan, late_errors: Sequence[str]) -> None:
        planner, mask = self._planner, self._planner.client.mask
        causes = [(planner.stream_of(output).name, why) for output, why in plan.failures.items()]
        causes += [(job.name, failure.cause) for job, failure in self._failures.items()]
        causes += [("after the load", cause) for cause in late_errors]
        streams_by_cause: dict[str, list[str]] = {}
        for name, cause in causes:
            self._log.write(logging.ERROR, f"{name}: {cause}")
            streams_by_cause.setdefault(mask(cause), []).append(mask(name))
        if causes:
            error = SlingError(list_causes(streams_by_cause))
            error.may_pass = bool(plan.failures or self._failures.keys() - self._ended)
            raise error
