"""dlt's own tables in the destination: the state, the schema versions and the loads."""

import secrets
from collections.abc import Collection, Mapping
from dataclasses import dataclass
from datetime import UTC, datetime, timedelta
from decimal import Decimal
from typing import Any

from dlt.common import json
from dlt.common.normalizers.utils import generate_dlt_id
from dlt.common.schema import Schema, utils
from dlt.common.schema.typing import TTableSchema
from dlt.common.versioned_state import decompress_state
from dlt.pipeline import state_sync

from rivers_dlt._databases import TransactionalDatabase
from rivers_dlt._dlt import jobs
from rivers_dlt._dlt.schema import columns_of, parse
from rivers_dlt._dlt.state import (
    PipelineState,
    SourceState,
    source_state,
    stamp_of,
    with_source_state,
)


@dataclass(frozen=True, kw_only=True)
class Stored:
    """What the destination holds for one source of a pipeline."""

    source: str
    state: PipelineState  # of the whole pipeline; empty before its first load
    schema: Schema | None
    last_load: str  # of any pipeline in the dataset

    @property
    def source_state(self) -> SourceState:
        return source_state(self.state, self.source)


def id_above(floor: str, wanted: str) -> str:
    """A load id is a machine's clock, and dlt takes the state with the largest. Clocks differ."""
    if wanted > floor:
        return wanted
    step = Decimal(10**9 + secrets.randbelow(10**9)) / 10**12  # unique, and about a millisecond
    return str(Decimal(floor) + step)


