"""Takes held groups to the destination: normalizes them, and commits all that it can."""

from collections import Counter
from collections.abc import Sequence
from dataclasses import dataclass, field, replace
from datetime import UTC, datetime

from dlt.common.schema import Schema
from dlt.common.storages.load_package import create_load_id

from rivers_dlt._databases import TransactionalDatabase
from rivers_dlt._dlt import jobs
from rivers_dlt._dlt.failures import as_step
from rivers_dlt._dlt.pipelines import configured, load_settings, traced
from rivers_dlt._dlt.schema import columns_of
from rivers_dlt._dlt.scratch import Scratch
from rivers_dlt._dlt.state import SOURCE_LEVEL
from rivers_dlt._plan.drift import refusal_of
from rivers_dlt._plan.reads import Group, Load, OnDrift, Recovery, tables_of
from rivers_dlt._plan.schemas import version_of
from rivers_dlt._run import blame
from rivers_dlt._run.commit import BulkFailed, Commit, Moved, Retyped, TableFailed
from rivers_dlt._run.held import Batch, SentCommit
from rivers_dlt._run.history import History
from rivers_dlt._run.normalize import Normalized, normalize
from rivers_dlt._run.records import Records, Stored, id_above
from rivers_dlt._shared.cancel import Cancellation
from rivers_dlt._shared.policy import is_interrupt


@dataclass(frozen=True)
class Miss:
    """A group that did not commit."""

    group: Group
    error: Exception | None  # None: another run has loaded its resources since it was read
    is_refused: bool = False  # for its content, as far as we can tell


@dataclass(kw_only=True)
class _Progress:
    """Of one delivery."""

    load_id: str
    may_bulk: bool
    normalized: Normalized | None = None
    misses: list[Miss] = field(default_factory=list)
    tries: Counter[str] = field(default_factory=Counter)  # by the group that was blamed


