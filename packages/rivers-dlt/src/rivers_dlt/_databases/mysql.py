"""MySQL and MariaDB, through dlt's `sqlalchemy` destination. DDL commits there."""

import re
from collections.abc import Iterator, Sequence
from contextlib import contextmanager, suppress
from pathlib import Path
from typing import Any

from dlt.destinations.exceptions import DatabaseException

from rivers_dlt._databases.alchemy import AlchemyDatabase


class MySQL(AlchemyDatabase):
    dialects = ("mysql", "mariadb")
    ddl_rolls_back = False

    def is_genuine(self) -> bool:
        # Both work on look-alikes too, so that a lost connection never passes for one.
        with self.connected():
            ((version,),) = self.query("SELECT version()")
            engines = self.query("SHOW VARIABLES LIKE 'default_storage_engine'")
        is_innodb = any(engine == "InnoDB" for _, engine in engines)
        return is_innodb and not re.search("TiDB|Vitess|OceanBase", version)

    def batches(self, query: str, values: Sequence[object], columns: Any) -> Iterator[Any]:
        with self.connected():
            self.query("SET net_write_timeout = 86400")  # for a slow reader
            self.sql.native_connection.execution_options(stream_results=True)
            yield from self._fetch(query, values, columns)

    @contextmanager
    def transaction(self, *, staging: bool = False) -> Iterator[None]:
        name = self._lock_name().hex()
        if not self.query("SELECT GET_LOCK(%s, 0)", name)[0][0]:
            self._log_wait()
            while not self.query("SELECT GET_LOCK(%s, 10)", name)[0][0]:
                pass
        try:
            with super().transaction():
                self.keep_ddl()
                yield
        finally:
            # A pooled connection outlives us. A lost one has freed the lock.
            with suppress(DatabaseException):
                self.query("SELECT RELEASE_LOCK(%s)", name)

    def keep_ddl(self) -> None:
        self.query("START TRANSACTION")  # commits, and holds for an engine in autocommit too

    def prepare_followup(self, path: Path) -> None:
        """A nested merge makes scratch tables. Make them now, when a commit does no harm."""
        statements = []
        for statement in path.read_text("utf-8").splitlines():
            if re.match(r"\s*(DROP|CREATE) TABLE", statement):
                self.query(statement)
            else:
                statements.append(statement)
        path.write_text("\n".join(statements), "utf-8")