class Records:
    """Needs an open connection. Asks first whether a table exists, so that no statement fails."""

    def __init__(self, database: TransactionalDatabase) -> None:
        self._db = database
        schema = database.client.schema
        self._source, self._naming = schema.name, schema.naming
        self._pipeline = database.pipeline
        self._versions, self._loads, self._states = tables = [
            utils.normalize_table_identifiers(table, schema.naming)
            for table in (utils.version_table(), utils.loads_table(), _state_table())
        ]
        self._existing = database.existing([str(table["name"]) for table in tables])

    def read(self) -> Stored:
        # The state first: a schema that is newer than it does no harm.
        state = self.state(self._pipeline.pipeline_name)
        last = self._select(self._loads, "MAX({load_id})")
        return Stored(
            source=self._source,
            state=state,
            schema=self.schema(self._source),
            last_load=(last and last[0]) or "",
        )

    def schema(self, source: str) -> Schema | None:
        newest = "WHERE {schema_name} = %s ORDER BY {inserted_at} DESC LIMIT 1"
        row = self._select(self._versions, "{schema}", newest, source)
        return parse(row[0]) if row else None

    def has_load(self, load_id: str) -> bool:
        return bool(self._select(self._loads, "1", "WHERE {load_id} = %s", load_id))

    def other_writers(self, tables: Collection[str]) -> dict[str, str]:
        found, writers = self._db.columns(tables), {}
        existing = {name: found[name] for name in found if self._rows(name, "1", "LIMIT 1")}
        for source in self._distinct(self._versions, "schema_name") - {self._source}:
            for table in existing.keys() & columns_of(self.schema(source)):
                if self._may_have_rows_of_others(table, existing[table]):
                    writers[table] = f"source {source!r}"
        # Pipelines whose sources have one name share a schema.
        for name in self._distinct(self._states, "pipeline_name") - {self._pipeline.pipeline_name}:
            state = source_state(self.state(name), self._source)
            for table in existing.keys() & {t for r in state for t in stamp_of(state, r).tables}:
                writers[table] = f"pipeline {name!r}"
        return writers

    def _may_have_rows_of_others(self, table: str, columns: set[str]) -> bool:
        if self._naming.normalize_path("_dlt_load_id").lower() not in columns:
            return True
        others = (
            "WHERE COALESCE({_dlt_load_id}, '') NOT IN "
            "(SELECT {load_id} FROM {loads} WHERE {schema_name} = %s) LIMIT 1"
        )
        loads = self._db.table(str(self._loads["name"]))
        return bool(self._rows(table, "1", others, self._source, loads=loads))

    def _distinct(self, table: TTableSchema, column: str) -> set[str]:
        if table["name"] not in self._existing:
            return set()
        return {value for (value,) in self._rows(str(table["name"]), f"DISTINCT {{{column}}}")}

    def create_tables(self) -> None:
        tables = (self._versions, self._loads, self._states)
        if missing := [table for table in tables if table["name"] not in self._existing]:
            self._db.client.initialize_storage()
            jobs.migrate(self._db.client, missing)
            self._existing |= {str(table["name"]) for table in missing}

    def write_schema(self, schema: Schema) -> None:
        now = datetime.now(UTC)
        # dlt takes the version with the latest time, which may come from a faster clock.
        (latest,) = self._select(self._versions, "MAX({inserted_at})")
        if latest:
            latest = datetime.fromisoformat(str(latest))
            now = max(now, latest.replace(tzinfo=latest.tzinfo or UTC) + timedelta(milliseconds=1))
        self._insert(
            self._versions,
            version=schema.stored_version,
            engine_version=schema.ENGINE_VERSION,
            inserted_at=now,
            schema_name=schema.name,
            version_hash=schema.stored_version_hash,
            schema=json.dumps(schema.to_dict()),
        )

    def write_load(
        self, stored: Stored, parts: SourceState, schema: Schema, load_id: str, read_id: str
    ) -> Stored:
        """Record a load with its state. Its rows carry `load_id`, or else `read_id`."""
        state_id = id_above(max(stored.last_load, read_id if read_id != load_id else ""), load_id)
        state = self._next_state(with_source_state(stored.state, self._source, parts))
        document = state_sync.state_doc(state | {"_local": {}}, state_id)
        row = {**document, "created_at": datetime.now(UTC), "_dlt_id": generate_dlt_id()}
        self._insert(self._states, **row)
        for recorded in dict.fromkeys([read_id, load_id, state_id]):
            if recorded in (load_id, state_id) or not self.has_load(recorded):
                self._insert(
                    self._loads,
                    load_id=recorded,
                    schema_name=schema.name,
                    status=0,
                    inserted_at=datetime.now(UTC),
                    schema_version_hash=schema.stored_version_hash,
                )
        return Stored(source=self._source, state=state, schema=schema, last_load=state_id)

    def _next_state(self, state: PipelineState) -> Any:
        pipeline = self._pipeline
        changed: Any = {
            **state,
            "_state_version": state.get("_state_version", 0) + 1,
            "_state_engine_version": state_sync.PIPELINE_STATE_ENGINE_VERSION,
            "pipeline_name": pipeline.pipeline_name,
            "dataset_name": pipeline.dataset_name,
            "destination_type": pipeline.destination.destination_type,
            "destination_name": pipeline.destination.configured_name,
            "default_schema_name": state.get("default_schema_name") or self._source,
            "schema_names": sorted({*(state.get("schema_names") or ()), self._source}),
        }
        return changed | {"_version_hash": state_sync.generate_pipeline_state_version_hash(changed)}

    def state(self, name: str) -> PipelineState:
        if self._loads["name"] not in self._existing:
            return {}
        loads = self._db.table(str(self._loads["name"]))
        row = self._select(
            self._states,
            "{state}",
            "WHERE {pipeline_name} = %s AND {_dlt_load_id} IN "
            "(SELECT {load_id} FROM {loads} WHERE {status} = 0) "
            "ORDER BY {_dlt_load_id} DESC LIMIT 1",
            name,
            loads=loads,
        )
        if not row:
            return {}
        state = decompress_state(row[0])
        engines = state["_state_engine_version"], state_sync.PIPELINE_STATE_ENGINE_VERSION
        return state_sync.migrate_pipeline_state(name, state, *engines)

    def _select(
        self, table: TTableSchema, what: str, rest: str = "", *values: str, **tables: str
    ) -> Any:
        """The first row, or None."""
        if table["name"] not in self._existing:
            return None
        return next(iter(self._rows(str(table["name"]), what, rest, *values, **tables)), None)

    def _rows(self, table: str, what: str, rest: str = "", *values: str, **tables: str) -> Any:
        """Braces hold names of dlt's columns, or of `tables`."""
        names = {name: self._db.column(self._naming.normalize_path(name)) for name in _COLUMNS}
        what, rest = (text.format(**names, **tables) for text in (what, rest))
        return self._db.query(f"SELECT {what} FROM {self._db.table(table)} {rest}", *values)

    def _insert(self, table: TTableSchema, /, **row: object) -> None:
        named: Mapping[str, object] = {self._naming.normalize_path(k): v for k, v in row.items()}
        self._db.insert(table, named)


def _state_table() -> TTableSchema:
    return utils.pipeline_state_table(add_dlt_id=True)


_COLUMNS = {*utils.version_table()["columns"], *utils.loads_table()["columns"]}
_COLUMNS.update(_state_table()["columns"])
