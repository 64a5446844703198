"""Every use of dlt's private names. The tests run it against each supported dlt version."""

import functools
import inspect
from collections.abc import Iterator
from contextlib import ExitStack, contextmanager, suppress
from pathlib import Path
from typing import Any

import dlt
from dlt.extract import DltResource
from dlt.extract.incremental import Incremental, IncrementalResourceWrapper
from filelock import FileLock, Timeout

from rivers_dlt._locks import folder_lock, run_lock_path

_SYNCED_DATASET = "rivers_dataset"


def lineage(resource: DltResource) -> list[DltResource]:
    """The resource, its parent, and so on up to the one that reads the source."""
    parent = resource._parent
    return [resource, *(lineage(parent) if parent and not parent._pipe.is_empty else [])]


def head(resource: DltResource) -> object:
    """The function, list or iterator that a resource reads."""
    return resource._pipe.gen


def rename(resource: DltResource, name: str) -> None:
    resource._pipe.name = name


def cursor_of(resource: DltResource) -> Incremental[Any] | None:
    """The resource's cursor, which dlt itself works out only when it calls the function."""
    step: Any = resource.incremental
    if not isinstance(step, IncrementalResourceWrapper):
        return step  # type: ignore[no-any-return]
    if step._from_hints:
        return step.incremental
    parameter = step.get_incremental_arg(inspect.signature(inspect.unwrap(resource._pipe.gen)))  # type: ignore[arg-type]
    if parameter is None:
        return step.incremental
    given = (getattr(resource, "_explicit_args", None) or {}).get(parameter.name)
    if not isinstance(parameter.default, Incremental):
        return given if isinstance(given, Incremental) else step.incremental
    cursor = parameter.default.merge(given if isinstance(given, Incremental) else parameter.default)
    if given is not None and not isinstance(given, Incremental):
        cursor.initial_value = given
    return cursor


def unbound_state(value: object) -> dict[str, Any] | None:
    """If `value` is a cursor, its attributes without the generator of an earlier run."""
    is_cursor = isinstance(value, Incremental | IncrementalResourceWrapper)
    return vars(value) | dict.fromkeys(["_bound_pipe", "_resource_name"]) if is_cursor else None


@contextmanager
def cursor_replaced(resource: DltResource, cursor: Incremental[Any]) -> Iterator[None]:
    """Give a cloned resource another cursor. Clones share the step that holds it."""
    step = resource.incremental
    saved = dict(vars(step))
    resource.apply_hints(incremental=cursor)
    try:
        yield
    finally:
        vars(step).clear()
        vars(step).update(saved)


def retarget(pipeline: dlt.Pipeline, options: dict[str, Any]) -> None:
    """Take from `options` the arguments of `Pipeline.run` that say where to load."""
    pipeline.activate()
    pipeline._set_destinations(
        options.pop("destination", None),
        staging=options.pop("staging", None),
        destination_credentials=options.pop("credentials", None),
    )
    pipeline._set_dataset_name(options.pop("dataset_name", None))


def reread(pipeline: dlt.Pipeline, dataset: str) -> None:
    """Forget what the object cached; another process may have used its working directory."""
    pipeline._schema_storage.live_schemas.clear()
    with pipeline.managed_state() as state:
        pipeline.default_schema_name = state.get("default_schema_name")  # type: ignore[assignment]
        pipeline.first_run = state["_local"]["first_run"]
        pipeline.schema_names = state.get("schema_names") or []
        pipeline.dataset_name = dataset


def sync(pipeline: dlt.Pipeline) -> None:
    """Adopt the destination's state when another machine has loaded since."""
    if not pipeline.config.restore_from_destination or pipeline.dev_mode:
        return
    with pipeline.managed_state() as state:
        local: Any = state["_local"]
        if local.setdefault(_SYNCED_DATASET, pipeline.dataset_name) != pipeline.dataset_name:
            # This state describes another dataset, so however new it is, it must lose.
            local[_SYNCED_DATASET], state["_state_version"] = pipeline.dataset_name, 0
    # dlt wipes the working directory when the dataset is missing.
    with folder_lock(pipeline.pipelines_dir, pipeline.pipeline_name):
        pipeline.sync_destination()
    pipeline.set_local_state_val(_SYNCED_DATASET, pipeline.dataset_name)


def _guard_creation() -> None:
    """Make `dlt.pipeline()` safe beside another run; users call it before `load` can lock.

    On a cold start it wipes and creates the working directory, and it may overwrite the state
    of a running load.
    """
    create = dlt.Pipeline.__init__

    @functools.wraps(create)
    def guarded(self: Any, pipeline_name: str, pipelines_dir: str, *args: Any, **kw: Any) -> None:
        with ExitStack() as locks:
            # If no lock file can be made, dlt has the better error, or only wants to read.
            with suppress(OSError):
                locks.enter_context(folder_lock(pipelines_dir, pipeline_name))
                try:
                    locks.enter_context(FileLock(run_lock_path(pipelines_dir, pipeline_name), 0))
                except Timeout:
                    if Path(pipelines_dir, pipeline_name, self.STATE_FILE).exists():
                        self._save_state = lambda state: None
                        locks.callback(delattr, self, "_save_state")
            create(self, pipeline_name, pipelines_dir, *args, **kw)

    dlt.Pipeline.__init__ = guarded  # type: ignore[method-assign]


_guard_creation()
