"""A load package in a working directory, and the files of its jobs."""

import gzip
import os
import re
import shutil
from collections.abc import Callable, Collection, Iterator, Sequence
from dataclasses import dataclass
from functools import cached_property
from importlib import import_module
from itertools import islice
from pathlib import Path
from typing import IO, Any

import dlt
from dlt.common import json
from dlt.common.schema import Schema
from dlt.common.storages.load_package import PackageStorage, ParsedLoadJobFileName
from dlt.common.versioned_state import json_decode_state

from rivers_dlt._dlt.schema import parse, root_of

NEW, STARTED, COMPLETED, FAILED = "new_jobs", "started_jobs", "completed_jobs", "failed_jobs"
_ROW_KEY_LENGTH = 14
FOLDERS = {
    "loaded": "load/loaded",
    "normalized": "load/normalized",
    "extracted": "normalize/extracted",
}

_Normalize = Callable[[str], str]


@dataclass(frozen=True)
class Job:
    path: Path
    root: str  # its table, or the root of its nested table

    @classmethod
    def at(cls, path: Path, schema: Schema) -> "Job":
        return cls(path, root_of(schema, ParsedLoadJobFileName.parse(path.name).table_name))

    @cached_property
    def name(self) -> ParsedLoadJobFileName:
        return ParsedLoadJobFileName.parse(self.path.name)

    @property
    def state(self) -> str:
        # dlt notes that a job has ended before it moves the file.
        note = self.path.parents[1] / PackageStorage.PENDING_TRANSITIONS_FOLDER / self.path.name
        has_ended = note.exists() and json.loadb(note.read_bytes())["state"] == "completed"
        return COMPLETED if has_ended else self.path.parent.name

    @property
    def was_tried(self) -> bool:
        return self.state != NEW or self.name.retry_count > 0

    def link_into(self, folder: Path) -> None:
        try:
            os.link(self.path, folder / self.path.name)
        except OSError:  # some volumes have no hard links
            shutil.copyfile(self.path, folder / self.path.name)

    def copy_with_column(self, folder: Path, column: str, value: str) -> None:
        """Copy a Parquet file, with this value in each row."""
        arrow, parquet = import_module("pyarrow"), import_module("pyarrow.parquet")
        with parquet.ParquetFile(self.path) as original:
            fields = [field for field in original.schema_arrow if field.name != column]
            schema = arrow.schema([*fields, arrow.field(column, arrow.string())])
            with parquet.ParquetWriter(folder / self.path.name, schema) as copy:
                for rows in original.iter_batches(columns=[field.name for field in fields]):
                    values = arrow.repeat(value, rows.num_rows)
                    copy.write_batch(arrow.record_batch([*rows.columns, values], schema=schema))

    def some_row_keys(self) -> list[str]:
        """From the start of a normalized file: words, among them keys that dlt made."""
        if self.name.file_format == "parquet":
            return [str(key) for (key,) in islice(self.values(["_dlt_id"], str), 1) if key]
        with self._open() as file:
            start = b"".join(islice(file, 100))
        words = re.findall(rb"[A-Za-z0-9+/]+", start)
        return [word.decode() for word in words if len(word) == _ROW_KEY_LENGTH][:500]

    def values(self, columns: Sequence[str], normalize: _Normalize) -> Iterator[tuple[Any, ...]]:
        """These columns of each row in an extracted file. None where a row has no such field."""
        for row in self._rows(columns, normalize):
            fields = {normalize(name): value for name, value in row.items()}
            yield tuple(fields.get(column) for column in columns)

    def _rows(self, columns: Collection[str], normalize: _Normalize) -> Iterator[dict[str, Any]]:
        if self.name.file_format == "parquet":
            with import_module("pyarrow.parquet").ParquetFile(self.path) as table:
                wanted = [name for name in table.schema_arrow.names if normalize(name) in columns]
                for batch in table.iter_batches(columns=wanted):
                    yield from batch.to_pylist()
            return
        with self._open() as file:
            for line in file:
                yield from (row if isinstance(row, dict) else {} for row in json.loadb(line))

    def _open(self) -> IO[bytes] | gzip.GzipFile:
        return gzip.open(self.path) if self.name.is_compressed else self.path.open("rb")


class Package:
    def __init__(self, path: Path) -> None:
        self.path = path
        self.load_id = path.name

    @classmethod
    def find(cls, pipeline: dlt.Pipeline, load_id: str) -> "Package | None":
        paths = (Path(pipeline.working_dir, folder, load_id) for folder in FOLDERS.values())
        return next((cls(path) for path in paths if path.is_dir()), None)

    @classmethod
    def pending(cls, pipeline: dlt.Pipeline) -> list["Package"]:
        normalized = pipeline.list_normalized_load_packages()
        extracted = pipeline.list_extracted_load_packages()
        for load_id in set(normalized) & set(extracted):  # killed while dlt handed it over
            shutil.rmtree(Path(pipeline.working_dir, FOLDERS["extracted"], load_id))
        found = (cls.find(pipeline, load_id) for load_id in sorted({*normalized, *extracted}))
        return list(filter(None, found))

    @property
    def status(self) -> str:
        """extracted, normalized, loaded or aborted."""
        outcome = self.path / PackageStorage.PACKAGE_COMPLETED_FILE_NAME
        return outcome.read_text() if outcome.exists() else self.path.parent.name

    @cached_property
    def schema(self) -> Schema:
        return parse((self.path / PackageStorage.SCHEMA_FILE_NAME).read_text("utf-8"))

    @property
    def has_begun(self) -> bool:
        """Whether the destination may hold any of its rows."""
        return (self.path / PackageStorage.APPLIED_SCHEMA_UPDATES_FILE_NAME).exists()

    @property
    def refresh(self) -> str | None:
        """How the package clears tables before it loads, if it does."""
        if self._state.get("dropped_tables"):
            return "drop_resources"
        return "drop_data" if self._state.get("truncated_tables") else None

    @property
    def cleared_roots(self) -> set[str]:
        tables = [*self._state.get("dropped_tables", ()), *self._state.get("truncated_tables", ())]
        return {table["name"] for table in tables if not table.get("parent")}

    def jobs(self) -> list[Job]:
        """The jobs of every table but dlt's own."""
        jobs = [
            Job.at(path, self.schema)
            for state in (NEW, STARTED, COMPLETED, FAILED)
            for path in sorted((self.path / state).glob("*"))
            if path.suffix != ".exception"
        ]
        return [job for job in jobs if job.root != self.schema.state_table_name]

    @cached_property
    def _state(self) -> dict[str, Any]:
        path = self.path / PackageStorage.LOAD_PACKAGE_STATE_FILE_NAME
        return json_decode_state(path.read_text("utf-8"))
