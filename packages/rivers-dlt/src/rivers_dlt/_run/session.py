"""Sole use of a pipeline's working directory, and the loader that fits its destination."""

import logging
from collections.abc import Callable, Mapping
from contextlib import ExitStack
from dataclasses import dataclass, field
from typing import Any, TypeVar

import dlt
from dlt.common.runtime.collector import NullCollector
from dlt.extract import DltSource

from rivers_dlt._databases import TransactionalDatabase, database_of
from rivers_dlt._dlt.attributes import replaced
from rivers_dlt._dlt.failures import as_step
from rivers_dlt._dlt.locks import run_lock
from rivers_dlt._dlt.pipelines import named_for, reread, retarget, traced
from rivers_dlt._dlt.progress import Progress
from rivers_dlt._dlt.scratch import Scratch
from rivers_dlt._dlt.secrets import masked
from rivers_dlt._dlt.speed import quicken_checks, rare_collections
from rivers_dlt._plan.reads import Rules
from rivers_dlt._run.atomic import AtomicLoader
from rivers_dlt._run.history import History
from rivers_dlt._run.loader import Loader, Mends
from rivers_dlt._run.plain import PlainLoader
from rivers_dlt._shared.cancel import Cancellation

T = TypeVar("T")


@dataclass(frozen=True, kw_only=True)
class Session:
    pipeline: dlt.Pipeline
    source: DltSource
    log: logging.Logger
    mends: Mends
    cancellation: Cancellation
    rules: Rules
    options: Mapping[str, Any]  # of `Pipeline.run`
    history: History = field(default_factory=History)

    def run(self, work: Callable[[Loader], T]) -> T:
        pipeline, log, lock = self.pipeline, self.log, run_lock(self.pipeline, self.log)
        quicken_checks()
        with masked(pipeline) as mask, lock, rare_collections(), ExitStack() as restore:
            retarget(pipeline, self.options)
            reread(pipeline, pipeline.dataset_name)
            is_silent = isinstance(pipeline.collector, NullCollector)
            collector = Progress(log, self.cancellation) if is_silent else pipeline.collector

            loader: Loader
            shared = self.history, self.mends, self.cancellation, self.rules.on_drift
            # As in `Pipeline.run`, whose first contact with the destination is the sync.
            with as_step(pipeline, "sync"):
                database = database_of(pipeline, named_for(pipeline, self.source.schema), log)
                if isinstance(database, TransactionalDatabase) and database.commits_once:
                    scratch = Scratch(pipeline, database.capabilities, collector)
                    restore.callback(self._tidy, scratch.close)
                    loader = AtomicLoader(database, scratch, lock, *shared)
                    restore.callback(self._tidy, loader.publish)
                    worker = scratch.pipeline
                else:
                    # The pipeline's own `refresh` would reach every extraction, past our checks.
                    restore.enter_context(replaced(pipeline, refresh=None, collector=collector))
                    restore.enter_context(database.exclusive())
                    loader, worker = PlainLoader(database, *shared), pipeline

            def run() -> T:
                with mask.errors():  # before the trace keeps one, and forgets dlt's secrets
                    return work(loader)

            return traced(worker, "run", run)

    def _tidy(self, chore: Callable[[], None]) -> None:
        """The working directory only describes the run, so its trouble must not fail the run."""
        try:
            chore()
        except Exception as error:
            self.log.warning("Could not update the working directory: %s", type(error).__name__)
