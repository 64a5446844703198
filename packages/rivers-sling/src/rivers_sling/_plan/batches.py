"""Splits jobs over sling processes. One process slows down as its streams add up."""

import math
import os
import re
from collections.abc import Sequence
from dataclasses import dataclass

from rivers_sling._databases import Database
from rivers_sling._plan.jobs import Job
from rivers_sling._sling.document import Config
from rivers_sling._sling.stream import (
    REPLACING_MODES,
    fails_when_empty,
    has_side_effects,
    mode_of,
    plain_name,
    setting,
    sql_of,
)

BATCH_SIZE = 16


@dataclass(frozen=True, kw_only=True)
class Batching:
    """What a replication's batches depend on."""

    config: Config
    source: Database
    target: Database
    migrates_schema: bool

    def split(self, jobs: Sequence[Job], workers: int) -> list[list[Job]]:
        """Batches in file order."""
        is_whole = self._needs_one_process(jobs)
        workers = min(
            workers, max(os.cpu_count() or 1, len(jobs) // self.target.streams_per_process)
        )
        count = 1 if is_whole else workers * math.ceil(len(jobs) / workers / BATCH_SIZE)
        size = math.ceil(len(jobs) / max(count, 1))
        batches: list[list[Job]] = []
        names: set[str] = set()
        for job in jobs:
            fits = batches and len(batches[-1]) < size and plain_name(job.name) not in names
            if not (fits and (is_whole or self._go_together(batches[-1], job))):
                batches.append([])
                names.clear()
            batches[-1].append(job)
            names.add(plain_name(job.name))
        return batches

    def is_serial(self, jobs: Sequence[Job]) -> bool:
        """Whether running batches side by side could change the result."""
        return (
            self.target.takes_one_writer
            or self.source.takes_one_process
            or self._needs_one_process(jobs)
            or any(has_side_effects(job.stream) for job in jobs)
            or self._reads_what_another_writes(jobs)
            or self.target.may_tie({self.target.table_of(job.stream) for job in jobs})
        )

    def is_done_once_loaded(self, batch: Sequence[Job]) -> bool:
        """Whether sling has nothing left to do or to close after the last stream."""
        return (
            all(self.target.is_free_once_loaded(job.stream) for job in batch)
            and not self.source.takes_one_process
            and not self._needs_one_process(batch)
        )

    def variables(self, batch: Sequence[Job]) -> dict[str, str]:
        """The settings that these jobs need, which sling takes only for a whole process."""
        variables = {"SLING_ALLOW_EMPTY": str(any(map(self._writes_when_empty, batch))).lower()}
        for job in batch:
            variables |= job.variables
        return variables

    def _writes_when_empty(self, job: Job) -> bool:
        """Whether the job wants SLING_ALLOW_EMPTY, without which sling keeps the old rows."""
        if fails_when_empty(job.stream):
            return False
        is_harmless = self.source.holds_tables and self.target.holds_tables
        return mode_of(job.stream) in REPLACING_MODES or (
            is_harmless and not has_side_effects(job.stream)
        )

    def _go_together(self, batch: Sequence[Job], other: Job) -> bool:
        if any(job.output in other.after for job in batch):
            return False  # sling would go on after the upstream's failure
        if mode_of(other.stream) == "snapshot":
            table = self.target.table_of(other.stream)
            if any(self.target.table_of(job.stream) == table for job in batch):
                return False  # after a pod's death, the table's size must tell of one job
        one = batch[-1]
        # A name that sling may garble in its log runs alone, where no name is needed.
        names = one.name + other.name
        is_clear = names.isprintable() and not re.search(r"%|\||://.*@|\(part-", names)
        return is_clear and self.variables([one]) == self.variables([other])

    def _needs_one_process(self, jobs: Sequence[Job]) -> bool:
        """Hooks run once and share state; the others share a reader or reorder their streams."""
        return bool(
            self.config.get("hooks")
            or self.source.reads_in_one_process
            or self.migrates_schema
            or any(
                setting(j.stream, "hooks") or mode_of(j.stream) == "change-capture" for j in jobs
            )
        )

    def _reads_what_another_writes(self, jobs: Sequence[Job]) -> bool:
        writers: dict[str, set[str]] = {}
        for job in jobs:
            table = self.target.table_of(job.stream)
            for spelling in (str(table), table.name):
                writers.setdefault(_as_word(spelling), set()).add(job.name)
        for job in jobs:
            text = f"{sql_of(job.stream) or job.name} {setting(job.stream, 'where') or ''}"
            words = {*re.findall(r"[\w.]+", plain_name(text)), _as_word(plain_name(job.name))}
            if any(writers.get(word, set()) - {job.name} for word in words):
                return True
        return False


def _as_word(name: str) -> str:
    return re.sub(r"[^\w.]", "_", name.split("://")[-1].strip("/"))
