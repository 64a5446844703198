"""A load package in the working directory: its jobs, and how to queue or remove them."""

import gzip
import re
import shutil
from collections.abc import Collection, Iterator
from dataclasses import dataclass
from functools import cached_property
from importlib import import_module
from pathlib import Path
from typing import Any

import dlt
from dlt.common import json
from dlt.common.schema import Schema
from dlt.common.storages import FileStorage
from dlt.common.storages.load_package import PackageStorage, ParsedLoadJobFileName
from dlt.common.versioned_state import json_decode_state, json_encode_state

from rivers_dlt._tables import root_of

NEW, STARTED, COMPLETED, FAILED = "new_jobs", "started_jobs", "completed_jobs", "failed_jobs"
_FOLDERS = {
    "loaded": "load/loaded",
    "normalized": "load/normalized",
    "extracted": "normalize/extracted",
}
_REFRESH_KEYS = ("dropped_tables", "truncated_tables")


@dataclass(frozen=True)
class Job:
    path: Path
    name: ParsedLoadJobFileName
    root: str  # its table, or the root of its nested table

    @property
    def state(self) -> str:
        return self.path.parent.name

    @property
    def is_refused(self) -> bool:
        return self.state == FAILED or (self.state == NEW and self.name.retry_count > 0)

    def move(self, state: str) -> None:
        package = self.path.parents[1]
        (package / PackageStorage.PENDING_TRANSITIONS_FOLDER / self.path.name).unlink(True)
        name = ParsedLoadJobFileName(*self.name[:2], 0, *self.name[3:]).file_name()
        self.path.rename(package / state / name)

    def row_keys(self, column: str) -> Iterator[str]:
        """At least every row key that dlt generated for this file."""
        if self.name.file_format == "parquet":
            keys = import_module("pyarrow.parquet").read_table(self.path, columns=[column])
            yield from keys[0].to_pylist()
            return
        # Each text format holds the keys, which are random base64, as they are.
        with self.path.open("rb") as file:
            for line in gzip.GzipFile(fileobj=file) if self.name.is_compressed else file:
                yield from (key.decode() for key in re.findall(rb"[A-Za-z0-9+/]{14,}", line))


class Package:
    def __init__(self, path: Path) -> None:
        self.path = path
        self.load_id = path.name

    @classmethod
    def find(cls, pipeline: dlt.Pipeline, load_id: str) -> "Package | None":
        paths = (Path(pipeline.working_dir, folder, load_id) for folder in _FOLDERS.values())
        return next((cls(path) for path in paths if path.is_dir()), None)

    @classmethod
    def pending(cls, pipeline: dlt.Pipeline) -> list["Package"]:
        normalized = pipeline.list_normalized_load_packages()
        extracted = pipeline.list_extracted_load_packages()
        for load_id in set(normalized) & set(extracted):  # killed while dlt handed it over
            shutil.rmtree(Path(pipeline.working_dir, _FOLDERS["extracted"], load_id))
        found = (cls.find(pipeline, load_id) for load_id in sorted({*normalized, *extracted}))
        return list(filter(None, found))

    @property
    def status(self) -> str:
        """extracted, normalized, loaded or aborted."""
        outcome = self.path / PackageStorage.PACKAGE_COMPLETED_FILE_NAME
        return outcome.read_text() if outcome.exists() else self.path.parent.name

    @cached_property
    def schema(self) -> Schema:
        stored = json.loadb((self.path / PackageStorage.SCHEMA_FILE_NAME).read_bytes())
        return Schema.from_dict(stored, validate_schema=False)

    @property
    def has_begun(self) -> bool:
        """Whether the destination may hold any of its rows."""
        return (self.path / PackageStorage.APPLIED_SCHEMA_UPDATES_FILE_NAME).exists()

    @property
    def refreshes(self) -> bool:
        return any(self._state().get(key) for key in ("refresh", *_REFRESH_KEYS))

    def jobs(self, roots: Collection[str] | None = None) -> list[Job]:
        """The jobs of these root tables; by default, of every table but dlt's own."""
        jobs = []
        for state in (NEW, STARTED, COMPLETED, FAILED):
            for path in sorted((self.path / state).glob("*")):
                if path.suffix != ".exception":
                    name = ParsedLoadJobFileName.parse(path.name)
                    jobs.append(Job(path, name, root_of(self.schema, name.table_name)))
        if roots is None:
            return [job for job in jobs if job.root != self.schema.state_table_name]
        return [job for job in jobs if job.root in roots]

    def requeue(self, roots: Collection[str]) -> None:
        """Make these tables load from the start."""
        for job in self.jobs(roots):
            job.move(NEW)
        for job in self.jobs(roots):
            if job.name.file_format in ("sql", "reference"):  # follow-ups, which dlt makes anew
                job.path.unlink()

    def prepare_again(self) -> None:
        """Make dlt empty the staging tables of the queued jobs; other loads share them."""
        if self.has_begun:
            self._forget(*_REFRESH_KEYS)  # done already, and other tables may have loaded since
            (self.path / PackageStorage.SCHEMA_UPDATES_FILE_NAME).write_text("{}")

    def remove(self, roots: Collection[str]) -> None:
        """Remove these tables' jobs, and the state, whose cursors would skip their rows."""
        self._forget("pipeline_state")
        roots = {*roots, self.schema.state_table_name}
        self.requeue(roots)
        for job in self.jobs(roots):
            job.path.unlink()

    def reopen(self) -> None:
        for job in self.jobs(self.schema.tables):
            if job.state == FAILED:
                job.move(NEW)
        self._move_to("normalized")
        (self.path / PackageStorage.PACKAGE_COMPLETED_FILE_NAME).unlink()

    def archive(self) -> None:
        (self.path / PackageStorage.PACKAGE_COMPLETED_FILE_NAME).write_text("loaded")
        self._move_to("loaded")

    def _move_to(self, folder: str) -> None:
        self.path = self.path.rename(self.path.parents[2] / _FOLDERS[folder] / self.load_id)

    def _state(self) -> dict[str, Any]:
        return json_decode_state(
            (self.path / PackageStorage.LOAD_PACKAGE_STATE_FILE_NAME).read_text("utf-8")
        )

    def _forget(self, *keys: str) -> None:
        state: Any = {key: value for key, value in self._state().items() if key not in keys}
        FileStorage.save_atomic(
            str(self.path), PackageStorage.LOAD_PACKAGE_STATE_FILE_NAME, json_encode_state(state)
        )
