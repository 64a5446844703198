"""Turns the packages that plain dlt or rivers-dlt 0.1.0 left pending into held rows.

Both commit job by job, so part of a package may be in the destination. That part is left out.
"""

import shutil
from collections import Counter
from collections.abc import Sequence
from dataclasses import dataclass, replace
from pathlib import Path

from dlt.common.schema.utils import get_first_column_name_with_prop

from rivers_dlt._databases import TransactionalDatabase
from rivers_dlt._databases.base import marks
from rivers_dlt._dlt.packages import COMPLETED, FOLDERS, STARTED, Job, Package
from rivers_dlt._dlt.schema import is_repeatable, load_id_column
from rivers_dlt._dlt.state import SourceState, source_state
from rivers_dlt._plan.reads import Group, Read, Recovery, tables_of
from rivers_dlt._plan.schemas import version_of
from rivers_dlt._run.delivery import Delivery
from rivers_dlt._run.foreign import Journal, guess_groups
from rivers_dlt._run.held import HeldRows
from rivers_dlt._run.records import Records, id_above


def adopt_leftovers(database: TransactionalDatabase, delivery: Delivery, held: HeldRows) -> None:
    home = database.pipeline
    packages = Package.pending(home)
    journal = Journal.read(home, is_needed=bool(packages))
    aborted = _last_if_aborted(Path(home.working_dir, FOLDERS["loaded"]))
    if not (packages or journal or aborted) or (journal and journal.dataset != home.dataset_name):
        return
    stored = delivery.stored(database.client.schema)
    # Otherwise another machine has loaded since, or dlt has rewound the working directory.
    is_ahead = home.state["_state_version"] > stored.state.get("_state_version", -1)
    if aborted and is_ahead:  # before 1.30, dlt files a refused package away and keeps its cursors
        packages.insert(0, aborted)
    if journal and journal.load_id not in [package.load_id for package in packages]:
        packages[:0] = filter(None, [Package.find(home, journal.load_id)])

    with_rows = [package for package in packages if package.jobs() or package.refresh]
    for package in with_rows:
        name = package.schema.name
        siblings = [other for other in with_rows if other.schema.name == name]
        if journal and journal.load_id == package.load_id:
            groups = journal.groups(is_undone=package.status == "aborted" and not is_ahead)
        else:
            # The state is that after the source's last package.
            state = home.state if is_ahead and package is siblings[-1] else stored.state
            before, after = source_state(stored.state, name), source_state(state, name)
            groups = guess_groups(package, before, after, is_alone=len(siblings) == 1)
            if not is_ahead:
                groups = [group for group in groups if not group.can_be_read_again]
        _Leftover(database.for_schema(package.schema), package, journal).hold(
            groups, delivery, held
        )
    if is_ahead and packages and not with_rows and not journal:
        _hold_state(database, delivery, held, packages[0].load_id)

    # What a kill leaves of this is adopted again, to the same effect.
    Journal.delete(home)
    for package in sorted(packages, key=lambda package: package in with_rows):
        if package.status != "loaded":
            shutil.rmtree(package.path)


def _last_if_aborted(folder: Path) -> Package | None:
    last = max(folder.glob("*"), default=None)
    return Package(last) if last and Package(last).status == "aborted" else None


def _hold_state(
    database: TransactionalDatabase, delivery: Delivery, held: HeldRows, load_id: str
) -> None:
    """The rows of a second source have loaded, and the package with their state has not."""
    home = database.pipeline
    for number, name in enumerate(home.schema_names):
        stored = delivery.stored(home.schemas[name])
        after: SourceState = source_state(home.state, name)
        groups = guess_groups(None, stored.source_state, after, is_alone=False)
        read = Read(id=load_id, source=name, dataset=home.dataset_name, groups=groups)
        if groups and stored.schema and (held_id := f"{load_id}{number}") not in _ids(held):
            held.add(held_id, read, stored.schema, [], base=version_of(stored.schema))


def _ids(held: HeldRows) -> set[str]:
    return {name for batch in held.batches for name in (batch.id, batch.read.id)}


