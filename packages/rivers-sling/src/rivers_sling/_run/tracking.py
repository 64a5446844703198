"""Gives the loads of one batch their data versions and their drift."""

import hashlib
import secrets
from collections import Counter
from collections.abc import Iterator, Sequence
from dataclasses import replace

from rivers_sling._databases.ledger import Entry, Key, Ledger
from rivers_sling._databases.memory import Memory
from rivers_sling._databases.tested import TestedDatabase
from rivers_sling._plan.jobs import Job, Planner
from rivers_sling._sling.objects import Table, parts_of
from rivers_sling._sling.outcomes import Load
from rivers_sling._sling.shapes import Shape
from rivers_sling._sling.stream import (
    has_side_effects,
    is_wildcard,
    match_of,
    mode_of,
    option,
    setting,
    with_settings,
)


class Tracking:
    """It asks the target only before and after sling runs, and needs the jobs' lock then."""

    def __init__(self, planner: Planner, jobs: Sequence[Job]) -> None:
        self._planner, target = planner, planner.target
        self._ledger: Ledger | Memory
        if isinstance(target, TestedDatabase):
            self._keys = {job: (target.table_of(job.stream), job.output) for job in jobs}
            self._ledger = Ledger(target, set(self._keys.values()))
        else:
            self._keys = {job: (_remembered_as(planner, job), job.output) for job in jobs}
            self._ledger = Memory(target, set(self._keys.values()))
        self._before = dict(self._ledger.entries)
        self._after: dict[Key, Entry] = {}
        self._unended = Counter(self._keys.values())
        self._schemas: dict[str, str] = {}  # that need a ledger, as sling spells them
        # Only the target itself sees every run, so elsewhere no version may repeat.
        self._version = secrets.token_hex(8) if isinstance(self._ledger, Ledger) else ""

    def begin(self) -> None:
        """If we die now, no later run may take the tables for unchanged."""
        known = {table for table, _ in self._before}
        keys = [key for key in self._keys.values() if key[0] in known]
        self._ledger.save({key: self._renewed(self._before.get(key)) for key in keys}, {})

    def has_table(self, job: Job) -> bool:
        return self._keys[job][0] in self._ledger.shapes

    def stored_origin(self, job: Job) -> str:
        stored = self._before.get(self._keys[job])
        return stored.origin if stored else ""

    def has_same_origin(self, job: Job) -> bool:
        return bool(job.origin) and job.origin.split()[:1] == self.stored_origin(job).split()[:1]

    def drift(self, job: Job, load: Load) -> list[str]:
        table, _ = key = self._keys[job]
        if not self.has_table(job):
            return []
        source, stored = self._planner.source, self._before.get(key)
        was = (stored and stored.columns) or self._ledger.shapes[table]
        # A table that sling keeps may have the user's own columns and types.
        is_sources = bool(stored and stored.columns) or mode_of(job.stream) == "full-refresh"
        now = self._columns(load)
        if not (was and now):
            return []
        lines = [f"new column {table.name}.{name} ({now[name]})" for name in now if name not in was]
        if is_sources and source.has_fixed_columns(job.stream):
            lines += [f"vanished column {table.name}.{name}" for name in was if name not in now]
        for name in now if is_sources else ():
            kinds = {was.get(name, ""), now[name]}
            is_guess = source.holds_files and kinds == {"integer", "bigint"}
            if len(kinds) > 1 and all(kinds) and not is_guess:
                lines.append(f"retyped column {table.name}.{name} ({was[name]} to {now[name]})")
        return lines

    def left(self, job: Job) -> list[str]:
        """The tables that have left the job's wildcard."""
        return [f"table {name} has left the wildcard" for _, name in self._left(job)]

    def note(self, job: Job, load: Load) -> Load:
        table, _ = key = self._keys[job]
        entry = self._after.get(key) or self._before.get(key)
        if not (entry and self.has_table(job) and self._is_idle(job, load)):
            entry = self._renewed(entry)
        columns = self._columns(load) or entry.columns
        if not self._planner.source.has_fixed_columns(job.stream):
            columns = {**entry.columns, **columns}
        matches = sorted({*entry.matches, job.name}.intersection(job.matches))
        drift = self.drift(job, load)
        is_seen = self._columns(load) or self.has_same_origin(job)
        origin = job.origin if is_seen and not drift else ""
        self._after[key] = replace(entry, columns=columns, matches=matches, origin=origin)
        for other, name in list(self._left(job)):
            was = self._after.get(other) or self._before[other]
            self._after[other] = replace(was, matches=[n for n in was.matches if n != name])
        self._unended[key] -= 1
        # Without a ledger, a table that sling makes anew still shows its last columns.
        if load.object and (job.matches or origin or mode_of(job.stream) != "full-refresh"):
            self._schemas[table.schema] = ".".join(parts_of(load.object)[:-1])
        entries = self._before | self._after
        versions = sorted(entry.version for (other, _), entry in entries.items() if other == table)
        version = hashlib.sha256(f"{table} {versions}".encode()).hexdigest()[:16]
        return replace(load, version=self._version and version, drift=[*drift, *self.left(job)])

    def end(self) -> None:
        after = self._after.items()
        entries = {key: self._renewed(e) if self._unended[key] else e for key, e in after}
        self._ledger.save(entries, self._schemas)

    def _left(self, job: Job) -> Iterator[tuple[Key, str]]:
        for key, entry in self._before.items() if job.matches else ():
            if key[1] == job.output:
                yield from ((key, name) for name in entry.matches if name not in job.matches)

    def _columns(self, load: Load) -> Shape:
        # sling guesses the types of a file from its rows.
        return load.columns if load.rows or self._planner.source.holds_tables else {}

    def _is_idle(self, job: Job, load: Load) -> bool:
        stream, config = job.stream, self._planner.config
        may_write = has_side_effects(stream) or config.get("hooks")
        may_delete = option(stream, "target_options", "delete_missing")
        is_incremental = mode_of(stream) in ("incremental", "backfill")
        return is_incremental and not (load.rows or may_write or may_delete)

    def _renewed(self, entry: Entry | None) -> Entry:
        return replace(entry, version=self._version) if entry else Entry(version=self._version)


def _remembered_as(planner: Planner, job: Job) -> Table:
    """Without secrets, and with `{partition_key}`, so that the partitions' files are compared."""
    entry = planner.stream_of(job.output)
    stream = match_of(entry, job.name) if is_wildcard(entry) else entry
    masked = planner.client.mask_name(str(setting(stream, "object") or ""))
    return planner.target.table_of(with_settings(stream, object=masked))