class Delivery:
    def __init__(
        self,
        database: TransactionalDatabase,
        scratch: Scratch,
        history: History,
        refresh_mend: str,
        cancellation: Cancellation,
        on_drift: OnDrift,
    ) -> None:
        self._database = database
        self._scratch = scratch
        self._history = history
        self._refresh_mend = refresh_mend
        self._cancellation = cancellation
        self._on_drift = on_drift
        self._settings = load_settings(scratch.pipeline)
        self._own_loads: set[str] = set()
        # What we last saw. If it is out of date, the next commit finds out.
        self.last_seen: Stored | None = None

    def stored(self, schema: Schema, *, fresh: bool = False) -> Stored:
        if not fresh and self.last_seen and self.last_seen.source == schema.name:
            return self.last_seen
        with as_step(self._database.pipeline, "sync"):
            database = self._database.for_schema(schema)
            with database.connected():
                self.last_seen = Records(database).read()
        return self.last_seen

    def confirm(self, batch: Batch) -> None:
        """Ask the destination about a COMMIT whose answer never came."""
        if not (sent := batch.manifest.sent):
            return
        if self._has_committed(batch.schema, sent.load_id):
            groups = [group for group in batch.read.groups if group.name in sent.groups]
            self._note_loaded(batch, groups, sent.load_id, sent.table_rows)
        else:
            batch.save(replace(batch.manifest, sent=None))

    def confirm_earlier_pod(self, schema: Schema) -> None:
        if load := self._history.in_doubt:
            if self._has_committed(schema, load.id):
                self._history.note_load(load)
            else:
                self._history.note_doubt(None)

    def _has_committed(self, schema: Schema, load_id: str) -> bool:
        with as_step(self._database.pipeline, "sync"):
            database = self._database.for_schema(schema)
            # Under the lock, since the server may still be committing.
            with database.connected(), database.transaction():
                records = Records(database)
                self.last_seen = records.read()
                return records.has_load(load_id)

    def deliver(self, batch: Batch, groups: Sequence[Group], *, is_new: bool = False) -> list[Miss]:
        """Commit the groups, leaving out each that fails, until the rest is in."""
        progress = _Progress(
            load_id=batch.id if is_new else self._later_id(batch, groups),
            may_bulk=self._database.loads_in_bulk,
        )
        while groups := self._remaining(batch, groups, progress.misses):
            try:
                self._try(batch, groups, progress)
            except Moved as moved:
                self.stored(batch.schema, fresh=True)
                progress.misses += [Miss(group, None) for group in moved.groups]
            except Retyped:
                self.stored(batch.schema, fresh=True)
                progress.normalized = None
            except BulkFailed:
                progress.normalized, progress.may_bulk = None, False
            except Exception as error:
                if is_interrupt(error) or self._cancellation.is_requested():
                    raise
                if not self._account_for(error, batch, groups, progress):
                    self.stored(batch.schema, fresh=True)  # raises in an outage
                    left = self._remaining(batch, groups, progress.misses)
                    return progress.misses + [m for g in left for m in self.deliver(batch, [g])]
        return progress.misses

    def _try(self, batch: Batch, groups: Sequence[Group], progress: _Progress) -> None:
        if not progress.normalized:
            stored = self.stored(batch.schema).schema
            progress.normalized = normalize(
                self._scratch, batch, groups, stored, progress.load_id, may_bulk=progress.may_bulk
            )
        self._check_drift(batch, groups, progress.normalized)
        self._commit(batch, groups, progress.normalized)

    def _account_for(
        self, error: Exception, batch: Batch, groups: Sequence[Group], progress: _Progress
    ) -> bool:
        """Allow another try, or note the group that missed. False if no one group is to blame."""
        culprit = blame.culprit(batch.schema, groups, error)
        name = culprit.name if culprit else ""
        progress.tries[name] += 1
        if progress.normalized and blame.may_pass(self._settings, error, progress.tries[name]):
            return True
        failure = blame.failure(
            self._database.pipeline, self._settings, progress.load_id, error, progress.tries[name]
        )
        if culprit:
            progress.misses.append(Miss(culprit, failure, is_refused=True))
            return True
        left = self._remaining(batch, groups, progress.misses)
        if len(left) == 1:
            progress.misses.append(Miss(left[0], failure, is_refused=blame.is_terminal(error)))
        return len(left) <= 1

    def _remaining(self, batch: Batch, groups: Sequence[Group], misses: list[Miss]) -> list[Group]:
        self.confirm(batch)
        missed = {miss.group.name for miss in misses}
        return [group for group in batch.current(groups) if group.name not in missed]

    def _later_id(self, batch: Batch, groups: Sequence[Group]) -> str:
        """Each commit has an id of its own."""
        if any(group.recovery is Recovery.KEYED for group in groups):
            # It stays in the order of the reads, by which a newer row wins over a held one.
            return batch.id + create_load_id().replace(".", "")
        return id_above(max(self.stored(batch.schema).last_load, batch.id), create_load_id())

    def _check_drift(self, batch: Batch, groups: Sequence[Group], normalized: Normalized) -> None:
        is_own = batch.read.source == self._database.client.schema.name
        if (self._on_drift if is_own else batch.read.on_drift) == "fail":
            known = columns_of(self.stored(batch.schema).schema)
            for group in groups:
                if refusal := refusal_of([group], known, normalized.package.schema):
                    raise TableFailed(group.tables[0], None, refusal)

    def _commit(self, batch: Batch, groups: Sequence[Group], normalized: Normalized) -> None:
        package, scratch, began = normalized.package, self._scratch, datetime.now(UTC)
        if not self._database.ddl_rolls_back:
            groups = self._clear_first(batch, groups)
        roots, load_id = tables_of(groups), package.load_id
        files = [job for job in package.jobs() if job.root in roots]
        rows = {
            job.name.table_name: normalized.table_rows.get(job.name.table_name, 0) for job in files
        }
        sent = SentCommit(load_id=load_id, groups=[g.name for g in groups], table_rows=rows)
        commit = Commit(
            db=self._database.for_schema(package.schema),
            batch=batch,
            groups=groups,
            jobs=files,
            load_id=load_id,
            base=normalized.base,
            is_bulk=normalized.is_bulk,
            own_loads=self._own_loads,
            refresh_mend=self._refresh_mend,
            cancellation=self._cancellation,
        )

        def before_commit() -> None:
            batch.save(replace(batch.manifest, sent=sent))
            self._history.note_doubt(_load_of(batch, groups, load_id, rows))

        def load() -> object:
            with configured(scratch.pipeline), jobs.loading(scratch.normalized_packages, load_id):
                self.last_seen = commit.run(before_commit)
            if not batch.manifest.sent:
                return None  # there was nothing to write
            info = scratch.archive(package, files, commit.db.client, began)
            self._database.log.info("%s", info)
            return info

        traced(scratch.pipeline, "load", load)
        self._note_loaded(batch, groups, load_id, rows)

    def _clear_first(self, batch: Batch, groups: Sequence[Group]) -> list[Group]:
        """A DROP will commit on its own, so first commit that the rows and cursors are gone."""
        for group in groups:
            if group.drops and group.versions:
                kept = () if group.refresh == "drop_sources" else (SOURCE_LEVEL,)
                cleared = {key: was if key in kept else {} for key, was in group.before.items()}
                stored = self.stored(batch.schema)
                if stored.schema:
                    self.last_seen = Commit(
                        db=self._database.for_schema(stored.schema),
                        batch=batch,
                        groups=[replace(group, refresh="drop_data", after=cleared, reruns={})],
                        jobs=[],
                        load_id=id_above(max(stored.last_load, batch.id), create_load_id()),
                        base=version_of(stored.schema),
                        own_loads=self._own_loads,
                        refresh_mend=self._refresh_mend,
                        cancellation=self._cancellation,
                    ).run(lambda: None)
                    batch.update(replace(group, before=cleared, versions={}))
        return batch.current(groups)

    def _note_loaded(
        self, batch: Batch, groups: Sequence[Group], load_id: str, table_rows: dict[str, int]
    ) -> None:
        self._own_loads.add(load_id)
        self._history.note_load(_load_of(batch, groups, load_id, table_rows))
        batch.remove(groups)


def _load_of(batch: Batch, groups: Sequence[Group], load_id: str, rows: dict[str, int]) -> Load:
    read = replace(batch.read, groups=list(groups))
    return Load(id=load_id, has_jobs=bool(rows), read=read, table_rows=rows)
