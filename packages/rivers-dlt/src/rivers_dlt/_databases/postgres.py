"""Postgres, through dlt's `postgres` destination."""

import re
from collections.abc import Iterator, Sequence
from contextlib import contextmanager
from types import MappingProxyType
from typing import Any

from rivers_dlt._databases.base import TransactionalDatabase


def _without_parquet(preferred: str, supported: Sequence[str], /, **_: Any) -> Any:
    """dlt loads Parquet through ADBC, on a connection of its own."""
    return preferred, [name for name in supported if name != "parquet"]


class Postgres(TransactionalDatabase):
    capabilities = MappingProxyType({"loader_file_format_selector": _without_parquet})

    @classmethod
    def serves(cls, client: Any) -> bool:
        return bool(client.config.destination_type == "postgres")

    def is_genuine(self) -> bool:
        with self.connected():
            ((version,),) = self.query("SELECT version()")
        is_fork = re.search("Redshift|Greenplum|Cloudberry|-YB-|Materialize|Crate", version)
        return version.startswith("PostgreSQL") and not is_fork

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
