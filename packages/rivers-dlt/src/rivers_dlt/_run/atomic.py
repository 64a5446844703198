"""Loads through one transaction, and decides what becomes of rows that did not commit."""

from collections.abc import Collection, Sequence
from contextlib import ExitStack, suppress
from dataclasses import replace

from dlt.common.schema import Schema

from rivers_dlt._databases import TransactionalDatabase
from rivers_dlt._dlt.failures import as_step, step_failed
from rivers_dlt._dlt.locks import WaitingLock
from rivers_dlt._dlt.pipelines import own_folder, reread
from rivers_dlt._dlt.schema import keys_of
from rivers_dlt._dlt.scratch import Scratch
from rivers_dlt._dlt.speed import uncompressed
from rivers_dlt._dlt.state import SourceState
from rivers_dlt._plan.reads import Group, OnDrift, Recovery, Request, resources_of, tables_of
from rivers_dlt._plan.schemas import version_of
from rivers_dlt._run.delivery import Delivery, Miss
from rivers_dlt._run.extract import extract
from rivers_dlt._run.held import Batch, HeldRows
from rivers_dlt._run.history import History
from rivers_dlt._run.leftovers import adopt_leftovers
from rivers_dlt._run.loader import Mends
from rivers_dlt._run.records import Records, id_above
from rivers_dlt._run.stopping import check
from rivers_dlt._shared.cancel import Cancellation

MAX_READS = 20
MAX_REFUSALS = 2

Errors = dict[str, Exception]  # by resource


