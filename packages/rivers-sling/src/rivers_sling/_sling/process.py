"""A running sling. No other module starts processes, apart from the guard that this one runs."""

import os
import signal
import subprocess
import sys
import tempfile
import threading
from collections.abc import Iterator, Mapping, Sequence
from contextlib import ExitStack, suppress
from pathlib import Path

_GUARD = str(Path(__file__).with_name("guard.py"))
_MAX_LINE = 4_000_000


class Process:
    """Use it in a `with` block, which stops sling gently if it still runs.

    Args:
        command: The binary and its arguments.
        environment: Its whole environment.
        config: A replication, passed as `-r`.
        locks: File descriptors that stay open until sling is gone, even if we die.
    """

    def __init__(
        self,
        command: Sequence[str],
        environment: Mapping[str, str],
        config: str | None = None,
        locks: Sequence[int] = (),
    ) -> None:
        self._output, sink = os.pipe()
        self._partial = b""
        # The guard holds the reading end too, or our death would kill sling before its clean-up.
        inherited = [self._output, *locks]
        with ExitStack() as temporary:
            temporary.callback(os.close, sink)
            if config is not None:
                # The file has no name, so nothing can be left behind.
                file = temporary.enter_context(tempfile.TemporaryFile(buffering=0))
                file.write(config.encode())
                file.seek(0)
                inherited.append(file.fileno())
                command = [*command, "-r", f"/dev/fd/{file.fileno()}"]
            self._guard = subprocess.Popen(
                [sys.executable, "-I", "-S", _GUARD, str(os.getpid()), *command],
                env=environment,
                bufsize=0,
                stdin=subprocess.PIPE,
                stdout=sink,
                stderr=sink,
                pass_fds=inherited,
                start_new_session=True,  # Ctrl-C reaches sling through us, once
            )
        self.has_ended = False
        self._is_left = False

    def __enter__(self) -> "Process":
        return self

    def __exit__(self, *_: object) -> None:
        if self._is_left:
            threading.Thread(target=self._reap, daemon=False).start()
        else:
            self.stop()
            self._reap()

    def leave(self) -> None:
        """Let a sling whose work is done exit in its own time, after the `with` block."""
        self._is_left = True

    def fileno(self) -> int:
        return self._output

    def read(self) -> list[str]:
        """The next whole lines of output. Blocks until there is some output, or its end."""
        chunk = os.read(self._output, 65536)
        self.has_ended = not chunk
        *lines, rest = (self._partial + (chunk or b"\n")).split(b"\n")
        self._partial = rest[:_MAX_LINE]
        return [line.decode(errors="replace") for line in lines if line.strip()]

    def lines(self) -> Iterator[str]:
        while not self.has_ended:
            yield from self.read()

    def stop(self) -> None:
        """Ask sling to stop; it ends its output soon after."""
        assert self._guard.stdin
        with suppress(BrokenPipeError):
            self._guard.stdin.write(b"." * (not self.has_ended))

    def reap_orphans(self) -> None:
        """If the guard was killed, nothing else would stop sling."""
        if not self.has_ended and self._guard.poll() is not None:
            with suppress(ProcessLookupError, PermissionError):
                os.killpg(self._guard.pid, signal.SIGKILL)

    def wait(self) -> int:
        for _line in self.lines():
            pass
        return self._guard.wait()

    def _reap(self) -> None:
        try:
            self.wait()
        finally:
            os.close(self._output)
            assert self._guard.stdin
            self._guard.stdin.close()
