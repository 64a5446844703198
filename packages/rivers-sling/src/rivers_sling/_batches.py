"""Splits jobs over sling processes. One process slows down as its streams add up."""

import math
import re
from collections.abc import Sequence
from dataclasses import dataclass
from pathlib import PurePosixPath

from rivers_sling._document import Config
from rivers_sling._plan import Job
from rivers_sling._stream import SlingStream, mode_of, option, plain_name, setting, sql_of
from rivers_sling._windows import REPLACING_MODES

BATCH_SIZE = 16
SINGLE_WRITERS = ("sqlite", "duckdb", "ducklake")


@dataclass(frozen=True)
class Batching:
    """What a replication's batches depend on."""

    config: Config
    source_kind: str
    target_kind: str
    migrates_schema: bool

    def split(self, jobs: Sequence[Job], workers: int) -> list[list[Job]]:
        """Batches in file order."""
        is_whole = self._needs_one_process(jobs)
        count = 1 if is_whole else workers * math.ceil(len(jobs) / workers / BATCH_SIZE)
        size = math.ceil(len(jobs) / max(count, 1))
        batches: list[list[Job]] = []
        names: set[str] = set()
        for job in jobs:
            fits = batches and len(batches[-1]) < size and plain_name(job.name) not in names
            if not (fits and (is_whole or self._go_together(batches[-1][-1], job))):
                batches.append([])
                names.clear()
            batches[-1].append(job)
            names.add(plain_name(job.name))
        return batches

    def is_serial(self, jobs: Sequence[Job]) -> bool:
        """Whether running batches side by side could change the result."""
        return (
            self.target_kind in SINGLE_WRITERS
            or self.source_kind in ("duckdb", "ducklake")  # its readers exclude each other too
            or self._needs_one_process(jobs)
            or any(has_side_effects(job.stream) for job in jobs)
            or _reads_what_another_writes(jobs)
        )

    def tables_to_lock(self, batch: Sequence[Job]) -> set[str]:
        """Empty where the whole target takes one writer."""
        if self.target_kind in SINGLE_WRITERS:
            return set()
        temps = {option(job.stream, "target_options", "table_tmp") for job in batch}
        return {target_of(job.stream) for job in batch} | set(filter(None, temps))

    def variables(self, batch: Sequence[Job]) -> dict[str, str]:
        """The settings that these jobs need, which sling takes only for a whole process."""
        variables = {"SLING_ALLOW_EMPTY": str(any(map(self._writes_when_empty, batch))).lower()}
        if any(job.needs_utc for job in batch):
            variables["PGTZ"] = "UTC"
        return variables

    def _writes_when_empty(self, job: Job) -> bool:
        """Whether the job wants SLING_ALLOW_EMPTY, without which sling keeps the old rows."""
        is_harmless = {self.source_kind, self.target_kind}.isdisjoint({"file", "api"})
        return mode_of(job.stream) in REPLACING_MODES or (
            is_harmless and not has_side_effects(job.stream)
        )

    def _go_together(self, one: Job, other: Job) -> bool:
        # A name that sling may garble in its log runs alone, where no name is needed.
        names = one.name + other.name
        is_clear = names.isprintable() and not re.search(r"%|\||://.*@|\(part-", names)
        return is_clear and self.variables([one]) == self.variables([other])

    def _needs_one_process(self, jobs: Sequence[Job]) -> bool:
        """Hooks run once and share state; the others share a reader or reorder their streams."""
        return bool(
            self.config.get("hooks")
            or self.source_kind == "api"
            or self.migrates_schema
            or any(
                setting(j.stream, "hooks") or mode_of(j.stream) == "change-capture" for j in jobs
            )
        )


def has_side_effects(stream: SlingStream) -> bool:
    sql = (option(stream, "target_options", key) for key in ("pre_sql", "post_sql"))
    return bool(setting(stream, "hooks") or any(sql))


def target_of(stream: SlingStream) -> str:
    """The stream's `object`, near enough to tell which streams may share one."""
    name = plain_name(stream.name)
    *schema, table = name.split(".")
    values = {
        "stream_table": table,
        "stream_schema": "".join(schema[-1:]),
        "stream_name": name,
        "stream_file_name": PurePosixPath(name).stem.removesuffix(".csv"),
    }
    target = plain_name(str(setting(stream, "object") or ""))
    # A variable that we do not know stays, so such streams count as sharing a target.
    target = re.sub(r"\{(\w+?)(?:_lower|_upper)?\}", lambda f: values.get(f[1], f[0]), target)
    return re.sub(r"[^\w.{}]", "_", target)


def _reads_what_another_writes(jobs: Sequence[Job]) -> bool:
    writers: dict[str, set[str]] = {}
    for job in jobs:
        target = target_of(job.stream)
        for spelling in (target, target.rpartition(".")[2]):
            writers.setdefault(spelling, set()).add(job.name)
    for job in jobs:
        text = plain_name(f"{sql_of(job.stream) or job.name} {setting(job.stream, 'where') or ''}")
        words = {*re.findall(r"[\w.]+", text), re.sub(r"[^\w.]", "_", plain_name(job.name))}
        if any(writers.get(word, set()) - {job.name} for word in words):
            return True
    return False
