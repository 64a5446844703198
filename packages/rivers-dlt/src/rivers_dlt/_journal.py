"""What one extraction put into a load package. It stays on disk until the load is settled."""

from collections import Counter
from collections.abc import Iterable
from dataclasses import asdict, dataclass, field
from pathlib import Path
from typing import Any

import dlt
from dlt.common import json
from dlt.common.pipeline import NormalizeInfo
from dlt.common.schema.utils import has_column_with_prop
from dlt.common.storages import FileStorage

from rivers_dlt._package import Package
from rivers_dlt._state import SourceState

_FILE = "rivers_journal.json"
_FORMAT = 1


@dataclass
class Family:
    """Resources that share state or a table, and so succeed or fail as one."""

    rows: dict[str, dict[str, int]]  # resource, root table: the rows it extracted
    tables: list[str]
    rereadable: bool  # once its state is rewound, the source delivers the rows again
    before: SourceState = field(default_factory=dict)
    after: SourceState = field(default_factory=dict)
    failed: bool = False


@dataclass
class Journal:
    load_ids: list[str]  # the data's package; dlt may add one for its state
    source: str
    dataset: str
    families: list[Family]
    scope: str = ""  # the partitions and the window
    refresh: str | None = None
    known_columns: dict[str, list[str]] | None = None  # before this load
    job_rows: dict[str, int] = field(default_factory=dict)  # after normalizing, by "table.file"
    counts_before: dict[str, int] = field(default_factory=dict)  # of tables without load ids

    @property
    def load_id(self) -> str:
        return self.load_ids[0]

    @classmethod
    def read(cls, pipeline: dlt.Pipeline) -> "Journal | None":
        path = Path(pipeline.working_dir, _FILE)
        if not path.exists():
            return None
        stored: dict[str, Any] = json.typed_loadb(path.read_bytes())
        if stored.pop("format") != _FORMAT:
            raise RuntimeError(f"{path} is from a newer rivers-dlt. Upgrade this one.")
        return cls(**{**stored, "families": [Family(**f) for f in stored["families"]]})

    @classmethod
    def guess(cls, package: Package, dataset: str) -> "Journal":
        """For a package that has no journal, such as one that plain dlt left."""
        tables = {job.root: package.schema.tables[job.root] for job in package.jobs()}
        rows: dict[str, dict[str, int]] = {}
        for name, table in tables.items():
            rows.setdefault(table.get("resource") or "", {})[name] = 0
        rereadable = not package.refreshes and all(
            table["write_disposition"] == "replace"
            or has_column_with_prop(table, "incremental", True)
            for table in tables.values()
        )
        family = Family(rows, list(tables), rereadable)
        return cls([package.load_id], package.schema.name, dataset, [family])

    def save(self, pipeline: dlt.Pipeline) -> None:
        stored = json.typed_dumpb({"format": _FORMAT, **asdict(self)})
        FileStorage.save_atomic(pipeline.working_dir, _FILE, stored, file_type="b")

    @staticmethod
    def delete(pipeline: dlt.Pipeline) -> None:
        Path(pipeline.working_dir, _FILE).unlink(missing_ok=True)

    def count_jobs(self, info: NormalizeInfo | None) -> None:
        for metrics in info.metrics.get(self.load_id, ()) if info else ():
            for job_id, written in metrics["job_metrics"].items():
                self.job_rows[".".join(job_id.split(".")[:2])] = written.items_count

    def table_rows(self) -> Counter[str]:
        rows: Counter[str] = Counter()
        for job, count in self.job_rows.items():
            rows[job.partition(".")[0]] += count
        return rows

    def has_rows(self) -> bool:
        return any(family.tables for family in self.families)

    def family_of(self, resource: str) -> Family | None:
        """The resource's family, unless it failed."""
        return next((f for f in self.families if resource in f.rows and not f.failed), None)


def tables_of(families: Iterable[Family]) -> set[str]:
    return {table for family in families for table in family.tables}
