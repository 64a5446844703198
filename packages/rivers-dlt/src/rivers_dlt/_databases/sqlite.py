"""SQLite, through dlt's `sqlalchemy` destination. Each dataset is an attached file."""

from collections.abc import Iterator, Sequence
from contextlib import contextmanager
from datetime import datetime
from typing import Any

from dlt.common.schema.typing import TColumnSchema

from rivers_dlt._databases.alchemy import AlchemyDatabase
from rivers_dlt._databases.base import marks
from rivers_dlt._databases.embedded import EmbeddedDatabase


class SQLite(EmbeddedDatabase, AlchemyDatabase):
    dialects = ("sqlite",)

    @contextmanager
    def transaction(self, *, staging: bool = False) -> Iterator[None]:
        # Attaching a file fails inside a transaction.
        self.client.initialize_storage()
        with self.client.with_staging_dataset():
            if staging:
                self.client.initialize_storage()
        with super().transaction():
            # Python's driver would begin only at the first row, after the DDL.
            if not self.sql.native_connection.connection.in_transaction:
                self.query("BEGIN IMMEDIATE")
            yield

    def bound(self, column: TColumnSchema, moment: datetime) -> object:
        if column["data_type"] == "timestamp":
            return moment.isoformat(" ", "microseconds")
        return str(super().bound(column, moment))

    def _catalog(self, tables: Sequence[str]) -> Sequence[Any]:
        if not self.sql.has_dataset():
            return ()
        return self.query(
            f"SELECT t.name, c.name FROM {self.table('sqlite_master')} t, "
            f"pragma_table_info(t.name, %s) c WHERE lower(t.name) IN ({marks(tables)})",
            self.sql.dataset_name,
            *tables,
        )
