"""Logs dlt's counters during a long load."""

import logging
import time
from collections import Counter
from typing import Any

from dlt.common.runtime.collector import NullCollector

from rivers_dlt._shared.cancel import Cancellation
from rivers_dlt.errors import CancelledError

PROGRESS_SECONDS = 5.0


class Progress(NullCollector):
    def __init__(self, log: logging.Logger, cancellation: Cancellation) -> None:
        self._cancellation = cancellation
        self._log = log
        self._counts: Counter[str] = Counter()
        self._due = time.monotonic() + PROGRESS_SECONDS

    def __call__(self, step: str) -> "Progress":
        self._counts.clear()
        return super().__call__(step)

    def update(self, name: str, inc: int = 1, *args: Any, **kwargs: Any) -> None:
        # Normalizing has no other place to stop, and leaves its input whole.
        if self.step.startswith("Normalize") and self._cancellation.is_requested():
            raise CancelledError
        self._counts[name] += inc
        if time.monotonic() >= self._due:
            self._due = time.monotonic() + PROGRESS_SECONDS
            counts = ", ".join(f"{key} {n:,}" for key, n in self._counts.most_common(5))
            self._log.info("%s: %s so far", self.step, counts)
