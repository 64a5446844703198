"""A script that runs sling, and stops it when asked or when its own parent dies.

Standard input is a pipe from the parent: a byte asks for a stop, and its end means death.
Usage: guard.py PARENT_PID COMMAND...
"""

import os
import select
import signal
import sys
import time

# After SIGINT sling drops its temp table. It allows itself 10 seconds for that.
STOP_SECONDS = 11.0
ORPHAN_SECONDS = 1.0
TERMINATE_SECONDS = 0.5


def main(parent: int, command: list[str]) -> int:
    wake, alarm = os.pipe()
    os.set_blocking(alarm, False)
    signal.set_wakeup_fd(alarm)
    stops: list[int] = []
    signal.signal(signal.SIGCHLD, lambda *_: None)
    for number in (signal.SIGINT, signal.SIGTERM):
        signal.signal(number, lambda received, _: stops.append(received))
    no_input = (os.POSIX_SPAWN_OPEN, 0, os.devnull, os.O_RDONLY, 0)
    sling = os.posix_spawn(command[0], command, os.environ, file_actions=[no_input])

    sources, signals, due = [0, wake], [signal.SIGINT, signal.SIGTERM], float("inf")
    while True:
        ended, status = os.waitpid(sling, os.WNOHANG)
        if ended:
            code = os.waitstatus_to_exitcode(status)
            return code if code >= 0 else 128 - code
        for ready in select.select(sources, [], [], 0.1)[0]:
            if not os.read(ready, 64):
                sources.remove(ready)
            elif ready == 0:
                stops.append(signal.SIGINT)
        # A forked child of the parent may keep the pipe open.
        is_orphan = 0 not in sources or os.getppid() != parent
        now = time.monotonic()
        if (stops or is_orphan) and signal.SIGINT in signals:
            due = now
        elif is_orphan:
            due = min(due, now + ORPHAN_SECONDS)
        if now >= due:
            if not signals:
                os.killpg(0, signal.SIGKILL)
            os.kill(sling, signals.pop(0))
            due = now + (STOP_SECONDS if signals else TERMINATE_SECONDS)


if __name__ == "__main__":
    exit_code = main(int(sys.argv[1]), sys.argv[2:])
    signal.signal(signal.SIGTERM, signal.SIG_IGN)
    os.killpg(0, signal.SIGTERM)  # sling leaves its duckdb children behind
    sys.exit(exit_code)
