"""What SQLite and DuckDB have in common: a file that takes one writer."""

import fcntl
import time
from collections.abc import Iterator, Sequence
from contextlib import ExitStack, contextmanager
from pathlib import Path

from rivers_sling._databases.locks import Lock, try_file_locks
from rivers_sling._databases.tested import TestedDatabase
from rivers_sling._sling.stream import SlingStream


class EmbeddedDatabase(TestedDatabase):
    takes_one_writer = True

    @property
    def path(self) -> Path | None:
        url = str(self.properties.get("url") or "")
        given = url.partition("://")[2].partition("?")[0] or self.properties.get("instance")
        return Path(given).resolve() if given and "://" not in given else None

    @property
    def default_schema(self) -> str:
        return super().default_schema or "main"

    @contextmanager
    def reading(self) -> Iterator[None]:
        with ExitStack() as holder:
            while not self.try_lock([], holder):
                time.sleep(0.1)
            yield

    def lock_names(self, streams: Sequence[SlingStream]) -> set[str]:
        return {"the whole file"}

    def try_lock(self, streams: Sequence[SlingStream], holder: ExitStack) -> Lock | None:
        if not self.path or not self.path.parent.is_dir():
            return super().try_lock(streams, holder)
        # Beside the file, where every name for it leads, and where rivers-dlt locks too.
        descriptors = try_file_locks({Path(f"{self.path}.lock"): fcntl.LOCK_EX}, holder)
        return None if descriptors is None else Lock(descriptors)
