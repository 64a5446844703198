"""Runs a piece of work in a process of its own, and strikes it. Identical in both packages."""

import multiprocessing
import multiprocessing.util
import os
import signal
import time
from dataclasses import dataclass

_forks = multiprocessing.get_context("forkserver")
multiprocessing.util.get_temp_dir()  # for its socket, before any test has a folder of its own


@dataclass(frozen=True)
class Ending:
    result: object  # None if the process died
    seconds: float
    was_struck: bool


def preload(*modules):
    """Imports take longer than most runs, so each run is forked from a process that has them."""
    _forks.set_forkserver_preload(list(modules))


def _child(pipe, environment, work, arguments):
    os.environ.update(environment)
    silence = os.open(os.devnull, os.O_WRONLY)
    for stream in (1, 2):
        os.dup2(silence, stream)
    try:
        pipe.send(work(lambda: pipe.send("begun"), *arguments))
    except Exception as error:
        pipe.send(AssertionError(repr(error)))
    os._exit(0)


def run(work, *arguments, strike=None, delay=0.0):
    """`work` calls its first argument when it begins.

    From `delay` seconds later, `strike` is called with the process id until it returns true.
    """
    ours, theirs = _forks.Pipe(duplex=False)
    process = _forks.Process(target=_child, args=(theirs, dict(os.environ), work, arguments))
    process.start()
    theirs.close()
    first = ours.recv()
    assert first == "begun", first
    began, was_struck = time.monotonic(), False
    while strike and not was_struck and not ours.poll(delay):
        was_struck, delay = bool(strike(process.pid)), 0.001
    assert ours.poll(120), "the run hangs"
    try:
        result = ours.recv()
    except (EOFError, OSError):
        result = None
    seconds = time.monotonic() - began
    process.join()
    if isinstance(result, AssertionError):
        raise result
    return Ending(result, seconds, was_struck)


def send(name):
    def strike(pid):
        try:
            os.kill(pid, getattr(signal, name))
        except ProcessLookupError:
            return False
        return True

    return strike
