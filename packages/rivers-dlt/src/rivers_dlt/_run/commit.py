"""One transaction: the check that nothing has moved, the tables, the rows, the state, the load."""

from collections.abc import Callable, Collection, Iterator, Sequence
from contextlib import ExitStack, contextmanager
from dataclasses import dataclass
from functools import cached_property
from pathlib import Path

from dlt.common.schema import Schema
from dlt.common.schema.typing import TTableSchema

from rivers_dlt._databases import TransactionalDatabase
from rivers_dlt._dlt import bulk, jobs
from rivers_dlt._dlt.packages import Job
from rivers_dlt._dlt.schema import loaded_chain_of
from rivers_dlt._dlt.state import STAMP, SourceState, Stamp, stamp_of
from rivers_dlt._plan.reads import Group, Recovery, tables_of
from rivers_dlt._plan.schemas import merge, version_of
from rivers_dlt._run import tables
from rivers_dlt._run.deletes import delete_outdated
from rivers_dlt._run.held import Batch
from rivers_dlt._run.records import Records, Stored
from rivers_dlt._run.reruns import Rerun, rerun_tables, windows_table
from rivers_dlt._run.stopping import check
from rivers_dlt._shared.cancel import Cancellation
from rivers_dlt._shared.policy import is_interrupt
from rivers_dlt.errors import CancelledError, RefusedError


class Moved(Exception):
    """Another run has loaded these groups' resources since they were read."""

    def __init__(self, groups: Sequence[Group]) -> None:
        self.groups = groups


class Retyped(Exception):
    """Another run has added one of our new columns, with another type."""


class BulkFailed(Exception):
    """dlt's own INSERT may still succeed, as on a view, and else has the error that users know."""


class TableFailed(Exception):
    """Raised from the error that one table caused."""

    def __init__(self, root: str, path: Path | None, error: Exception) -> None:
        self.root, self.path, self.error = root, path, error


