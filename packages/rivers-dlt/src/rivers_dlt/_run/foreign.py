"""What is known of a package that another program extracted: plain dlt, or rivers-dlt 0.1.0."""

from dataclasses import dataclass, field
from pathlib import Path

import dlt
from dlt.common import json
from dlt.common.schema.utils import has_column_with_prop
from pydantic import TypeAdapter

from rivers_dlt._dlt.packages import Package
from rivers_dlt._dlt.state import SourceState, position_of
from rivers_dlt._plan.reads import Group, Recovery
from rivers_dlt.errors import PendingPackageError

_JOURNAL = "rivers_journal.json"


def guess_groups(
    package: Package | None, before: SourceState, after: SourceState, *, is_alone: bool
) -> list[Group]:
    """One group for each resource if all can be read again, which only their tables show."""
    changed = {key for key in before | after if position_of(before, key) != position_of(after, key)}
    rows: dict[str, dict[str, int]] = {}
    can_read_again = is_alone
    for root in {*(job.root for job in package.jobs()), *package.cleared_roots} if package else ():
        table = package.schema.tables.get(root, {}) if package else {}
        rows.setdefault(table.get("resource") or root, {})[root] = 0
        can_read_again &= table.get("write_disposition") == "replace" or (
            bool(table) and has_column_with_prop(table, "incremental", True)
        )

    def group(names: set[str], keys: set[str]) -> Group:
        own = {name: rows.get(name, {}) for name in sorted(names)}
        return Group(
            rows=own,
            tables=sorted({table for tables in own.values() for table in tables}),
            recovery=Recovery.CURSOR if can_read_again else Recovery.KEEP,
            has_position=can_read_again or not rows,
            before={key: position_of(before, key) for key in keys},
            after={key: position_of(after, key) for key in keys},
            writes={name: list(tables) for name, tables in own.items() if tables},
            refresh=package.refresh if package else None,
        )

    # A cursor that moved without rows of its own may feed any of the tables.
    if can_read_again and all(_is_idle(before, after, key) for key in changed - rows.keys()):
        return [group({name}, changed & {name}) for name in rows]
    return [group(set(rows) or changed, changed)] if rows or changed else []


def _is_idle(before: SourceState, after: SourceState, key: str) -> bool:
    """Whether the only change is a new cursor that has seen no row."""
    position = position_of(after, key)
    cursors = position.pop("incremental", {}).values()
    is_new = not position and not position_of(before, key)
    return is_new and all(cursor["last_value"] == cursor["initial_value"] for cursor in cursors)


@dataclass(frozen=True)
class _Family:
    rows: dict[str, dict[str, int]]
    tables: list[str]
    rereadable: bool
    before: SourceState
    after: SourceState
    failed: bool


@dataclass(frozen=True)
class Journal:
    """Format 1: what 0.1.0 wrote down about its pending package."""

    load_ids: list[str]
    dataset: str
    families: list[_Family]
    refresh: str | None = None
    job_rows: dict[str, int] = field(default_factory=dict)  # by "table.file"
    counts_before: dict[str, int] = field(default_factory=dict)  # of tables without load ids

    @property
    def load_id(self) -> str:
        return self.load_ids[0]

    @classmethod
    def read(cls, pipeline: dlt.Pipeline, *, is_needed: bool) -> "Journal | None":
        path = Path(pipeline.working_dir, _JOURNAL)
        if not path.exists():
            return None
        try:
            return TypeAdapter(cls).validate_python(json.typed_loadb(path.read_bytes()))
        except ValueError as error:
            if is_needed:
                raise PendingPackageError(
                    f"{path} is damaged. Restore it, or delete it to have its package treated "
                    "like one that plain dlt left."
                ) from error
        path.unlink()
        return None

    @staticmethod
    def delete(pipeline: dlt.Pipeline) -> None:
        Path(pipeline.working_dir, _JOURNAL).unlink(missing_ok=True)

    def groups(self, *, is_undone: bool) -> list[Group]:
        groups = []
        for family in self.families:
            # Such a family has no rows in the destination, but a refresh may have cleared it.
            is_out = is_undone or family.failed
            if is_out and not self.refresh:
                continue
            after = {} if is_out else family.after
            group = Group(
                rows={name: {} if is_out else rows for name, rows in family.rows.items()},
                tables=family.tables,
                recovery=Recovery.CURSOR if family.rereadable else Recovery.KEEP,
                has_position=family.rereadable,
                before={key: position_of(family.before, key) for key in family.before},
                after={key: position_of(after, key) for key in family.before},
                writes={name: list(rows) for name, rows in family.rows.items() if rows},
                refresh=self.refresh,
            )
            groups.append(group)
        return groups
