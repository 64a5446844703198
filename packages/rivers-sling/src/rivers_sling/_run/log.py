"""What a run writes to the step's log: masked, and bounded, since rivers holds it in memory."""

import logging
import time
from collections import Counter
from collections.abc import Callable

from rivers_sling._sling.failures import shorten
from rivers_sling._sling.lines import Line

PROGRESS_SECONDS = 5.0
_MAX_LINE = 2000
_MAX_CHARACTERS = 500_000  # for each level, so that chatter cannot crowd out warnings


class StepLog:
    def __init__(self, log: logging.Logger, mask: Callable[[str], str]) -> None:
        self._log, self._mask = log, mask
        self._written: Counter[int] = Counter()
        self._began = time.monotonic()
        self._due = self._began + PROGRESS_SECONDS

    def write(self, level: int, text: str) -> None:
        if self._written[level] > _MAX_CHARACTERS:
            return
        text = shorten(self._mask(text), _MAX_LINE)
        self._written[level] += len(text) + 50
        self._log.log(level, "%s", text)
        if self._written[level] > _MAX_CHARACTERS:
            name = logging.getLevelName(level)
            self._log.warning("The log is long; sling's further %s lines are left out.", name)

    def forward(self, line: Line, prefix: str) -> None:
        self.write(line.level or logging.INFO, prefix + line.text)

    def progress(self, describe: Callable[[], str]) -> None:
        now = time.monotonic()
        if now >= self._due:
            elapsed = now - self._began
            self._due = now + max(PROGRESS_SECONDS, elapsed / 20)
            self._log.info("After %.0f s: %s", elapsed, shorten(self._mask(describe()), _MAX_LINE))
