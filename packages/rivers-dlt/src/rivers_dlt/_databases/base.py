"""What a destination can do. `Database` gives the safe answer, which leaves it all to dlt."""

import hashlib
import logging
from collections.abc import Collection, Iterator, Mapping, Sequence
from contextlib import AbstractContextManager, contextmanager, nullcontext
from datetime import UTC, datetime, time
from pathlib import Path
from types import MappingProxyType
from typing import Any, Self

import dlt
from dlt.common.destination.client import JobClientBase
from dlt.common.schema import Schema
from dlt.common.schema.typing import TColumnSchema, TTableSchema
from dlt.destinations.job_client_impl import SqlJobClientBase, SqlJobClientWithStagingDataset

from rivers_dlt._dlt import jobs
from rivers_dlt._dlt.bulk import BulkFile
from rivers_dlt._dlt.pipelines import client_of
from rivers_dlt._dlt.versions import arrow_tables
from rivers_dlt._shared.frames import BATCH_ROWS
from rivers_dlt._shared.partitions import Window


class Database:
    """A dataset, through a client for one schema."""

    is_embedded = False  # a reader keeps writers out

    def __init__(self, pipeline: dlt.Pipeline, client: JobClientBase, log: logging.Logger) -> None:
        self.pipeline = pipeline
        self.client = client
        self.log = log

    def for_schema(self, schema: Schema) -> Self:
        return type(self)(self.pipeline, client_of(self.pipeline, schema), self.log)

    @property
    def commits_once(self) -> bool:
        """Whether rows and state can commit together, so that we need not use dlt's loader."""
        return False

    @property
    def has_sql(self) -> bool:
        return isinstance(self.client, SqlJobClientBase)

    @property
    def sql(self) -> Any:
        return self.client.sql_client  # type: ignore[attr-defined]

    @property
    def dataset(self) -> str:
        owner = self.sql if self.has_sql else self.client
        return getattr(owner, "dataset_name", self.pipeline.dataset_name) or ""

    @property
    def identity(self) -> str:
        """Tells this dataset from that of the same name in another database."""
        return hashlib.sha256(repr(self.place).encode()).hexdigest()[:16]

    @property
    def place(self) -> tuple[object, ...]:
        config = self.client.config
        return config.destination_name, config.fingerprint(), self.pipeline.dataset_name

    def display_name(self, table: str) -> str:
        if self.has_sql:
            return str(self.sql.make_qualified_table_name(table, quote=False))
        return f"{self.dataset}.{table}".lstrip(".")

    def exclusive(self) -> AbstractContextManager[None]:
        """Keep our other runs out while dlt's loader works."""
        return nullcontext()

    @contextmanager
    def connected(self) -> Iterator[None]:
        with self.sql:
            yield

    def table(self, name: str) -> str:
        return str(self.sql.make_qualified_table_name(name))

    def column(self, name: str) -> str:
        return str(self.sql.escape_column_name(name))

    def query(self, text: str, *values: object) -> Sequence[Any]:
        return self.sql.execute_sql(text, *values) or ()

    def batches(self, query: str, values: Sequence[object], columns: Any) -> Iterator[Any]:
        """A query's rows as Arrow tables."""
        with self.connected():
            yield from self._fetch(query, values, columns)

    def _fetch(self, query: str, values: Sequence[object], columns: Any) -> Iterator[Any]:
        with self.sql.execute_query(query, *values) as rows:
            rows.columns_schema = columns
            yield from arrow_tables(rows, BATCH_ROWS)

    def bounds(self, column: TColumnSchema, window: Window, own: Sequence[Any]) -> Sequence[Any]:
        """The window in the column's terms, or nothing if it has no order by time.

        `own` are the bounds that the user's `cursor_value` gives.
        """
        kind = column["data_type"]
        if own and isinstance(own[0], str if kind == "text" else int | float):
            return (
                own
                if kind in ("text", "bigint", "double", "decimal")
                else self.bounds(column, window, ())
            )
        # Text with a time in it can have any offset and separator.
        is_whole_days = window.start.time() == window.end.time() == time()
        if kind == "timestamp" or (kind in ("date", "text") and is_whole_days):
            return [self.bound(column, window.start), self.bound(column, window.end)]
        return []

    def within(
        self, table: str, column: TColumnSchema, windows: Mapping[Window, Sequence[Any]]
    ) -> tuple[str, list[object]] | None:
        """A condition and its values, for the rows whose column lies in one of the windows."""
        name = self.column(str(column["name"]))
        bounds = [self.bounds(column, window, own) for window, own in windows.items()]
        if not all(bounds):
            return None
        if column["data_type"] == "text" and bounds != list(windows.values()):
            not_days = f"WHERE length({name}) <> 10 OR {name} NOT LIKE '____-__-__'"
            if self.query(f"SELECT 1 FROM {self.table(table)} {not_days} LIMIT 1"):
                return None
        condition = " OR ".join([f"({name} >= %s AND {name} < %s)"] * len(windows))
        return f"({condition})", [bound for pair in bounds for bound in pair]

    def bound(self, column: TColumnSchema, moment: datetime) -> object:
        if column["data_type"] == "timestamp":
            return moment.replace(tzinfo=UTC) if column.get("timezone", True) else moment
        if column["data_type"] == "date":
            return moment.date()
        return moment.isoformat().removesuffix("T00:00:00")


