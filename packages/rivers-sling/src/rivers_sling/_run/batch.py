"""One sling process with its locks, and the thread that reads its log."""

import queue
import selectors
import threading
import time
from collections.abc import Sequence
from contextlib import ExitStack
from dataclasses import dataclass

from rivers_sling._databases.base import Check
from rivers_sling._databases.locks import Lock
from rivers_sling._plan.jobs import Job
from rivers_sling._run.tracking import Tracking
from rivers_sling._sling.lines import Line
from rivers_sling._sling.outcomes import Load, Outcomes
from rivers_sling._sling.process import Process

TICK_SECONDS = 0.2  # between looks at locks and cancellation; output wakes us at once
_PING_SECONDS = 5.0


@dataclass(frozen=True)
class Lines:
    batch: "Batch"
    read: list[tuple[Line, tuple[int, Load] | None]]  # as `Outcomes.feed` gives them
    are_last: bool


class Batch:
    def __init__(
        self,
        *,
        jobs: Sequence[Job],
        checks: Sequence[Check],
        process: Process,
        lock: Lock,
        tracking: Tracking | None,
        cleanup: ExitStack,
        label: str,
        is_done_once_loaded: bool,
    ) -> None:
        self.jobs = jobs
        self.checks = checks
        self.process = process
        self.tracking = tracking
        self.cleanup = cleanup
        self.label = label
        self.outcomes = Outcomes([job.name for job in jobs])
        self.has_lost_lock = False
        self._lock = lock
        self._is_done_once_loaded = is_done_once_loaded

    def read_into(self, lines: queue.Queue[Lines]) -> None:
        threading.Thread(target=self._read, args=(lines,), daemon=True).start()

    def exit_code(self) -> int:
        """After the last lines. A load that is done does not wait for sling's slow exit."""
        if self.process.has_ended or not self._is_done:
            return self.process.wait()
        self.process.leave()
        self.cleanup.callback(self._lock.take_back)
        return 0

    @property
    def _is_done(self) -> bool:
        return self._is_done_once_loaded and self.outcomes.is_complete

    def _read(self, lines: queue.Queue[Lines]) -> None:
        process, session = self.process, self._lock.session
        ping_at = time.monotonic() + _PING_SECONDS
        with ExitStack() as ending, selectors.PollSelector() as selector:
            ending.callback(lambda: lines.put(Lines(self, [], are_last=True)))
            selector.register(process, selectors.EVENT_READ)
            if session:
                selector.register(session, selectors.EVENT_READ)
            while not (process.has_ended or self._is_done):
                process.reap_orphans()
                ready = [key.fileobj for key, _ in selector.select(TICK_SECONDS)]
                if session and (session in ready or time.monotonic() > ping_at):
                    ping_at = time.monotonic() + _PING_SECONDS
                    if not session.is_alive():
                        selector.unregister(session)
                        self.has_lost_lock, session = True, None
                        process.stop()
                if process in ready:
                    read = [self.outcomes.feed(text, time.monotonic()) for text in process.read()]
                    lines.put(Lines(self, read, are_last=False))