@dataclass(frozen=True)
class _Leftover:
    db: TransactionalDatabase
    package: Package
    journal: Journal | None

    def hold(self, groups: Sequence[Group], delivery: Delivery, held: HeldRows) -> None:
        package, schema = self.package, self.package.schema
        if package.load_id in _ids(held):
            return
        jobs = [job for job in package.jobs() if job.name.file_format not in ("sql", "reference")]
        with self.db.connected():
            is_recorded = Records(self.db).has_load(package.load_id)
            landed = [job for job in jobs if is_recorded or self._has_landed(job)]
        touched = {job.root for job in landed}
        kept = [
            replace(group, recovery=Recovery.KEEP, refresh=None if is_recorded else group.refresh)
            for group in groups
            if not group.can_be_read_again
            or touched.intersection(group.tables)
            or (group.refresh and package.has_begun)
        ]
        if len(kept) < len(groups) or not kept:
            self.db.log.info(
                "Aborting load package %s, as far as it can be read again.", package.load_id
            )
        if not kept:
            return
        roots = tables_of(group for group in kept if any(group.rows.values()))
        files = [job for job in jobs if job.root in roots and job not in landed]
        read = Read(
            id=package.load_id,
            source=schema.name,
            dataset=self.db.pipeline.dataset_name,
            groups=kept,
        )
        stored = delivery.stored(schema)
        floor = max([stored.last_load, *(batch.id for batch in held.batches)])
        rows = None if package.status == "extracted" else self._table_rows()
        held.add(
            id_above(floor, package.load_id),
            read,
            schema,
            files,
            base=version_of(stored.schema),
            table_rows=rows,
        )

    def _table_rows(self) -> dict[str, int]:
        rows: Counter[str] = Counter()
        for job, count in self._job_rows().items():
            rows[job.partition(".")[0]] += count
        return dict(rows)

    def _job_rows(self) -> dict[str, int]:
        """By "table.file"."""
        load_id, trace = self.package.load_id, self.db.pipeline.last_trace
        if self.journal and self.journal.load_id == load_id and self.journal.job_rows:
            return self.journal.job_rows
        info = trace.last_normalize_info if trace else None
        return {
            ".".join(job.split(".")[:2]): written.items_count
            for metrics in (info.metrics.get(load_id, ()) if info else ())
            for job, written in metrics["job_metrics"].items()
        }

    def _has_landed(self, job: Job) -> bool:
        """Whether loading the file would repeat its rows."""
        package, schema = self.package, self.package.schema
        root, table = schema.tables[job.root], schema.tables.get(job.name.table_name, {})
        if not package.has_begun or package.refresh or is_repeatable(root):
            return False
        if root["write_disposition"] == "merge":  # without a key, it appends the whole chain
            if load_id_column(schema) in root["columns"]:
                return self._count(job.root, load_id_column(schema), [package.load_id]) > 0
            merges = (
                j for j in package.jobs() if j.root == job.root and j.name.file_format == "sql"
            )
            return any(merge.state == COMPLETED for merge in merges)
        if job.state == COMPLETED:
            return True
        # The process may have died between the job's commit and dlt's note of it.
        key = get_first_column_name_with_prop(table, "row_key")
        if key and (keys := job.some_row_keys()):
            return self._count(job.name.table_name, key, keys) > 0
        counts = self.journal.counts_before if self.journal else {}
        if job.state != STARTED or job.root not in counts:
            return False
        done = [j for j in package.jobs() if j.root == job.root and j.state == COMPLETED]
        rows = sum(self._job_rows().get(f"{j.root}.{j.name.file_id}", 0) for j in done)
        return self._count(job.root) > counts[job.root] + rows

    def _count(self, table: str, column: str = "", values: Sequence[str] = ()) -> int:
        db = self.db
        if not db.columns([table]):
            return 0
        condition = f"WHERE {db.column(column)} IN ({marks(values)})" if column else ""
        return int(db.query(f"SELECT COUNT(*) FROM {db.table(table)} {condition}", *values)[0][0])