class AtomicLoader:
    replaces_windows = True

    def __init__(
        self,
        database: TransactionalDatabase,
        scratch: Scratch,
        lock: WaitingLock,
        history: History,
        mends: Mends,
        cancellation: Cancellation,
        on_drift: OnDrift,
    ) -> None:
        self.database = database
        self.history = history
        self._scratch = scratch
        self._lock = lock
        self._mends = mends
        self._log = database.log
        self._schema = database.client.schema
        self._delivery = Delivery(database, scratch, history, mends.refresh, cancellation, on_drift)
        self._cancellation = cancellation
        self._held = HeldRows(own_folder(database.pipeline) / "held" / database.identity)
        self._blocked: Errors = {}

    def view(self) -> tuple[SourceState, Schema | None]:
        stored = self._delivery.stored(self._schema)
        return stored.source_state, stored.schema

    def other_writers(self, tables: Collection[str]) -> dict[str, str]:
        with as_step(self.database.pipeline, "sync"), self.database.connected():
            return Records(self.database).other_writers(tables)

    def held_with(self, resources: Collection[str]) -> set[str]:
        self._open(discard_damaged=True)
        held = (group for _, groups in self._held_of(resources) for group in groups)
        groups = [group for group in held if not group.can_be_read_again]
        return {name for group in groups for name, rows in group.rows.items() if rows}

    def discard(self, resources: Collection[str]) -> None:
        self._open(discard_damaged=True)
        for batch, groups in self._held_of(resources):
            self._drop(batch, groups, "as asked")

    def recover(self, cleared: Collection[str] = ()) -> None:
        """Rows that nothing else can bring load in any run of the pipeline."""
        self._open(discard_damaged=False)
        self._held.warn_of_others(self._log)
        blocked: dict[str, Errors] = {self._schema.name: self._blocked}
        for batch in self._held.batches:
            errors = blocked.setdefault(batch.read.source, {})
            kept = [group for group in batch.read.groups if group.recovery is Recovery.KEEP]
            errors |= self._resume(batch, kept, errors)

    def load(self, request: Request) -> list[Exception]:
        errors: Errors = {}
        for number in range(MAX_READS):
            if not request.options.get("refresh"):
                names = [resource.name for resource in request.resources]
                errors |= {name: self._blocked[name] for name in names if name in self._blocked}
            errors |= self._resume_cursors(request, errors)
            if not (due := request.due(errors, self.history.has_loaded)):
                return list(dict.fromkeys(errors.values()))
            request = due
            # A read that had to be repeated keeps the others waiting, and so gets through.
            is_beside = bool(request.window or request.scope.key) and number == 0
            errors |= self._read_and_commit(request, is_beside)
        busy = TimeoutError(f"Other runs loaded these resources during each of {MAX_READS} reads.")
        return [*errors.values(), step_failed(self.database.pipeline, "load", None, busy)]

    def publish(self) -> None:
        """Leave the working directory as a plain run would."""
        home, stored = self.database.pipeline, self._delivery.last_seen
        if not stored or not stored.state or home.has_pending_data:
            return
        schemas = [stored.schema]
        if others := set(stored.state["schema_names"]) - {stored.source}:
            with self.database.connected():
                schemas += map(Records(self.database).schema, others)
        self._scratch.publish_state(stored.state, filter(None, schemas))

    def _open(self, *, discard_damaged: bool) -> None:
        self._held.open(discard_damaged=discard_damaged, mend=self._mends.discard)
        with as_step(self.database.pipeline, "sync"):
            adopt_leftovers(self.database, self._delivery, self._held)
        for batch in self._held.batches:
            self._delivery.confirm(batch)
        self._delivery.confirm_earlier_pod(self._schema)

    def _held_of(self, resources: Collection[str]) -> list[tuple[Batch, list[Group]]]:
        return self._held.of(self._schema.name, resources)

    def _resume_cursors(self, request: Request, blocked: Errors) -> Errors:
        """Load what spares the source a read, and drop what the coming read supersedes."""
        errors: Errors = {}
        for batch, groups in self._held_of([resource.name for resource in request.resources]):
            if batch.read.scope.key != request.scope.key and not request.options.get("refresh"):
                continue
            is_retry = self.history.is_own(batch.read) and batch.read.scope == request.scope
            groups = [group for group in groups if group.can_be_read_again]
            useful = [
                group
                for group in groups
                if group.recovery is Recovery.CURSOR
                and (is_retry or not group.is_ranged)
                and not request.options.get("refresh")
            ]
            self._drop(batch, [g for g in groups if g not in useful], "to read them again")
            errors |= self._resume(batch, useful, blocked)
        return errors

    def _resume(self, batch: Batch, groups: Sequence[Group], blocked: Errors) -> Errors:
        """Try held groups again, unless older rows of their resources are stuck."""
        errors: Errors = {}
        misses, ready = [], []
        for group in groups:
            if earlier := next((blocked[name] for name in group.rows if name in blocked), None):
                errors |= dict.fromkeys(group.rows, earlier)
            elif not (path := batch.damaged_file(group)):
                ready.append(group)
            elif group.can_be_read_again:
                self._drop(batch, [group], f"since {path} is damaged")
            else:
                misses.append(Miss(group, ValueError(f"{path} is damaged. Restore it.")))
        if ready:
            self._log.info("Finishing load package %s of an earlier run.", batch.read.id)
            misses += self._delivery.deliver(batch, ready)
        for miss in misses:
            if error := self._after_miss(batch, miss):
                if not miss.group.can_be_read_again:
                    error = self._mends.stuck(batch.read.id, error)
                    self._log.warning("Rows of %s stay held.", ", ".join(miss.group.rows))
                errors |= dict.fromkeys(miss.group.rows, error)
        return errors

    def _read_and_commit(self, request: Request, is_beside: bool) -> Errors:
        """Partitions are read beside each other. All else happens under the run's lock."""
        stored = self._delivery.stored(self._schema)
        self._scratch.reset(stored.state, stored.schema)
        with ExitStack() as reading:
            if is_beside:
                reading.callback(self._catch_up, self.database.pipeline.dataset_name)
                reading.enter_context(self._lock.released())
            reading.enter_context(uncompressed())
            read, package = extract(self._scratch.pipeline, request, self._cancellation)
        floor = max(
            [
                self._delivery.stored(self._schema).last_load,
                *(batch.id for batch in self._held.batches),
            ]
        )
        load_id, base = id_above(floor, read.id), version_of(stored.schema)
        roots = tables_of(read.groups)
        files = [job for job in package.jobs() if job.root in roots]
        batch = self._held.add(load_id, read, package.schema, files, base=base)
        check(self._cancellation)
        self.history.note_read(read)

        errors = {} if request.options.get("refresh") else self._resume_keyed(batch)
        ready = [group for group in read.groups if not group.rows.keys() & errors]
        for miss in self._delivery.deliver(batch, ready, is_new=True):
            if miss.error is None and miss.group.recovery is Recovery.KEYED:
                continue  # the next read shows whether they are still needed
            if error := self._after_miss(batch, miss):
                error = error if miss.error else self._mends.stuck(read.id, error)
                errors |= dict.fromkeys(miss.group.rows, error)
        if request.options.get("refresh"):
            self._drop_cleared(batch, resources_of(read.groups) - resources_of(batch.read.groups))
        batch.remove([group for group in batch.read.groups if group.recovery is Recovery.REREAD])
        return errors

    def _catch_up(self, dataset: str) -> None:
        """With what other runs did meanwhile. No error may cost the rows that were just read."""
        self._held.forget()
        with suppress(Exception):
            reread(self.database.pipeline, dataset)
            self._open(discard_damaged=False)
            self._delivery.stored(self._schema, fresh=True)

    def _resume_keyed(self, new: Batch) -> Errors:
        """Load the held rows of a `merge` that the new read has not brought again."""
        errors: Errors = {}
        for batch, groups in self._held_of(resources_of(new.read.groups)):
            keyed = [g for g in groups if g.recovery is Recovery.KEYED and batch is not new]
            again = [group for group in keyed if _is_read_again(batch, group, new)]
            self._drop(batch, again, "since the source gave them again")
            for group in batch.current(keyed):
                # Rows that others have loaded since will win, so nothing needs to be unmoved.
                batch.update(replace(group, before={}, after={}, versions={}, refresh=None))
            errors |= self._resume(batch, batch.current(keyed), errors)
        return errors

    def _after_miss(self, batch: Batch, miss: Miss) -> Exception | None:
        """The error of the group's resources, or None if they can simply be read again."""
        (group,) = batch.current([miss.group])
        if miss.error is None:
            if group.has_position:
                self._drop(batch, [group], "since another run has loaded them")
                return None
            return ValueError("Another run has changed the state that it was read with.")
        if miss.is_refused and group.recovery is Recovery.CURSOR:
            if group.refusals + 1 == MAX_REFUSALS:
                self._drop(batch, [group], "since they were refused twice")
                return None
            batch.update(replace(group, refusals=group.refusals + 1))
        return miss.error

    def _drop_cleared(self, new: Batch, refreshed: set[str]) -> None:
        done = {name for name in refreshed if self.history.has_loaded(name, new.read.scope)}
        for batch, groups in self._held_of(done):
            older = [group for group in groups if done.issuperset(group.rows)]
            self._drop(batch, older, "along with their tables")

    def _drop(self, batch: Batch, groups: Sequence[Group], why: str) -> None:
        if groups:
            names = ", ".join(sorted(resources_of(groups)))
            self._log.info("Dropping the rows of %s in load package %s, %s.", names, batch.id, why)
            batch.remove(groups)


def _is_read_again(batch: Batch, group: Group, new: Batch) -> bool:
    """Whether the new batch has a row for each key that the group holds."""
    if batch.damaged_file(group) or batch.manifest.table_rows is not None:
        return False
    normalize, fresh = batch.schema.naming.normalize_path, new.jobs(new.read.groups)
    for table in {job.root for job in batch.jobs([group])}:
        columns = keys_of(batch.schema.tables[table])
        held = [job for job in batch.jobs([group]) if job.root == table]
        missing = {_key(row) for job in held for row in job.values(columns, normalize)}
        if None in missing:
            return False
        for job in fresh:
            if job.root == table:
                missing.difference_update(map(_key, job.values(columns, normalize)))
        if missing:
            return False
    return True


def _key(row: tuple[object, ...]) -> str | None:
    return None if None in row else repr(row)
