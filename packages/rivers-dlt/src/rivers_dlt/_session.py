"""Sole use of a pipeline, with safe settings, for the length of a `with` block."""

import logging
import time
from collections import Counter
from collections.abc import Iterator
from contextlib import ExitStack, contextmanager
from typing import Any

import dlt
from dlt.common.destination.client import WithStagingDataset
from dlt.common.runtime.collector import NullCollector
from dlt.destinations.job_client_impl import SqlJobClientBase

from rivers_dlt import _internals
from rivers_dlt._locks import destination_lock, run_lock
from rivers_dlt._secrets import masked_errors

PROGRESS_SECONDS = 5.0


@contextmanager
def session(pipeline: dlt.Pipeline, log: logging.Logger, options: dict[str, Any]) -> Iterator[None]:
    """`options` are arguments of `Pipeline.run`; on entry, only those of `extract` are left."""
    if not isinstance(pipeline, dlt.Pipeline):
        raise TypeError(
            f"Expected a dlt pipeline, got {type(pipeline).__name__}. Pass dlt.pipeline(...)."
        )
    with masked_errors(pipeline), run_lock(pipeline, log), ExitStack() as restore:
        _internals.retarget(pipeline, options)
        _internals.reread(pipeline, pipeline.dataset_name)
        restore.enter_context(destination_lock(pipeline, log))

        # The pipeline's own `refresh` would reach every extraction, past our checks.
        options["refresh"] = options.get("refresh") or pipeline.refresh
        restore.callback(setattr, pipeline, "refresh", pipeline.refresh)
        pipeline.refresh = None

        if isinstance(pipeline.collector, NullCollector):
            restore.callback(setattr, pipeline, "collector", pipeline.collector)
            pipeline.collector = Progress(log)

        if _can_stage_replace(pipeline):
            settings = pipeline.destination.config_params
            settings["replace_strategy"] = "insert-from-staging"
            restore.callback(settings.pop, "replace_strategy")
        yield


def _can_stage_replace(pipeline: dlt.Pipeline) -> bool:
    client = pipeline.destination_client()
    return (
        isinstance(client, SqlJobClientBase)
        and isinstance(client, WithStagingDataset)
        and client.config.replace_strategy is None
        and "insert-from-staging" in (client.capabilities.supported_replace_strategies or ())
    )


class Progress(NullCollector):
    """Logs dlt's counters every few seconds."""

    def __init__(self, log: logging.Logger) -> None:
        self._log = log
        self._counts: Counter[str] = Counter()
        self._due = time.monotonic() + PROGRESS_SECONDS

    def __call__(self, step: str) -> "Progress":
        self._counts.clear()
        return super().__call__(step)

    def update(self, name: str, inc: int = 1, *args: Any, **kwargs: Any) -> None:
        self._counts[name] += inc
        if time.monotonic() >= self._due:
            self._due = time.monotonic() + PROGRESS_SECONDS
            counts = ", ".join(f"{key} {n:,}" for key, n in self._counts.most_common(5))
            self._log.info("%s: %s so far", self.step, counts)
