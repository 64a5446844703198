"""Notices that a run was cancelled. rivers does not tell a step, so we ask its storage."""

import logging
import os
import time
from functools import cache

import rivers as rs

POLL_SECONDS = 1.0


class Cancellation:
    def __init__(self, run_id: str | None, log: logging.Logger) -> None:
        self._run_id, self._log = run_id, log
        self._endpoint = os.environ.get("RIVERS_SURREAL_ENDPOINT")
        self._due = time.monotonic() + POLL_SECONDS

    def is_requested(self) -> bool:
        if not self._endpoint or not self._run_id or time.monotonic() < self._due:
            return False
        self._due = time.monotonic() + POLL_SECONDS
        try:
            return _storage(self._endpoint).is_cancelled(self._run_id)
        except Exception as error:
            self._endpoint = None
            self._log.warning(
                "Cancelling this run will not stop its load: %s", type(error).__name__
            )
            return False


@cache
def _storage(endpoint: str) -> rs.Storage:
    return rs.Storage.connect(endpoint)
