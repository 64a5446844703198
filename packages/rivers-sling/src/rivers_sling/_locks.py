"""Keeps two loads on one machine out of one table. A lock dies with its holders."""

import fcntl
import hashlib
import os
import tempfile
from collections.abc import Collection
from contextlib import ExitStack
from pathlib import Path

_MAX_TABLES = 100  # each takes a file descriptor


def try_lock(target: str, tables: Collection[str], holder: ExitStack) -> list[int] | None:
    """Lock the tables, or without any the whole target. None if one is taken.

    Returns file descriptors, which `holder` closes. Not filelock, because sling inherits them:
    a table stays locked until sling has stopped, even if we were killed.
    """
    folder = Path(tempfile.gettempdir(), f"rivers-sling-{os.getuid()}")
    folder.mkdir(mode=0o700, exist_ok=True)
    modes = {target: fcntl.LOCK_EX}
    if 0 < len(tables) <= _MAX_TABLES:
        modes = {target: fcntl.LOCK_SH} | {f"{target} {t}": fcntl.LOCK_EX for t in sorted(tables)}
    descriptors = []
    with ExitStack() as taken:
        for key, mode in modes.items():
            name = hashlib.sha256(key.encode()).hexdigest()[:16]
            file = taken.enter_context(open(folder / f"{name}.lock", "a"))
            try:
                fcntl.flock(file, mode | fcntl.LOCK_NB)
            except BlockingIOError:
                return None
            descriptors.append(file.fileno())
        holder.push(taken.pop_all())
    return descriptors
