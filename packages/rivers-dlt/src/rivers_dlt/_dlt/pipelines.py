"""What dlt keeps private about a pipeline: its destination, its cache and its trace."""

import copy
from collections.abc import Callable, Iterator, Mapping, Sequence
from contextlib import contextmanager
from pathlib import Path
from typing import Any, TypeVar

import dlt
from dlt.common.configuration import inject_section, resolve_configuration
from dlt.common.configuration.specs import ConfigSectionContext
from dlt.common.destination import AnyDestination
from dlt.common.destination.client import JobClientBase
from dlt.common.pipeline import StateInjectableContext
from dlt.common.schema import Schema
from dlt.extract import DltSource
from dlt.load.configuration import LoaderConfiguration
from dlt.pipeline.pipeline import with_runtime_trace

from rivers_dlt._dlt.attributes import replaced
from rivers_dlt._dlt.locks import folder_lock
from rivers_dlt._dlt.packages import NEW, Job
from rivers_dlt._dlt.state import SourceState, source_state, with_source_state

T = TypeVar("T")

# The arguments of `Pipeline.run` that say where to load.
TARGET_OPTIONS = ("destination", "staging", "credentials", "dataset_name")
SYNCED_DATASET = "rivers_dataset"


def own_folder(pipeline: dlt.Pipeline) -> Path:
    """Our part of the working directory."""
    return Path(pipeline.working_dir, "rivers")


def copy_of(destination: AnyDestination) -> AnyDestination:
    """dlt writes into a destination object, which other pipelines and threads may share."""
    copied = copy.copy(destination)
    copied.config_params = dict(destination.config_params)
    copied.caps_params = dict(destination.caps_params)
    return copied


def retarget(pipeline: dlt.Pipeline, options: Mapping[str, Any]) -> None:
    """Apply the `TARGET_OPTIONS`, as `Pipeline.run` does."""
    pipeline.activate()
    pipeline._set_destinations(options.get("destination"), staging=options.get("staging"))
    if options.get("credentials"):
        pipeline.destination = copy_of(pipeline.destination)
        pipeline.destination.config_params["credentials"] = options["credentials"]
    pipeline._set_dataset_name(options.get("dataset_name"))


def reread(pipeline: dlt.Pipeline, dataset: str) -> None:
    """Forget what the object cached; another process may have used its working directory."""
    pipeline._schema_storage.live_schemas.clear()
    pipeline._last_trace = None  # type: ignore[assignment]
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
        if local.setdefault(SYNCED_DATASET, pipeline.dataset_name) != pipeline.dataset_name:
            # This state describes another dataset, so however new it is, it must lose.
            local[SYNCED_DATASET], state["_state_version"] = pipeline.dataset_name, 0
    # dlt wipes the working directory when the dataset is missing.
    with folder_lock(pipeline.pipelines_dir, pipeline.pipeline_name):
        pipeline.sync_destination()
    pipeline.set_local_state_val(SYNCED_DATASET, pipeline.dataset_name)


@contextmanager
def configured(pipeline: dlt.Pipeline) -> Iterator[None]:
    """Let dlt see the pipeline's own settings, and what its destination can do."""
    section = ConfigSectionContext(pipeline_name=pipeline.pipeline_name, sections=("load",))
    with inject_section(section), pipeline._maybe_destination_capabilities():
        yield


@contextmanager
def state_edited(
    pipeline: dlt.Pipeline,
    before: Callable[[SourceState], SourceState],
    after: Callable[[SourceState, str], SourceState],
) -> Iterator[None]:
    """Change a source's state around its extraction, so that dlt saves both or neither."""
    original = pipeline._extract_source

    def extract(step: Any, source: Any, *args: Any, **kwargs: Any) -> str:
        vars(pipeline)["_extract_source"] = original  # its next call extracts the state itself
        state: Any = pipeline._container[StateInjectableContext].state
        state.update(
            with_source_state(state, source.name, before(source_state(state, source.name)))
        )
        load_id = original(step, source, *args, **kwargs)
        edited = after(source_state(state, source.name), load_id)
        state.update(with_source_state(state, source.name, edited))
        return load_id

    with replaced(pipeline, _extract_source=extract):
        yield


def extract_files(
    pipeline: dlt.Pipeline,
    schema: Schema,
    jobs: Sequence[Job],
    edit: Callable[[SourceState, str], SourceState],
) -> str:
    """Make a package of files that were extracted before, and return its load id."""

    def fill(state: SourceState, load_id: str) -> SourceState:
        pipeline._schema_storage.set_live_schema(schema)
        (folder,) = Path(pipeline.working_dir).glob(f"normalize/*/{load_id}/{NEW}")
        for job in jobs:
            job.link_into(folder)
        return edit(state, load_id)

    nothing = DltSource((pipeline.schemas.get(schema.name) or schema).clone(), schema.name, [])
    with state_edited(pipeline, lambda state: state, fill):
        return pipeline.extract(nothing).loads_ids[0]


def client_of(pipeline: dlt.Pipeline, schema: Schema) -> JobClientBase:
    """A client for a schema that the working directory need not hold."""
    with configured(pipeline):
        return pipeline._get_destination_clients(schema)[0]


def named_for(pipeline: dlt.Pipeline, schema: Schema) -> Schema:
    """A copy of a source's schema that names things as this destination needs."""
    with configured(pipeline):
        return schema.clone(update_normalizers=True)


def load_settings(pipeline: dlt.Pipeline) -> LoaderConfiguration:
    with configured(pipeline):
        settings = LoaderConfiguration(_load_storage_config=pipeline._load_storage_config())
        return resolve_configuration(settings, sections=("load",))


def traced(pipeline: dlt.Pipeline, step: str, work: Callable[[], T]) -> T:
    """Do the work as a step of dlt's trace."""

    def method(_: dlt.Pipeline) -> T:
        return work()

    method.__name__ = step
    return with_runtime_trace()(method)(pipeline)
