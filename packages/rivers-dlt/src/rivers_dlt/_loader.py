"""Drives load packages to an end in which no row is lost or repeated.

A family whose source delivers again can be *withdrawn*: its rows are undone, its jobs removed and
its state rewound. When that holds for every family, the package is aborted. Any other family
stays in its package until the package is finished. Each step is safe to repeat, so `recover`
mends a kill anywhere.
"""

import logging
from collections.abc import Sequence
from contextlib import suppress

import dlt
from dlt.pipeline.exceptions import PipelineStepFailed

from rivers_dlt import _internals
from rivers_dlt._errors import RefusedError, stuck
from rivers_dlt._journal import Family, Journal, tables_of
from rivers_dlt._package import COMPLETED, Package
from rivers_dlt._settle import note_losses, settle_state
from rivers_dlt._undo import Undo
from rivers_dlt._versions import CAN_ABORT, keep_pending


class Loader:
    """Loads what is pending, and adds each load that ends to `settled`, by load id."""

    def __init__(
        self, pipeline: dlt.Pipeline, log: logging.Logger, settled: dict[str, Journal]
    ) -> None:
        self._pipeline = pipeline
        self._log = log
        self._settled = settled
        self._own: Journal | None = None  # the journal on disk
        self._journals: list[Journal] = []  # it, and guesses for other packages

    def load(self, journal: Journal) -> None:
        """Load a package that was just extracted. Raises dlt's error if any of it fails."""
        journal.save(self._pipeline)
        self._own, self._journals = journal, [journal]
        self._finish(recovered=False)

    def recover(self, *, abort: bool = False) -> None:
        """Settle whatever an earlier run left behind."""
        if abort and not CAN_ABORT:
            raise RefusedError(
                'on_pending="abort" needs dlt 1.30 or later, which can rewind cursors. Upgrade dlt.'
            )
        pipeline, dataset = self._pipeline, self._pipeline.dataset_name
        own = self._own = Journal.read(pipeline)
        self._journals = [own] if own else []
        if own:
            keep_pending(Package.find(pipeline, own.load_id))
        packages = Package.pending(pipeline)
        if not own and not packages:
            return
        for package in packages:
            if package.jobs() and not (own and own.load_id == package.load_id):
                self._journals.append(Journal.guess(package, dataset))
        _internals.reread(pipeline, own.dataset if own else dataset)
        try:
            self._prepare(abort)
            self._finish(recovered=True)
        except PipelineStepFailed as error:
            if not (packages := Package.pending(pipeline)):
                raise
            raise stuck(packages[0].load_id, error.exception) from error
        finally:
            _internals.reread(pipeline, dataset)

    def _prepare(self, abort: bool) -> None:
        for journal, package in self._pending():
            undo = Undo(self._pipeline, journal)
            if undo.is_recorded():
                package.archive()  # killed after its last commit
            elif not abort:
                undo.resolve_doubts()
        free = self._withdrawable()
        if (abort and self._pending()) or self._can_abort(free):
            self._abort(free)
        elif free and self._can_split():
            self._withdraw(free)
        for journal, package in self._pending():
            self._log.info("Finishing load package %s of an earlier run.", journal.load_id)
            unfinished = {job.root for job in package.jobs() if job.state != COMPLETED}
            Undo(self._pipeline, journal).rewind(unfinished)
            package.prepare_again()

    def _finish(self, *, recovered: bool) -> None:
        try:
            self._normalize()
            self._load()
        finally:
            if not Package.pending(self._pipeline):
                for journal in self._journals:
                    note_losses(self._pipeline, journal)
                    if journal is self._own:
                        settle_state(self._pipeline, journal, recovered)
                        Journal.delete(self._pipeline)
                    self._settled[journal.load_id] = journal

    def _normalize(self) -> None:
        pipeline = self._pipeline
        info = pipeline.normalize() if pipeline.list_extracted_load_packages() else None
        for journal, package in self._pending():
            if not journal.job_rows:
                trace = None if info else pipeline.last_trace
                journal.count_jobs(trace.last_normalize_info if trace else info)
            if journal is self._own:
                if package.status == "normalized" and not package.has_begun:
                    Undo(pipeline, journal).count_untraceable()
                journal.save(pipeline)

    def _load(self) -> None:
        if not self._pipeline.list_normalized_load_packages():
            return
        try:
            info = self._pipeline.load()
        except PipelineStepFailed:
            try:
                rest_can_load = self._contain()
            except Exception as error:  # most likely the same outage; the next run tries again
                self._log.warning("Could not undo the failed load yet (%s).", type(error).__name__)
                rest_can_load = False
            if rest_can_load:
                with suppress(PipelineStepFailed):
                    self._load()
            raise
        self._log.info("%s", info)
        info.raise_on_failed_jobs()

    def _contain(self) -> bool:
        """After a failed load, leave nothing that a run on another disk would repeat."""
        refused = []
        for journal in self._journals:
            if package := Package.find(self._pipeline, journal.load_id):
                roots = {job.root for job in package.jobs() if job.is_refused}
                refused += [f for f in journal.families if roots.intersection(f.tables)]
                keep_pending(package)
        free = self._withdrawable()
        separable = refused and all(family in free for family in refused)
        if separable and self._can_split() and not self._can_abort(refused):
            self._withdraw(refused)
            return True
        if self._can_abort(free):
            self._abort(free)
        for journal, _ in self._pending():
            Undo(self._pipeline, journal).rewind(tables_of(free))
            self._log.warning("Load package %s is kept; the next run finishes it.", journal.load_id)
        return False

    def _pending(self) -> list[tuple[Journal, Package]]:
        packages = {package.load_id: package for package in Package.pending(self._pipeline)}
        return [(j, packages[j.load_id]) for j in self._journals if j.load_id in packages]

    def _withdrawable(self) -> list[Family]:
        return [
            f
            for journal, _ in self._pending()
            for f in Undo(self._pipeline, journal).withdrawable()
        ]

    def _can_abort(self, free: Sequence[Family]) -> bool:
        journals = [journal for journal, _ in self._pending()]
        return (
            CAN_ABORT
            and bool(journals)
            # A package of state alone, first in line, belongs to rows that are loaded.
            and journals[0].load_id == Package.pending(self._pipeline)[0].load_id
            and all(f in free or f.failed for journal in journals for f in journal.families)
        )

    def _can_split(self) -> bool:
        pending = [journal for journal, _ in self._pending()]
        return CAN_ABORT and len(pending) == 1 and pending[0] is self._own

    def _withdraw(self, families: Sequence[Family]) -> None:
        assert self._own is not None
        Undo(self._pipeline, self._own).rewind(tables_of(families))
        for family in families:
            family.failed = True
        self._own.save(self._pipeline)
        for package in Package.pending(self._pipeline):
            package.remove(tables_of(families))
        names = ", ".join(name for family in families for name in family.rows)
        self._log.info(
            "Took %s out of load package %s, to be read again.", names, self._own.load_id
        )

    def _abort(self, free: Sequence[Family]) -> None:
        for journal, _ in self._pending():
            self._log.info("Aborting load package %s and rewinding its cursors.", journal.load_id)
            Undo(self._pipeline, journal).rewind(
                tables_of(f for f in journal.families if f in free)
            )
        self._pipeline.abort_packages()
