"""Lets one call of an action serve several outputs.

rivers calls an action for each selected output in turn, in the process that holds the repository.
It tells the action neither that repository nor the selection.
"""

import gc
import sys
from collections.abc import Callable, Collection, Iterable, Iterator
from contextlib import suppress
from functools import lru_cache
from typing import Any, TypeVar

import rivers as rs

from . import pod
from .policy import is_interrupt

T = TypeVar("T")


def serve_together(
    context: rs.ActionContext[Any],
    outputs: Collection[str],
    serve: Callable[[list[str]], Iterable[tuple[str, T]]],
) -> T:
    """This output's result. The first call serves all of `outputs` that the run has selected."""
    served, own = _served_in(context.run_id), context.asset_name
    if own not in served and len(outputs) > 1 and len(alike := _alike(context, outputs)) > 1:
        served.update(dict.fromkeys(alike))
        try:
            served.update(serve(alike))
        except Exception as error:
            if is_interrupt(error):
                raise
            context.log.warning("Some outputs failed together, so each is tried on its own.")
    if served.get(own) is None:
        served.update(serve([own]))
    result: T = served.pop(own)
    return result


def without_own(action: str, output_defs: Iterable[rs.AssetDef]) -> list[str]:
    """The outputs that have no action of that name in place of ours."""
    return [str(o.name) for o in output_defs if all(own.name != action for own in o.actions)]


def selection_of(run_id: str) -> set[str]:
    """Empty if it cannot be known."""
    run = _run_of(run_id)
    return set(run.node_names) if run else set()


def repository_of(run_id: str) -> rs.CodeRepository | None:
    for value in _values():
        if type(value) is rs.CodeRepository:
            with suppress(Exception):  # one that was never resolved has no storage
                if value.storage.get_run(run_id):
                    return value
    return None


@lru_cache(maxsize=100)
def _served_in(run_id: str) -> dict[str, Any]:
    """The results that wait for their output's call. None for an output that must try alone."""
    return {}


def _alike(context: rs.ActionContext[Any], outputs: Collection[str]) -> list[str]:
    """Those that are selected, with the same config as this call's."""
    if not (run := _run_of(context.run_id)):
        return []
    given = (run.config or {}).get("assets") or {}
    configs = {name: entry.get("config") for name, entry in given.items()}
    own, selected = configs.get(context.asset_name), set(run.node_names)
    return [name for name in outputs if name in selected and configs.get(name) == own]


def _run_of(run_id: str) -> Any:
    if (storage := pod.storage()) and (run := storage.get_run(run_id)):
        return run
    repository = repository_of(run_id)
    return repository and repository.storage.get_run(run_id)


def _values() -> Iterator[object]:
    for innermost in sys._current_frames().values():
        frame = innermost.f_back
        while frame:
            yield from list(frame.f_locals.values())
            frame = frame.f_back
    yield from gc.get_referents(*gc.get_objects())
