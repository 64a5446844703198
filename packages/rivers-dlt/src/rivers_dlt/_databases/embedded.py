"""What DuckDB and SQLite have in common: a file that takes one writer."""

import os
from collections.abc import Iterator
from contextlib import AbstractContextManager, contextmanager, nullcontext

from rivers_dlt._databases.base import TransactionalDatabase
from rivers_dlt._dlt.locks import WaitingLock


class EmbeddedDatabase(TransactionalDatabase):
    is_embedded = True

    def exclusive(self) -> AbstractContextManager[None]:  # type: ignore[override]
        path = self.credentials.database or ""
        if not os.path.isdir(os.path.dirname(path)):  # in memory, or dlt has the better error
            return nullcontext()
        return WaitingLock(f"{os.path.realpath(path)}.lock", path, self.log)

    @contextmanager
    def connected(self) -> Iterator[None]:
        # Opening takes the database's own lock, which fails rather than waits.
        with self.exclusive(), super().connected():
            yield