class TransactionalDatabase(Database):
    """A database on which the tests show that a whole load can be one transaction."""

    client: SqlJobClientWithStagingDataset
    ddl_rolls_back = True
    loads_in_bulk = False
    # Replace those of dlt's destination.
    capabilities: Mapping[str, Any] = MappingProxyType({})
    _catalog_filter = ""

    @classmethod
    def serves(cls, client: Any) -> bool:
        raise NotImplementedError

    def is_genuine(self) -> bool:
        """False for another product that speaks this one's protocol. An error proves neither."""
        return True

    @property
    def commits_once(self) -> bool:
        # With these settings, the state or the rows lie elsewhere too.
        pipeline, config = self.pipeline, self.pipeline.config
        is_apart = pipeline.staging or pipeline.dev_mode or not config.use_single_dataset
        return bool(config.restore_from_destination and not is_apart)

    @property
    def credentials(self) -> Any:
        return self.client.config.credentials

    @property
    def place(self) -> tuple[object, ...]:
        given = self.credentials
        socket = [(given.query or {}).get(name) for name in ("host", "unix_socket")]
        return type(self).__name__, given.host, given.port, socket, given.database, self.dataset

    @contextmanager
    def exclusive(self) -> Iterator[None]:
        with self.connected(), self.transaction():
            yield

    def transaction(self, *, staging: bool = False) -> AbstractContextManager[None]:
        """Hold the dataset's lock, and commit at the end.

        No statement in it may fail and be passed over: dlt's clients then roll back.
        `staging` says that the staging dataset will be needed.
        """
        return jobs.one_transaction(self.client)

    def keep_ddl(self) -> None:
        """Where DDL has committed, commit what describes it too."""

    def columns(self, tables: Collection[str]) -> dict[str, set[str]]:
        """The lower-case column names of those tables that exist."""
        names = {table.lower(): table for table in tables}
        found: dict[str, set[str]] = {}
        for table, column in self._catalog(list(names)) if names else ():
            found.setdefault(names[table.lower()], set()).add(column.lower())
        return found

    def existing(self, tables: Collection[str]) -> set[str]:
        return set(self.columns(tables))

    def insert(self, table: TTableSchema, row: Mapping[str, object]) -> None:
        columns = ", ".join(map(self.column, row))
        self.query(
            f"INSERT INTO {self.table(str(table['name']))} ({columns}) VALUES ({marks(row)})",
            *row.values(),
        )

    def load_in_bulk(self, table: str, file: BulkFile) -> None:
        raise NotImplementedError

    def prepare_followup(self, path: Path) -> None:
        """Called for each of dlt's SQL jobs, before any row is written."""

    def _catalog(self, tables: Sequence[str]) -> Sequence[Any]:
        return self.query(
            "SELECT table_name, column_name FROM information_schema.columns "
            f"WHERE {self._catalog_filter} table_schema = %s "
            f"AND lower(table_name) IN ({marks(tables)})",
            self._schema_name,
            *tables,
        )

    @property
    def _schema_name(self) -> str:
        return str(self.sql.make_qualified_table_name_path(None, quote=False)[-1])

    def _lock_name(self) -> bytes:
        return hashlib.sha256(f"rivers-dlt {self.dataset}".encode()).digest()

    def _log_wait(self) -> None:
        self.log.info("Waiting for another run that uses dataset %s.", self.dataset)


def marks(values: Collection[object]) -> str:
    return ", ".join(["%s"] * len(values))
