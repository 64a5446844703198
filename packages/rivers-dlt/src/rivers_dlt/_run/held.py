"""Extracted rows on disk, from the end of their read until they commit or are dropped."""

import logging
import os
import shutil
from collections.abc import Collection, Iterable, Sequence
from dataclasses import dataclass, replace
from pathlib import Path

from dlt.common import json
from dlt.common.exceptions import DltException
from dlt.common.schema import Schema
from pydantic import TypeAdapter

from rivers_dlt._dlt.packages import Job
from rivers_dlt._dlt.schema import parse
from rivers_dlt._plan.reads import Group, Read, tables_of
from rivers_dlt.errors import PendingPackageError

_FORMAT = 1
_MANIFEST, _SCHEMA, _JOBS = "manifest.json", "schema.json", "jobs"
# An empty file, so that it outlasts damage to the others: some rows cannot be read again.
_IRREPLACEABLE = "irreplaceable"


@dataclass(frozen=True, kw_only=True)
class SentCommit:
    """Written before COMMIT. Only the destination knows whether that went through."""

    load_id: str
    groups: list[str]
    table_rows: dict[str, int]


@dataclass(frozen=True, kw_only=True)
class Manifest:
    read: Read  # with the groups that are still held
    base: str  # the stored schema version that the read began with
    sizes: dict[str, int]
    table_rows: dict[str, int] | None = None  # for files that are normalized already
    sent: SentCommit | None = None


class Batch:
    """The held rows of one read. The folder's name is a load id that orders it among all loads."""

    def __init__(self, folder: Path, manifest: Manifest, schema: Schema) -> None:
        self.folder = folder
        self.manifest = manifest
        self.schema = schema

    @property
    def id(self) -> str:
        return self.folder.name

    @property
    def read(self) -> Read:
        return self.manifest.read

    def jobs(self, groups: Iterable[Group]) -> list[Job]:
        roots = tables_of(groups)
        jobs = (Job.at(self.folder / _JOBS / name, self.schema) for name in self.manifest.sizes)
        return [job for job in jobs if job.root in roots]

    def damaged_file(self, group: Group) -> Path | None:
        paths = (job.path for job in self.jobs([group]))
        sizes = self.manifest.sizes
        return next((p for p in paths if not p.exists() or p.stat().st_size != sizes[p.name]), None)

    def current(self, groups: Iterable[Group]) -> list[Group]:
        """Those of the groups that are still held, as they are now."""
        names = {group.name for group in groups}
        return [group for group in self.read.groups if group.name in names]

    def update(self, changed: Group) -> None:
        groups = [changed if group.name == changed.name else group for group in self.read.groups]
        self.save(replace(self.manifest, read=replace(self.read, groups=groups)))

    def remove(self, groups: Collection[Group]) -> None:
        """Only once no commit is in doubt."""
        if not groups:
            return
        names, jobs = {group.name for group in groups}, self.jobs(groups)
        read = replace(self.read, groups=[g for g in self.read.groups if g.name not in names])
        if read.groups:
            self.save(replace(self.manifest, read=read, sent=None))
            for job in jobs:
                job.path.unlink(missing_ok=True)
        else:
            (self.folder / _MANIFEST).unlink()
            self.manifest = replace(self.manifest, read=read, sent=None)
            shutil.rmtree(self.folder)

    def save(self, manifest: Manifest) -> None:
        draft = self.folder / f"{_MANIFEST}.new"
        with draft.open("wb") as file:
            file.write(json.typed_dumpb({"format": _FORMAT, **vars(manifest)}))
            if not all(group.can_be_read_again for group in manifest.read.groups):
                file.flush()
                os.fsync(file.fileno())
        draft.replace(self.folder / _MANIFEST)
        self.manifest = manifest


class HeldRows:
    """The batches of one pipeline for one destination, oldest first."""

    def __init__(self, folder: Path) -> None:
        self._folder = folder
        self._batches: list[Batch] = []

    @property
    def batches(self) -> list[Batch]:
        return [batch for batch in self._batches if batch.read.groups]

    def of(self, source: str, resources: Collection[str]) -> list[tuple[Batch, list[Group]]]:
        """The batches that hold rows of these resources, each with their groups."""
        return [
            (batch, groups)
            for batch in self.batches
            if batch.read.source == source
            and (groups := [group for group in batch.read.groups if group.rows.keys() & resources])
        ]

    def forget(self) -> None:
        self._batches = []

    def open(self, *, discard_damaged: bool, mend: str) -> None:
        self.forget()
        for folder in sorted(self._folder.glob("*")):
            try:
                self._batches.append(batch := _open(folder))
                if not batch.read.groups:  # of a read that was cancelled
                    shutil.rmtree(folder)
            except _Damaged as damage:
                is_whole_batch = (folder / _MANIFEST).exists()  # else half made or half deleted
                if is_whole_batch and (folder / _IRREPLACEABLE).exists() and not discard_damaged:
                    raise PendingPackageError(
                        f"{damage} is damaged, and its folder holds rows that their source will "
                        f"not give again. Restore the file, or give those rows up: {mend}."
                    ) from damage.__cause__
                shutil.rmtree(folder)

    def add(
        self,
        load_id: str,
        read: Read,
        schema: Schema,
        jobs: Sequence[Job],
        *,
        base: str,
        table_rows: dict[str, int] | None = None,
    ) -> Batch:
        folder = self._folder / load_id
        (folder / _JOBS).mkdir(parents=True)
        for job in jobs:
            job.link_into(folder / _JOBS)
        (folder / _SCHEMA).write_bytes(json.dumpb(schema.to_dict()))
        if not all(group.can_be_read_again for group in read.groups):
            (folder / _IRREPLACEABLE).touch()
        sizes = {job.path.name: job.path.stat().st_size for job in jobs}
        manifest = Manifest(read=read, base=base, sizes=sizes, table_rows=table_rows)
        batch = Batch(folder, manifest, schema)
        batch.save(manifest)
        self._batches.append(batch)
        return batch

    def warn_of_others(self, log: logging.Logger) -> None:
        """Of batches for other destinations that cannot be read again."""
        for mark in self._folder.parent.glob(f"*/*/{_IRREPLACEABLE}"):
            if mark.parents[1] != self._folder:
                log.warning("%s holds rows for another database or dataset.", mark.parent)


class _Damaged(Exception):
    pass


def _open(folder: Path) -> Batch:
    path = folder / _MANIFEST
    try:
        stored = json.typed_loadb(path.read_bytes())
        if stored["format"] > _FORMAT:
            raise RuntimeError(f"{path} is from a newer rivers-dlt. Upgrade this one.")
        manifest = TypeAdapter(Manifest).validate_python(stored)
        path = folder / _SCHEMA
        return Batch(folder, manifest, parse(path.read_text("utf-8")))
    except (FileNotFoundError, ValueError, KeyError, TypeError, DltException) as error:
        raise _Damaged(path) from error
