"""Finds an action's run. rivers tells an action neither its repository nor the run's selection."""

import gc
import sys
from collections.abc import Iterator
from contextlib import suppress

import rivers as rs

from rivers_dlt.errors import RefusedError


def selection_of(run_id: str) -> set[str]:
    """Empty if it cannot be known."""
    with suppress(RefusedError):
        if run := repository_of(run_id).storage.get_run(run_id):
            return set(run.node_names)
    return set()


def repository_of(run_id: str) -> rs.CodeRepository:
    """Actions run in the process that holds their repository."""
    for repository in {id(v): v for v in _values() if type(v) is rs.CodeRepository}.values():
        with suppress(Exception):  # one that was never resolved has no storage
            if repository.storage.get_run(run_id):
                return repository
    raise RefusedError(
        "The tied outputs could not be marked as unmaterialized. Keep the repository in a "
        "variable while the action runs."
    )


def _values() -> Iterator[object]:
    yield from gc.get_referents(*gc.get_objects())
    for innermost in sys._current_frames().values():
        frame = innermost.f_back
        while frame:
            yield from list(frame.f_locals.values())
            frame = frame.f_back
