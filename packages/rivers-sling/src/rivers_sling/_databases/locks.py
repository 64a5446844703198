"""Keeps two loads on one machine out of one table. A lock dies with its holders."""

import fcntl
import hashlib
import os
import tempfile
from collections.abc import Collection, Mapping
from contextlib import ExitStack
from dataclasses import dataclass
from pathlib import Path
from typing import Protocol

_MAX_TABLES = 100  # each takes a file descriptor


class Session(Protocol):
    """A connection that holds locks in the target."""

    def fileno(self) -> int:
        """Becomes readable when the server ends the connection."""

    def is_alive(self) -> bool: ...


@dataclass(frozen=True)
class Lock:
    files: list[int]
    session: Session | None = None

    @property
    def descriptors(self) -> list[int]:
        """sling inherits them, so a table stays locked until sling has stopped, even if we die."""
        return [*self.files, self.session.fileno()] if self.session else self.files

    def take_back(self) -> None:
        """From a sling that still runs. Closing the session ends that for every holder."""
        for file in self.files:
            fcntl.flock(file, fcntl.LOCK_UN)


def try_machine_lock(target: str, tables: Collection[str], holder: ExitStack) -> list[int] | None:
    folder = Path(tempfile.gettempdir(), f"rivers-sling-{os.getuid()}")
    folder.mkdir(mode=0o700, exist_ok=True)
    modes = {target: fcntl.LOCK_EX}
    if len(tables) <= _MAX_TABLES:
        modes = {target: fcntl.LOCK_SH} | {f"{target} {t}": fcntl.LOCK_EX for t in sorted(tables)}
    names = {key: hashlib.sha256(key.encode()).hexdigest()[:16] for key in modes}
    return try_file_locks({folder / f"{names[key]}.lock": modes[key] for key in modes}, holder)


def try_file_locks(modes: Mapping[Path, int], holder: ExitStack) -> list[int] | None:
    """Take all or none. Not filelock, which has no shared mode and hides its descriptor."""
    descriptors = []
    with ExitStack() as taken:
        for path, mode in modes.items():
            file = taken.enter_context(open(path, "a"))
            try:
                fcntl.flock(file, mode | fcntl.LOCK_NB)
            except BlockingIOError:
                return None
            if not os.fstat(file.fileno()).st_nlink:  # its last holder has deleted it
                return None
            descriptors.append(file.fileno())
        holder.push(taken.pop_all())
    return descriptors
