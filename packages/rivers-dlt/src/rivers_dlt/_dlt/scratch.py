"""A throwaway twin of the user's pipeline, in which dlt extracts and normalizes.

It starts each piece of work from what the destination holds, so no failure can leave a cursor
or a schema behind that the destination does not have.
"""

import copy
import secrets
import shutil
from collections import Counter
from collections.abc import Iterable, Mapping, Sequence
from contextlib import nullcontext, suppress
from datetime import UTC, datetime
from pathlib import Path
from typing import Any

import dlt
from dlt.common.pipeline import LoadInfo
from dlt.common.runtime.collector_base import Collector
from dlt.common.schema import Schema
from dlt.common.storages import LoadStorage, NormalizeStorage, PackageStorage
from dlt.destinations.job_client_impl import SqlJobClientBase
from dlt.pipeline.state_sync import default_pipeline_state, mark_state_extracted
from dlt.pipeline.trace import TRACE_FILE_NAME
from filelock import FileLock, Timeout

from rivers_dlt._dlt import bulk, speed
from rivers_dlt._dlt.attributes import replaced
from rivers_dlt._dlt.packages import COMPLETED, FOLDERS, NEW, Job, Package
from rivers_dlt._dlt.pipelines import SYNCED_DATASET, configured, copy_of, own_folder, reread
from rivers_dlt._dlt.state import PipelineState

_OURS = "rivers"  # marks a loaded package that the next run may delete
_IN_USE = ".in-use.lock"


