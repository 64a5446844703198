"""Loads through dlt's own loader, where we cannot test a transaction of ours.

It deletes no rows, moves no job files and changes no setting, so it is never worse than dlt.
"""

from collections.abc import Collection, Iterator, Sequence
from contextlib import suppress
from dataclasses import asdict, replace

from dlt.common import json
from dlt.common.schema import Schema
from dlt.common.storages import FileStorage
from dlt.pipeline.exceptions import PipelineStepFailed
from pydantic import TypeAdapter

from rivers_dlt._databases import Database
from rivers_dlt._dlt.packages import FAILED, Package
from rivers_dlt._dlt.pipelines import own_folder, reread, sync
from rivers_dlt._dlt.schema import columns_of, is_repeatable
from rivers_dlt._dlt.speed import quick_row_ids
from rivers_dlt._dlt.state import SourceState, source_state
from rivers_dlt._dlt.versions import CAN_ABORT
from rivers_dlt._plan.drift import refusal_of
from rivers_dlt._plan.reads import Load, OnDrift, Read, Request, resources_of
from rivers_dlt._run.extract import extract
from rivers_dlt._run.foreign import Journal, guess_groups
from rivers_dlt._run.history import History
from rivers_dlt._run.loader import Mends
from rivers_dlt._run.stopping import check
from rivers_dlt._run.withheld import Withheld
from rivers_dlt._shared.cancel import Cancellation
from rivers_dlt._shared.policy import is_interrupt
from rivers_dlt.errors import DriftError, PendingPackageError, RefusedError

_LAST_READ = "read.json"
_UPGRADE = "upgrade to dlt 1.30 or later"


