"""Notices that a run was cancelled. rivers does not tell a step, so we ask its storage."""

import logging
import os
import time

from .pod import storage

POLL_SECONDS = 1.0


class Cancellation:
    def __init__(self, run_id: str | None, log: logging.Logger) -> None:
        self._run_id = run_id if os.environ.get("RIVERS_SURREAL_ENDPOINT") else None
        self._log = log
        self._due = time.monotonic() + POLL_SECONDS
        self._is_requested = False

    @property
    def is_possible(self) -> bool:
        return bool(self._run_id)

    def is_requested(self, *, ask_now: bool = False) -> bool:
        if self._is_requested or not self._run_id or not (ask_now or time.monotonic() > self._due):
            return self._is_requested
        self._due = time.monotonic() + POLL_SECONDS
        try:
            runs = storage()
            self._is_requested = bool(runs and runs.is_cancelled(self._run_id))
        except Exception as error:
            self._run_id = None
            self._log.warning(
                "Cancelling this run will not stop its load: %s", type(error).__name__
            )
        return self._is_requested
