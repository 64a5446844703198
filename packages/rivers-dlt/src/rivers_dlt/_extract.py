"""Extracts resources into a load package, and writes down what went into it."""

import inspect
from collections import Counter, deque
from collections.abc import AsyncIterator, Hashable, Iterator, Sequence
from typing import Any

import dlt
from dlt.common.data_writers.writers import count_rows_in_items
from dlt.common.normalizers.json.helpers import normalize_table_identifier
from dlt.common.storages.load_package import load_package_state
from dlt.extract import DltResource, DltSource
from dlt.extract.hints import HintsMeta
from dlt.extract.items import TableNameMeta
from dlt.extract.items_transform import ItemTransform

from rivers_dlt import _internals
from rivers_dlt._errors import RefusedError
from rivers_dlt._journal import Family, Journal
from rivers_dlt._package import Package
from rivers_dlt._partitions import Window
from rivers_dlt._plan import Resource, connected
from rivers_dlt._state import STAMP, SourceState, Stamp, read_state
from rivers_dlt._tables import columns_of
from rivers_dlt._windows import windowed

# A spent iterator looks like an empty one, and takes neither a mark nor a weak reference.
_read_iterators: deque[object] = deque(maxlen=10_000)


def extract(
    pipeline: dlt.Pipeline,
    source: DltSource,
    resources: Sequence[Resource],
    window: Window | None,
    scope: str,
    options: dict[str, Any],
) -> Journal:
    source = source.with_resources(*(resource.name for resource in resources))
    refresh = options.get("refresh")
    tallies = {}
    for resource in resources:
        tally = Tally(source.resources[resource.name], resource, bool(refresh))
        source.resources[resource.name].add_step(tally)
        tallies[resource.name] = tally
    if refresh:
        _shield_parents(source, resources)

    before = read_state(pipeline, source.name)
    schema = pipeline.schemas.get(source.name)
    known = {table: list(names) for table, names in columns_of(schema).items()} if schema else {}
    with windowed(source, window, options.get("write_disposition")):
        _claim_iterators(source)
        info = pipeline.extract(source, **options)

    package = Package.find(pipeline, info.loads_ids[0])
    assert package is not None
    rows = {name: tally.rows_by_table() for name, tally in tallies.items()}
    families = _families(resources, rows, package, before, read_state(pipeline, source.name))
    return Journal(
        info.loads_ids, source.name, pipeline.dataset_name, families, scope, refresh, known
    )


class Tally(ItemTransform[Any, dict[str, Any]]):
    """A resource's last step. Counts its rows by table, and stamps its state if it writes."""

    placement_affinity = 1.5  # after the cursor and the limit, before the fork to transformers

    def __init__(self, resource: DltResource, known: Resource, refresh: bool) -> None:
        super().__init__(lambda item: item)
        self._resource = resource
        self._known = known
        self._rewrites = refresh or known.replaces
        self._rows: Counter[str] = Counter()
        self._normalized: dict[str, str] = {}

    def bind(self, pipe: Any) -> "Tally":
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
        tables: Any = sorted({*self._known.tables, *self._normalized.values()})
        self._state[STAMP] = dict(zip(Stamp._fields, (self._load_id, tables), strict=True))


def _claim_iterators(source: DltSource) -> None:
    heads = {r.name: _internals.head(r) for r in source.resources.extracted}
    one_shots = {n: head for n, head in heads.items() if isinstance(head, Iterator | AsyncIterator)}
    for name, head in one_shots.items():
        started = inspect.isgenerator(head) and inspect.getgeneratorstate(head) != "GEN_CREATED"
        if started or any(head is read for read in _read_iterators):
            raise RefusedError(
                f"Resource {name!r} reads an iterator that is already spent, so it would load "
                "nothing. Build the source in the run and pass it to load(), or use dlt_assets()."
            )
    _read_iterators.extend(one_shots.values())


def _shield_parents(source: DltSource, resources: Sequence[Resource]) -> None:
    """dlt's refresh also drops the tables of a parent that only feeds a transformer."""
    positions = {name for resource in resources for name in resource.positions}
    for parent in set(source.resources.extracted):
        if not parent.selected and parent.name not in positions:
            _internals.rename(parent, f"{parent.name}_as_parent")


def _families(
    resources: Sequence[Resource],
    rows: dict[str, dict[str, int]],
    package: Package,
    before: SourceState,
    after: SourceState,
) -> list[Family]:
    changed = {key for key in before | after if before.get(key, {}) != after.get(key, {})}
    tables = {name: set(counts) for name, counts in rows.items()}
    strays = changed.difference(*(resource.lineage for resource in resources))
    for root in {job.root for job in package.jobs()}:
        # Not every job has counted rows: an empty `replace` has none.
        owner = package.schema.tables[root].get("resource")
        for name in [owner] if owner in tables else tables:
            tables[name].add(root)

    def state_keys(resource: Resource) -> set[str]:
        # State that belongs to no one resource, such as the source's own, ties them all.
        return changed.intersection(resource.lineage) | strays

    def ties(resource: Resource) -> list[Hashable]:
        return [*state_keys(resource), *(("table", table) for table in tables[resource.name])]

    families = []
    for group in connected(resources, ties):
        keys = {key for resource in group for key in state_keys(resource)}
        families.append(
            Family(
                rows={resource.name: rows[resource.name] for resource in group},
                tables=sorted({table for resource in group for table in tables[resource.name]}),
                rereadable=all(r.has_cursor or r.replaces or not rows[r.name] for r in group),
                before={key: before.get(key, {}) for key in keys},
                after={key: after.get(key, {}) for key in keys},
            )
        )
    return families
