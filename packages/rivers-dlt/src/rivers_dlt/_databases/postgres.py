"""Postgres, through dlt's `postgres` destination."""

import re
from collections.abc import Iterator, Sequence
from contextlib import closing, contextmanager
from functools import cached_property
from types import MappingProxyType, SimpleNamespace
from typing import Any

from rivers_dlt._databases.base import TransactionalDatabase
from rivers_dlt._dlt.bulk import BulkFile
from rivers_dlt._shared.frames import BATCH_ROWS


def _without_parquet(preferred: str, supported: Sequence[str], /, **_: Any) -> Any:
    """dlt loads Parquet through ADBC, on a connection of its own."""
    return preferred, [name for name in supported if name != "parquet"]


class Postgres(TransactionalDatabase):
    capabilities = MappingProxyType({"loader_file_format_selector": _without_parquet})
    loads_in_bulk = True

    @classmethod
    def serves(cls, client: Any) -> bool:
        return bool(client.config.destination_type == "postgres")

    def is_genuine(self) -> bool:
        with self.connected():
            ((version,),) = self.query("SELECT version()")
        is_fork = re.search("Redshift|Greenplum|Cloudberry|-YB-|Materialize|Crate", version)
        return version.startswith("PostgreSQL") and not is_fork

    def load_in_bulk(self, table: str, file: BulkFile) -> None:
        if self._has_rules:
            raise ValueError("COPY would pass a rule by")
        into = f"{self.table(table)} ({', '.join(file.columns)})"
        chunks = file.chunks()
        with self.sql.native_connection.cursor() as cursor, closing(chunks):
            rows = SimpleNamespace(read=lambda size: next(chunks, b""))
            cursor.copy_expert(
                f"COPY {into} FROM STDIN (DELIMITER ',', NULL 'NULL', ENCODING 'UTF8')", rows
            )

    @cached_property
    def _has_rules(self) -> bool:
        return bool(self.query("SELECT 1 FROM pg_rules WHERE schemaname = %s", self.dataset))

    def batches(self, query: str, values: Sequence[object], columns: Any) -> Iterator[Any]:
        from dlt.common.libs.pyarrow import row_tuples_to_arrow

        # Without a cursor on the server, the driver fetches every row at once.
        with self.connected(), self.sql.begin_transaction():
            self.query("SET LOCAL idle_in_transaction_session_timeout = 0")
            self.query(f"DECLARE batches NO SCROLL CURSOR FOR {query}", *values)
            while rows := self.query(f"FETCH {BATCH_ROWS} FROM batches"):
                yield row_tuples_to_arrow(rows, self.sql.capabilities, columns, "UTC")

    @contextmanager
    def transaction(self, *, staging: bool = False) -> Iterator[None]:
        key = int.from_bytes(self._lock_name()[:8], signed=True)
        with super().transaction():
            # Each statement must see what the lock's last holder committed.
            self.query(
                "SET TRANSACTION ISOLATION LEVEL READ COMMITTED;"
                "SET LOCAL idle_in_transaction_session_timeout = 0"
            )
            # A transaction's lock, unlike a session's, also works through a connection pooler.
            if not self.query("SELECT pg_try_advisory_xact_lock(%s)", key)[0][0]:
                self._log_wait()
                self.query("SET LOCAL lock_timeout = 0; SET LOCAL statement_timeout = 0")
                self.query("SELECT pg_advisory_xact_lock(%s)", key)
                self.query(
                    "SET LOCAL lock_timeout = DEFAULT; SET LOCAL statement_timeout = DEFAULT"
                )
            yield