class PlainLoader:
    replaces_windows = False

    def __init__(
        self,
        database: Database,
        history: History,
        mends: Mends,
        cancellation: Cancellation,
        on_drift: OnDrift,
    ) -> None:
        self._database = database
        self.history = history
        self._pipeline = database.pipeline
        self._source = database.client.schema.name
        self._log = database.log
        self._mends = (
            mends if CAN_ABORT else replace(mends, discard=f"{_UPGRADE}, and {mends.discard}")
        )
        self._cancellation = cancellation
        self._on_drift = on_drift
        self._is_synced = False
        self._withheld = Withheld(database)

    @property
    def database(self) -> Database:
        # The dataset can depend on the default schema, which the first extraction sets.
        return self._database.for_schema(self._database.client.schema)

    def view(self) -> tuple[SourceState, Schema | None]:
        pipeline = self._pipeline
        if not self._is_synced and not pipeline.has_pending_data:  # syncing could wipe it
            sync(pipeline)
            self._is_synced = True
        return source_state(pipeline.state, self._source), pipeline.schemas.get(self._source)

    def other_writers(self, tables: Collection[str]) -> dict[str, str]:
        pipeline = self._pipeline
        sources = set(pipeline.schema_names if pipeline.config.use_single_dataset else ())
        return {
            table: f"source {source!r}"
            for source in sources - {self._source}
            for table in columns_of(pipeline.schemas.get(source)).keys() & tables
        }

    def held_with(self, resources: Collection[str]) -> set[str]:
        self._open(discard_damaged=True)
        withheld = self._withheld.rows.of(self._source, resources)
        # dlt can only abort everything that is pending.
        return resources_of(group for _, groups in withheld for group in groups) | {
            name if read.source == self._source else f"{read.source}.{name}"
            for _, read in self._pending()
            for group in read.groups
            for name, rows in group.rows.items()
            if rows
        }

    def discard(self, resources: Collection[str]) -> None:
        self._open(discard_damaged=True)
        if packages := Package.pending(self._pipeline):
            if not CAN_ABORT:
                raise RefusedError(f"Only a later dlt can rewind the cursors: {_UPGRADE}.")
            self._withheld.release([package.load_id for package in packages])
            self._abort()
        self._drop_withheld(resources)

    def recover(self, cleared: Collection[str] = ()) -> None:
        pipeline, dataset = self._pipeline, self._pipeline.dataset_name
        self._open(discard_damaged=False)
        self._withheld.rows.warn_of_others(self._log)
        if not (packages := Package.pending(pipeline)):
            Journal.delete(pipeline)
            return
        pending = self._pending()
        if CAN_ABORT and self._is_safe_to_abort(packages, pending):
            self._abort()
            return
        journal = Journal.read(pipeline, is_needed=True)
        self._check_journal(journal, packages)
        self._log.info("Finishing load package %s of an earlier run.", packages[0].load_id)
        owner = journal or next((read for _, read in pending), None)
        reread(pipeline, owner.dataset if owner else dataset)
        try:
            self._finish([read for _, read in pending])
            Journal.delete(pipeline)
        except (PipelineStepFailed, DriftError) as error:
            if is_interrupt(error) or not (packages := Package.pending(pipeline)):
                raise
            is_withheld = isinstance(error, DriftError) and self._can_withhold()
            is_cleared = CAN_ABORT and cleared and self.held_with(cleared).issubset(cleared)
            if not (is_withheld or is_cleared):
                reason = getattr(error, "exception", error)
                raise self._mends.stuck(packages[0].load_id, reason) from error
            self._abort()
        finally:
            reread(pipeline, dataset)

    def load(self, request: Request) -> list[Exception]:
        self.recover()  # an earlier request of this step may have failed
        errors: dict[str, Exception] = {}
        while due := request.due(errors, self.history.has_loaded):
            earlier = None if request.options.get("refresh") else self._repack(due)
            read = earlier or self._extract(due)
            folder = own_folder(self._pipeline)
            folder.mkdir(exist_ok=True)
            FileStorage.save_atomic(str(folder), _LAST_READ, json.typed_dumpb(asdict(read)), "b")
            try:
                self._finish([read])
            except DriftError as error:
                if not self._can_withhold():
                    raise
                self._abort()
                errors |= dict.fromkeys(error.resources, error)
                continue
            if not earlier:
                self._drop_withheld(resources_of(group for group in read.groups if group.refresh))
                break
        return list(dict.fromkeys(errors.values()))

    def _open(self, *, discard_damaged: bool) -> None:
        self._withheld.rows.open(discard_damaged=discard_damaged, mend=self._mends.discard)
        self._withheld.release()

    def _extract(self, request: Request) -> Read:
        # Half a read must not load here, so one that may drain a queue goes on to its end.
        stop = self._cancellation if request.can_be_read_again else None
        read, _ = extract(self._pipeline, request, stop)
        self.history.note_read(read)
        return read

    def _repack(self, request: Request) -> Read | None:
        """The oldest rows that drift has kept from loading, as a new package."""
        names = [resource.name for resource in request.resources]
        for batch, groups in self._withheld.rows.of(self._source, names):
            batch.remove([group for group in groups if self._withheld.is_superseded(batch, group)])
            if groups := batch.current(groups):
                if path := next(filter(None, map(batch.damaged_file, groups)), None):
                    raise self._mends.stuck(batch.id, f"{path} is damaged. Restore it.")
                read = self._withheld.repack(batch, groups)
                if self.history.is_own(batch.read):
                    self.history.note_read(read)
                return read
        return None

    def _drop_withheld(self, resources: Collection[str]) -> None:
        for batch, groups in self._withheld.rows.of(self._source, resources):
            batch.remove(groups)

    def _can_withhold(self) -> bool:
        """Whether aborting the pending packages loses no row, and repeats none."""
        return CAN_ABORT and all(
            not package.has_begun
            and (self._withheld.has(package) or all(g.can_be_read_again for g in read.groups))
            for package, read in self._pending()
        )

    def _finish(self, reads: Sequence[Read]) -> None:
        pipeline = self._pipeline
        for extracted, read in self._to_check(reads) if CAN_ABORT else ():
            self._withheld.keep(read, extracted)
        with quick_row_ids():
            normalized = pipeline.normalize() if pipeline.list_extracted_load_packages() else None
        check(self._cancellation)
        for ready, read in self._to_check(reads):
            if error := refusal_of(read.groups, read.known_columns or {}, ready.schema):
                raise error
        info = pipeline.load() if pipeline.list_normalized_load_packages() else None
        for read in reads:
            package = Package.find(pipeline, read.id)  # dlt deletes one that is empty
            if package and package.status != "loaded":
                continue
            self._withheld.release([read.id])
            jobs = package.jobs() if package else []
            failed = {job.root for job in jobs if job.state == FAILED}
            groups = [group for group in read.groups if not failed.intersection(group.tables)]
            rows = {
                table: written.items_count
                for metrics in (normalized.metrics.get(read.id, ()) if normalized else ())
                for table, written in metrics["table_metrics"].items()
            }
            has_rows = any(any(group.rows.values()) or group.writes for group in groups)
            loaded = replace(read, groups=groups)
            self.history.note_load(
                Load(
                    id=read.id,
                    has_jobs=has_rows,
                    read=loaded,
                    table_rows=rows if normalized else None,
                )
            )
        if info:
            self._log.info("%s", info)
            info.raise_on_failed_jobs()

    def _to_check(self, reads: Sequence[Read]) -> Iterator[tuple[Package, Read]]:
        """The packages that drift must still keep from loading."""
        for read in reads:
            on_drift = self._on_drift if read.source == self._source else read.on_drift
            package = Package.find(self._pipeline, read.id)
            if on_drift == "fail" and package and not package.has_begun:
                yield package, read

    def _pending(self) -> list[tuple[Package, Read]]:
        """The pending packages that hold rows."""
        last = None
        with suppress(OSError, ValueError):  # it only describes; the package has the rows
            stored = (own_folder(self._pipeline) / _LAST_READ).read_bytes()
            last = TypeAdapter(Read).validate_python(json.typed_loadb(stored))
        pending = []
        for package in Package.pending(self._pipeline):
            if last and last.id == package.load_id:
                pending.append((package, last))
            elif groups := guess_groups(package, {}, {}, is_alone=True):
                source, dataset = package.schema.name, self._pipeline.dataset_name or ""
                read = Read(id=package.load_id, source=source, dataset=dataset, groups=groups)
                pending.append((package, read))
        return pending

    def _is_safe_to_abort(
        self, packages: Sequence[Package], pending: Sequence[tuple[Package, Read]]
    ) -> bool:
        # A package of state alone, first in line, belongs to rows that are loaded.
        if not pending or pending[0][0].load_id != packages[0].load_id:
            return False
        for package, read in pending:
            if package.refresh or not all(group.can_be_read_again for group in read.groups):
                return False
            # Elsewhere than in a database, any table may append.
            for job in package.jobs():
                may_repeat = self._database.has_sql and is_repeatable(
                    package.schema.tables[job.root]
                )
                if job.was_tried and not may_repeat:
                    return False
        return True

    def _check_journal(self, journal: Journal | None, packages: Sequence[Package]) -> None:
        """0.1.0 changed packages and the replace strategy, which dlt's loader cannot know."""
        if not journal:
            return
        is_staged = self._database.has_sql and any(
            package.has_begun and package.schema.tables[job.root]["write_disposition"] == "replace"
            for package in packages
            for job in package.jobs()
        )
        if is_staged or any(family.failed for family in journal.families):
            raise PendingPackageError(
                f"rivers-dlt 0.1.0 left load package {journal.load_id} half done. Finish it with "
                f"one run of that version, or give its rows up: {self._mends.discard}."
            )

    def _abort(self) -> None:
        names = resources_of(group for _, read in self._pending() for group in read.groups)
        self._log.info("Aborting load package of %s, and rewinding.", ", ".join(sorted(names)))
        dataset = self._pipeline.dataset_name
        self._pipeline.abort_packages()
        Journal.delete(self._pipeline)
        reread(self._pipeline, dataset)