class Scratch:
    def __init__(
        self, home: dlt.Pipeline, capabilities: Mapping[str, Any], collector: Collector
    ) -> None:
        self._home = home
        parent = own_folder(home) / "scratch"
        for other in parent.glob("*/"):
            with suppress(Timeout), FileLock(other / _IN_USE, timeout=0):
                shutil.rmtree(other)  # of a run that was killed
        self._folder = parent / secrets.token_hex(4)
        self._folder.mkdir(parents=True)
        self._in_use = FileLock(self._folder / _IN_USE)
        self._in_use.acquire()
        destination = copy_of(home.destination)
        destination.caps_params |= capabilities
        config = copy.copy(home.config)
        config.restore_from_destination = False  # we write the state, so dlt need not extract it
        config.refresh = None  # it would reach every extraction, past our checks
        schemas = home._schema_storage_config
        self.pipeline = dlt.Pipeline(
            pipeline_name=home.pipeline_name,
            pipelines_dir=str(self._folder),
            pipeline_salt=home.pipeline_salt,
            destination=destination,
            staging=home.staging,
            dataset_name=home.dataset_name,
            import_schema_path=schemas.import_schema_path,  # type: ignore[arg-type]
            export_schema_path=schemas.export_schema_path,  # type: ignore[arg-type]
            dev_mode=False,
            progress=collector,
            must_attach_to_local_pipeline=False,
            config=config,
        )
        speed.remember_settings(self.pipeline)
        self.pipeline._save_state(home.state)
        self.pipeline.dataset_name = home.dataset_name
        with configured(self.pipeline):
            self._extracted = NormalizeStorage(True, self.pipeline._normalize_storage_config())
            self._loads = LoadStorage(True, [], self.pipeline._load_storage_config())

    def reset(self, state: PipelineState, schema: Schema | None) -> None:
        """Forget all else, and know this state and schema."""
        pipeline = self.pipeline
        for packages in (self._extracted.extracted_packages, self._loads.normalized_packages):
            for load_id in packages.list_packages():
                packages.delete_package(load_id)
        _set_schemas(pipeline, [schema] if schema else [])
        fresh: Any = {
            **default_pipeline_state(),
            **state,
            "dataset_name": self._home.dataset_name,
            "default_schema_name": schema.name if schema else None,
            "schema_names": [schema.name] if schema else [],
            "_local": {**pipeline.state["_local"], "first_run": not state},
        }
        pipeline._save_state(fresh)
        pipeline._state_to_props(fresh)

    def new_package(self, load_id: str, schema: Schema, *, normalized: bool) -> Path:
        """Start a package, and return the folder for its jobs."""
        self.reset({}, None if normalized else schema)
        packages = (
            self._loads.normalized_packages if normalized else self._extracted.extracted_packages
        )
        packages.create_package(load_id, schema=schema)
        return Path(packages.storage.make_full_path(load_id), NEW)

    def normalize(self, *, for_bulk: bool) -> Counter[str]:
        """Normalize the extracted package, and count each table's rows."""
        rows: Counter[str] = Counter()
        if self.pipeline.list_extracted_load_packages():
            destination = self.pipeline.destination
            hook = {"escape_literal": bulk.field} if for_bulk else {}
            with (
                speed.uncompressed(),
                speed.quick_row_ids(),
                speed.quick_timestamps() if for_bulk else nullcontext(),
                replaced(destination, caps_params=destination.caps_params | hook),
            ):
                rows.update(self.pipeline.normalize().row_counts)
        return rows

    @property
    def normalized_packages(self) -> PackageStorage:
        return self._loads.normalized_packages

    def archive(
        self, package: Package, jobs: Sequence[Job], client: SqlJobClientBase, began: datetime
    ) -> LoadInfo:
        """File a committed package as dlt's loader would, and return dlt's summary of it."""
        for job in jobs:
            job.path.rename(package.path / COMPLETED / job.path.name)
        for refused in (package.path / NEW).iterdir():
            refused.unlink()
        (package.path / _OURS).touch()
        load_id, config = package.load_id, client.config
        if (expected := self._loads.begin_schema_update(load_id)) is not None:
            self._loads.commit_schema_update(load_id, expected)
        self._loads.complete_load_package(load_id, aborted=False)
        info = self._loads.get_load_package_info(load_id)
        self._loads.maybe_remove_completed_jobs(load_id)
        dataset = client.sql_client.dataset_name
        times = {"started_at": began, "finished_at": datetime.now(UTC)}
        metrics: Any = times | {"job_metrics": {}, "dataset_name": dataset, "outputs": []}
        fields: dict[str, Any] = {
            "pipeline": self.pipeline,
            "metrics": {load_id: [metrics]},
            "destination_type": self.pipeline.destination.destination_type,
            "destination_displayable_credentials": str(config),
            "destination_name": self.pipeline.destination.destination_name,
            "environment": config.environment,
            "destination_fingerprint": config.fingerprint(),
            "dataset_name": dataset,
            "loads_ids": [load_id],
            "load_packages": [info],
            "first_run": self._home.first_run,
        }
        return LoadInfo._make(map(fields.get, LoadInfo._fields))

    def publish_state(self, state: PipelineState, schemas: Iterable[Schema]) -> None:
        """Give the user's working directory what dlt's commands and a plain run expect there."""
        home = self._home
        _set_schemas(home, schemas)
        local = {**self.pipeline.state["_local"], "first_run": False}
        published: Any = {**state, "_local": local | {SYNCED_DATASET: home.dataset_name}}
        mark_state_extracted(published, published["_version_hash"])
        home._save_state(published)

    def close(self) -> None:
        """Hand the trace and this run's packages to the user's pipeline, in place of the last."""
        home, scratch = Path(self._home.working_dir), Path(self.pipeline.working_dir)
        if loaded := list((scratch / FOLDERS["loaded"]).iterdir()):
            with configured(self._home):
                LoadStorage(True, [], self._home._load_storage_config())
            for mark in list((home / FOLDERS["loaded"]).glob(f"*/{_OURS}")):
                shutil.rmtree(mark.parent)
            for package in loaded:
                package.rename(home / FOLDERS["loaded"] / package.name)
        if (scratch / TRACE_FILE_NAME).exists():
            (scratch / TRACE_FILE_NAME).replace(home / TRACE_FILE_NAME)
        self._in_use.release()
        shutil.rmtree(self._folder)
        with suppress(OSError):  # another partition is at work
            self._folder.parent.rmdir()
        self._home.activate()
        reread(self._home, self._home.dataset_name)


def _set_schemas(pipeline: dlt.Pipeline, schemas: Iterable[Schema]) -> None:
    storage = pipeline._schema_storage
    storage.live_schemas.clear()
    kept = {schema.name: storage._save_schema(schema) for schema in schemas}
    for name in set(storage.list_schemas()) - kept.keys():
        storage.remove_schema(name)
