"""Extracts resources into a load package, and counts their rows on the way."""

import inspect
from collections import Counter, deque
from collections.abc import AsyncIterator, Iterator, Sequence
from typing import Any

import dlt
from dlt.common.data_writers.writers import count_rows_in_items
from dlt.common.normalizers.json.helpers import normalize_table_identifier
from dlt.common.storages.load_package import load_package_state
from dlt.extract import DltResource, DltSource
from dlt.extract.hints import HintsMeta
from dlt.extract.items import TableNameMeta
from dlt.extract.items_transform import ItemTransform

from rivers_dlt._dlt.packages import Package
from rivers_dlt._dlt.resources import head, rename
from rivers_dlt._dlt.schema import columns_of
from rivers_dlt._dlt.state import STAMP, source_state
from rivers_dlt._plan.groups import Resource
from rivers_dlt._plan.reads import Read, Request
from rivers_dlt._plan.windows import windowed
from rivers_dlt._run.grouping import Extraction
from rivers_dlt._run.stopping import stop_when_cancelled
from rivers_dlt._shared.cancel import Cancellation
from rivers_dlt.errors import RefusedError

# A spent iterator looks like an empty one, and takes neither a mark nor a weak reference.
_read_iterators: deque[object] = deque(maxlen=10_000)


def extract(
    pipeline: dlt.Pipeline, request: Request, cancellation: Cancellation | None
) -> tuple[Read, Package]:
    source = request.source.with_resources(*(resource.name for resource in request.resources))
    refresh = request.options.get("refresh")
    counters = {}
    for resource in request.resources:
        counter = RowCounter(source.resources[resource.name], resource, bool(refresh))
        source.resources[resource.name].add_step(counter)
        counters[resource.name] = counter
    if refresh:
        _shield_parents(source, request.resources)

    if cancellation and cancellation.is_possible:
        stop_when_cancelled(source, cancellation, gently=not request.can_be_read_again)

    before = source_state(pipeline.state, source.name)
    schema = pipeline.schemas.get(source.name)
    known = {table: list(names) for table, names in columns_of(schema).items()} if schema else {}
    with windowed(source, request.window, request.options.get("write_disposition")):
        _claim_iterators(source)
        info = pipeline.extract(source, **request.options)

    package = Package.find(pipeline, info.loads_ids[0])
    assert package is not None
    extraction = Extraction(
        request=request,
        source=source,
        package=package,
        rows={name: counter.rows_by_table() for name, counter in counters.items()},
        before=before,
        after=source_state(pipeline.state, source.name),
        known_tables=set(known),
    )
    is_cut_short = cancellation and cancellation.is_requested()
    read = Read(
        id=package.load_id,
        source=source.name,
        dataset=pipeline.dataset_name or "",
        groups=extraction.irreplaceable_groups() if is_cut_short else extraction.groups(),
        scope=request.scope,
        known_columns=known,
    )
    return read, package


class RowCounter(ItemTransform[Any, dict[str, Any]]):
    """A resource's last step. Counts its rows by table, and stamps its state if it writes."""

    placement_affinity = 1.5  # after the cursor and the limit, before the fork to transformers

    def __init__(self, resource: DltResource, known: Resource, refresh: bool) -> None:
        super().__init__(lambda item: item)
        self._resource = resource
        self._known = known
        self._rewrites = refresh or known.replaces
        self._rows: Counter[str] = Counter()
        self._normalized: dict[str, str] = {}
        # These exist only inside the extraction, which calls `bind`.
        self._schema: Any = None
        self._state: dict[str, Any] = {}
        self._load_id = ""

    def bind(self, pipe: Any) -> "RowCounter":
        self._schema = dlt.current.source_schema()
        self._state = dlt.current.resource_state(self._known.name)
        self._load_id = load_package_state()["load_id"]
        if self._rewrites:
            self._stamp()
        return self

    def __call__(self, item: Any, meta: Any = None) -> Any:
        table: Any = self._resource.table_name
        if isinstance(meta, HintsMeta) and meta.hints:
            table = meta.hints.get("table_name") or table
        if callable(table):
            for row in item if isinstance(item, list) else [item]:
                self._count(table(row), count_rows_in_items(row))
        else:
            table = meta.table_name if isinstance(meta, TableNameMeta) else table
            self._count(table, count_rows_in_items(item))
        return item

    def rows_by_table(self) -> dict[str, int]:
        return dict(self._rows)

    def _count(self, table: str, rows: int) -> None:
        if not rows:
            return
        if table not in self._normalized:
            schema = self._schema
            self._normalized[table] = normalize_table_identifier(schema, schema.naming, table)
            self._stamp()
        self._rows[self._normalized[table]] += rows

    def _stamp(self) -> None:
        tables = sorted({*self._known.tables, *self._normalized.values()})
        self._state[STAMP] = {"version": self._load_id, "tables": tables}


def _claim_iterators(source: DltSource) -> None:
    heads = {resource.name: head(resource) for resource in source.resources.extracted}
    one_shots = {n: data for n, data in heads.items() if isinstance(data, Iterator | AsyncIterator)}
    for name, data in one_shots.items():
        started = inspect.isgenerator(data) and inspect.getgeneratorstate(data) != "GEN_CREATED"
        if started or any(data is read for read in _read_iterators):
            raise RefusedError(
                f"Resource {name!r} reads an iterator that is already spent, so it would load "
                "nothing. Build the source in the run, with an iterator that is made there."
            )
    _read_iterators.extend(one_shots.values())


def _shield_parents(source: DltSource, resources: Sequence[Resource]) -> None:
    """dlt's refresh also drops the tables of a parent that only feeds a transformer."""
    positions = {name for resource in resources for name in resource.positions}
    for parent in set(source.resources.extracted):
        if not parent.selected and parent.name not in positions:
            rename(parent, f"{parent.name}_as_parent")
