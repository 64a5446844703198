"""What MySQL and SQLite have in common: dlt reaches them through SQLAlchemy."""

from collections.abc import Mapping
from typing import Any

from dlt.common.schema.typing import TTableSchema

from rivers_dlt._databases.base import TransactionalDatabase
from rivers_dlt._dlt.jobs import alchemy_table


class AlchemyDatabase(TransactionalDatabase):
    dialects: tuple[str, ...] = ()

    @classmethod
    def serves(cls, client: Any) -> bool:
        config = client.config
        return config.destination_type == "sqlalchemy" and config.get_backend_name() in cls.dialects

    def insert(self, table: TTableSchema, row: Mapping[str, object]) -> None:
        # Typed, so that a timestamp is spelled as in dlt's own rows.
        self.sql.execute_sql(alchemy_table(self.client, table).insert().values(row))
