"""Timers that split a process into phases. A phase does not count the phases inside it."""

import time
from collections import Counter
from contextlib import contextmanager

spent = Counter()


@contextmanager
def phase(name):
    began, counted = time.perf_counter(), spent.total()
    yield
    spent[name] += time.perf_counter() - began - (spent.total() - counted)
