"""For `on_drift="fail"` on dlt's own loader, which takes a package whole or not at all.

We keep the extracted rows that no later read brings. A package with drift can then be aborted,
and each group of its rows can go into a new one once it may load.
"""

from collections.abc import Collection, Sequence
from dataclasses import replace
from pathlib import Path

from rivers_dlt._databases import Database
from rivers_dlt._dlt.packages import Package
from rivers_dlt._dlt.pipelines import extract_files
from rivers_dlt._dlt.schema import columns_of
from rivers_dlt._dlt.state import STAMP, SourceState, source_state
from rivers_dlt._plan.reads import Group, Read, tables_of
from rivers_dlt._plan.schemas import merge
from rivers_dlt._run.held import Batch, HeldRows, SentCommit


class Withheld:
    def __init__(self, database: Database) -> None:
        self._pipeline = pipeline = database.pipeline
        # Beside the working directory, which dlt wipes when a dataset is missing.
        folder = Path(pipeline.pipelines_dir, f"{pipeline.pipeline_name}.held")
        self.rows = HeldRows(folder / database.identity)

    def keep(self, read: Read, package: Package) -> None:
        """Before dlt normalizes the package, which deletes its files."""
        groups = [group for group in read.groups if not group.can_be_read_again]
        is_due = package.status == "extracted" and not package.refresh and not self.has(package)
        if groups and is_due:
            roots = tables_of(groups)
            jobs = [job for job in package.jobs() if job.root in roots]
            self.rows.add(read.id, replace(read, groups=groups), package.schema, jobs, base="")

    def has(self, package: Package) -> bool:
        return any(_packed(batch)[0] == package.load_id for batch in self.rows.batches)

    def release(self, load_ids: Collection[str] = ()) -> None:
        """Forget the rows of these packages, and of any that dlt has begun to load."""
        for batch in self.rows.batches:
            load_id, groups = _packed(batch)
            package = Package.find(self._pipeline, load_id)
            if load_id in load_ids or (package and package.has_begun):
                batch.remove(groups)

    def is_superseded(self, batch: Batch, group: Group) -> bool:
        """Whether another run has read on from the position that the group began at."""
        state = source_state(self._pipeline.state, batch.read.source)
        return group.has_position and group.has_moved(state)

    def repack(self, batch: Batch, groups: Sequence[Group]) -> Read:
        """Put the groups' rows and state into a new extracted package."""
        loaded = self._pipeline.schemas.get(batch.read.source)
        known = columns_of(loaded)

        def restore(state: SourceState, load_id: str) -> SourceState:
            names = [group.name for group in groups]
            sent = SentCommit(load_id=load_id, groups=names, table_rows={})
            batch.save(replace(batch.manifest, sent=sent))
            for group in groups:
                state |= {} if group.has_moved(state) else group.after
                for name, stamp in group.stamps.items():
                    state[name] = state.get(name, {}) | {STAMP: stamp}
            return state

        schema = merge(batch.schema, "", loaded, groups, batch.schema).schema
        load_id = extract_files(self._pipeline, schema, batch.jobs(groups), restore)
        return replace(batch.read, id=load_id, groups=list(groups), known_columns=known)


def _packed(batch: Batch) -> tuple[str, list[Group]]:
    """The last package that has rows of the batch, and their groups."""
    if not (sent := batch.manifest.sent):
        return batch.id, batch.read.groups
    return sent.load_id, [group for group in batch.read.groups if group.name in sent.groups]
