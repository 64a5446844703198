"""Keeps the runs of one machine apart. The system frees each lock when its holder dies."""

import functools
import logging
import os
from collections.abc import Iterator
from contextlib import ExitStack, contextmanager, suppress
from pathlib import Path
from typing import Any

import dlt
from filelock import BaseFileLock, FileLock, Timeout


class WaitingLock:
    """A file lock that says when it has to wait."""

    def __init__(self, path: str, what: str, log: logging.Logger) -> None:
        self._lock, self._what, self._log = FileLock(path), what, log

    def __enter__(self) -> None:
        try:
            self._lock.acquire(timeout=0)
        except Timeout:
            self._log.info("Waiting for another run that uses %s.", self._what)
            self._lock.acquire()

    def __exit__(self, *_: object) -> None:
        self._lock.release()

    @contextmanager
    def released(self) -> Iterator[None]:
        self.__exit__()
        try:
            yield
        finally:
            self.__enter__()


def run_lock(pipeline: dlt.Pipeline, log: logging.Logger) -> WaitingLock:
    """Holds the working directory."""
    path = _run_lock_path(pipeline.pipelines_dir, pipeline.pipeline_name)
    return WaitingLock(path, f"pipeline {pipeline.pipeline_name}", log)


@contextmanager
def run_lock_if_free(pipelines_dir: str, name: str) -> Iterator[bool]:
    """Hold the working directory unless a run does, and say whether we have it."""
    lock = FileLock(_run_lock_path(pipelines_dir, name))
    with ExitStack() as held:
        with suppress(Timeout):
            held.enter_context(lock.acquire(timeout=0))
        yield lock.is_locked


def folder_lock(pipelines_dir: str, name: str) -> BaseFileLock:
    """Held for the moments in which a working directory may be wiped or created."""
    return FileLock(os.path.join(pipelines_dir, f"{name}.folder.lock"))


def _run_lock_path(pipelines_dir: str, name: str) -> str:
    # Beside the working directory, which dlt may wipe.
    return os.path.join(pipelines_dir, f"{name}.run.lock")


def _guard_creation() -> None:
    """Make `dlt.pipeline()` safe beside another run; users call it before `load` can lock.

    On a cold start it wipes and creates the working directory, and it may overwrite the state
    of a running load.
    """
    create = dlt.Pipeline.__init__

    @functools.wraps(create)
    def guarded(self: Any, pipeline_name: str, pipelines_dir: str, *args: Any, **kw: Any) -> None:
        with ExitStack() as locks:
            # If no lock file can be made, dlt has the better error, or only wants to read.
            with suppress(OSError):
                locks.enter_context(folder_lock(pipelines_dir, pipeline_name))
                is_free = locks.enter_context(run_lock_if_free(pipelines_dir, pipeline_name))
                if not is_free and Path(pipelines_dir, pipeline_name, self.STATE_FILE).exists():
                    self._save_state = lambda state: None
                    locks.callback(delattr, self, "_save_state")
            create(self, pipeline_name, pipelines_dir, *args, **kw)

    dlt.Pipeline.__init__ = guarded  # type: ignore[method-assign]


_guard_creation()