@dataclass(frozen=True, kw_only=True)
class Commit:
    db: TransactionalDatabase  # for the normalized schema
    batch: Batch
    groups: Sequence[Group]
    jobs: Sequence[Job]  # normalized
    load_id: str
    base: str  # the stored schema version that they were normalized on
    own_loads: Collection[str]  # these do not count as another run's
    refresh_mend: str
    cancellation: Cancellation
    is_bulk: bool = False  # whether the INSERT files are `BulkFile`s

    def run(self, before_commit: Callable[[], None]) -> Stored:
        db = self.db
        if self.jobs:
            names = [job.name for job in self.jobs]
            db.client.verify_schema({name.table_name for name in names}, names)
        with db.connected(), db.transaction(staging=bool(self._staged)):
            records = Records(db)
            stored = records.read()
            self._check_state(stored)
            schema = db.client.schema = self._schema_after(stored)
            existing = db.columns(self._table_names(schema))
            self._check_tables(stored, existing)
            state = self._state_after(stored, existing)
            wanted = self._wanted_tables(schema)
            if state == stored.source_state and not tables.outdated(wanted, existing):
                return stored

            records.create_tables()
            if dropped := tables_of(group for group in self.groups if group.drops):
                tables.drop(db, dropped, stored.schema)
                existing = db.columns(self._table_names(schema))
            tables.migrate(db, wanted, existing, stored.schema)
            if version_of(schema) != version_of(stored.schema):
                records.write_schema(schema)
            self._load_rows()
            written = records.write_load(stored, state, schema, self.load_id, self.batch.read.id)
            check(self.cancellation)
            before_commit()
        return written

    def _check_state(self, stored: Stored) -> None:
        state = stored.source_state

        def has_moved(group: Group) -> bool:
            return group.has_moved(state) or any(
                stamp_of(state, name).version not in (was, *self.own_loads)
                for name, was in group.versions.items()
            )

        if moved := list(filter(has_moved, self.groups)):
            raise Moved(moved)

    def _schema_after(self, stored: Stored) -> Schema:
        ours = self.db.client.schema
        merged = merge(ours, self.base, stored.schema, self.groups, self.batch.schema)
        if merged.is_retyped and self.batch.manifest.table_rows is None:
            raise Retyped
        return merged.schema

    def _check_tables(self, stored: Stored, existing: tables.Columns) -> None:
        """A cursor would skip the old rows of a table that is gone."""
        state = stored.source_state
        stamped = {table for name in state for table in stamp_of(state, name).tables}
        for group in self.groups:
            if group.refresh or not stored.schema:
                continue
            for root in group.cursor_tables:
                lost = [t for t in loaded_chain_of(stored.schema, root) if t not in existing]
                if lost and (root in stamped or any(group.before.values())):
                    refusal = RefusedError(
                        f"Table {self.db.display_name(lost[0])} is gone, and its cursor would "
                        f"skip the rows that it held. To load them again, {self.refresh_mend}."
                    )
                    raise TableFailed(root, None, refusal)

    def _state_after(self, stored: Stored, existing: tables.Columns) -> SourceState:
        state = stored.source_state
        for group in self.groups:
            for key, position in group.after.items():
                if position != group.before[key]:
                    kept = {STAMP: state[key][STAMP]} if key and STAMP in state.get(key, {}) else {}
                    state[key] = position | kept
            chains = (loaded_chain_of(self.db.client.schema, root) for root in group.tables)
            is_remade = any(table not in existing for chain in chains for table in chain)
            for name in group.rows:
                stamp = stamp_of(state, name)
                has_changed = name in group.writes or (is_remade and stamp.tables)
                written = {*group.writes.get(name, ())}
                if name in group.empty_tables:
                    written.add(group.empty_tables[name]["name"])
                read = Stamp(**group.stamps[name]) if name in group.stamps else stamp
                # Other runs may have added tables and keys since the read.
                changed = read._replace(
                    version=self.load_id if has_changed else stamp.version,
                    tables=tuple(sorted({*stamp.tables, *written})),
                    keys=tuple(sorted({*read.keys, *(() if group.refresh else stamp.keys)})),
                )
                if changed.stored() != stamp.stored():
                    state[name] = state.get(name, {}) | {STAMP: changed.stored()}
        return state

    def _wanted_tables(self, schema: Schema) -> list[TTableSchema]:
        wanted = {
            table["name"]: table for group in self.groups for table in group.empty_tables.values()
        }
        for root in sorted(tables_of(self.groups)):
            wanted |= {name: schema.tables[name] for name in loaded_chain_of(schema, root)}
        if any(rerun_tables(group, schema) for group in self.groups):
            return [*wanted.values(), windows_table(schema)]
        return list(wanted.values())

    def _table_names(self, schema: Schema) -> list[str]:
        return [str(table["name"]) for table in self._wanted_tables(schema)]

    def _load_rows(self) -> None:
        db, schema = self.db, self.db.client.schema
        staged = [name for root in self._staged for name in loaded_chain_of(schema, root)]
        with ExitStack() as cleanup:
            followups: dict[str, list[Path]] = {}
            if staged:
                with db.client.with_staging_dataset():
                    wanted = [schema.tables[name] for name in staged]
                    tables.migrate(db, wanted, db.columns(staged), None)
            for root in self._staged:
                with _blamed_on(root):
                    followups[root] = jobs.followups(db.client, root)
                    for path in followups[root]:
                        cleanup.callback(path.unlink)
                        db.prepare_followup(path)
            db.keep_ddl()

            self._empty_staging(staged)  # dlt's own loader leaves rows there
            for group in self.groups:
                for root in group.tables:
                    self._load_table(group, root, followups.get(root, []))
            self._empty_staging(staged)

    def _load_table(self, group: Group, root: str, followups: Sequence[Path]) -> None:
        db, client = self.db, self.db.client
        own_jobs = self._jobs_by_root.get(root, [])
        with _blamed_on(root, own_jobs[0].path if own_jobs else None):
            is_replaced = root in self._changing and client.should_truncate_table_before_load(root)
            if is_replaced or group.refresh == "drop_data":
                # Unlike TRUNCATE, this lets readers go on seeing the old rows.
                for name in reversed(loaded_chain_of(client.schema, root)):
                    db.query(f"DELETE FROM {db.table(name)} WHERE 1 = 1")
            if own_jobs and root in rerun_tables(group, client.schema):
                rerun = Rerun(db=db, read=self.batch.read, group=group, root=root)
                rerun.replace_earlier(self.load_id)
        for job in own_jobs:
            if self.cancellation.is_requested():
                raise CancelledError
            with _blamed_on(root, job.path), ExitStack() as dataset:
                if root in self._staged:
                    dataset.enter_context(client.with_staging_dataset())
                self._run_job(job)
        for path in followups:
            with _blamed_on(root, own_jobs[0].path):
                if group.recovery is Recovery.KEYED and not group.versions:
                    delete_outdated(db, root, self.load_id)
                jobs.run_job(client, path, root, self.load_id)

    def _run_job(self, job: Job) -> None:
        if not (self.is_bulk and job.name.file_format == bulk.FORMAT):
            jobs.run_job(self.db.client, job.path, job.name.table_name, self.load_id)
            return
        try:
            self.db.load_in_bulk(job.name.table_name, bulk.BulkFile(job.path))
        except Exception as error:
            if is_interrupt(error):
                raise
            raise BulkFailed from error

    def _empty_staging(self, names: Sequence[str]) -> None:
        if names:
            with self.db.client.with_staging_dataset():
                self.db.sql.truncate_tables(*names)

    @cached_property
    def _jobs_by_root(self) -> dict[str, list[Job]]:
        by_root: dict[str, list[Job]] = {}
        # Parents first, for a user's foreign keys.
        for job in sorted(self.jobs, key=lambda job: job.name.table_name):
            by_root.setdefault(job.root, []).append(job)
        return by_root

    @cached_property
    def _staged(self) -> list[str]:
        is_staged = self.db.client.should_load_data_to_staging_dataset
        return [root for root in self._jobs_by_root if root in self._changing and is_staged(root)]

    @cached_property
    def _changing(self) -> set[str]:
        """The tables with jobs that do more than append. dlt is slow to answer for each."""
        tables = self.db.client.schema.tables
        return {r for r in self._jobs_by_root if tables[r].get("write_disposition") != "append"}


@contextmanager
def _blamed_on(root: str, path: Path | None = None) -> Iterator[None]:
    try:
        yield
    except BulkFailed:
        raise
    except Exception as error:
        raise TableFailed(root, path, error) from error
