"""Extracts resources into a load package, and stamps their state with what they brought."""

import inspect
import sys
from collections import deque
from collections.abc import AsyncIterator, Iterator, Sequence

import dlt
from dlt.extract import DltSource

from rivers_dlt._dlt.packages import Package
from rivers_dlt._dlt.pipelines import state_edited
from rivers_dlt._dlt.resources import head, rename, replaces_every_row
from rivers_dlt._dlt.schema import columns_of
from rivers_dlt._dlt.state import SOURCE_LEVEL, STAMP, SourceState, Stamp, source_state, stamp_of
from rivers_dlt._plan import keys
from rivers_dlt._plan.groups import Resource
from rivers_dlt._plan.reads import Read, Request
from rivers_dlt._plan.windows import windowed
from rivers_dlt._run.counting import RowCounter
from rivers_dlt._run.grouping import Extraction
from rivers_dlt._run.stopping import stop_when_cancelled
from rivers_dlt._shared.cancel import Cancellation
from rivers_dlt.errors import RefusedError

_DEFAULT_STACK = 1000  # frames

# A spent iterator looks like an empty one, and takes neither a mark nor a weak reference.
_read_iterators: deque[object] = deque(maxlen=10_000)


def extract(
    pipeline: dlt.Pipeline, request: Request, cancellation: Cancellation | None
) -> tuple[Read, Package]:
    source = request.source.with_resources(*(resource.name for resource in request.resources))
    counters = {r.name: RowCounter(source.resources[r.name]) for r in request.resources}
    refresh, key = request.options.get("refresh"), request.scope.key
    if refresh:
        _shield_parents(source, request.resources)
    if cancellation and cancellation.is_possible:
        stop_when_cancelled(source, cancellation, gently=not request.can_be_read_again)

    before = source_state(pipeline.state, source.name)
    _check_replacing(request, before)
    known = columns_of(pipeline.schemas.get(source.name))
    names = {SOURCE_LEVEL, *(resource.name for resource in source.resources.extracted)}

    def save(state: SourceState, load_id: str) -> SourceState:
        for resource in request.resources:
            was = Stamp() if refresh else stamp_of(before, resource.name)
            stamp = _stamp(was, request, resource, counters[resource.name], load_id)
            state[resource.name] = state.get(resource.name, {}) | {STAMP: stamp.stored()}
        if refresh:
            return keys.put_back(keys.without_keys(state, names - {SOURCE_LEVEL}), {}, names, key)
        return keys.put_back(state, before, names, key)

    bounds = request.rules.bounds(request.window) if request.window else []
    with (
        windowed(source, request.window, bounds, request.options.get("write_disposition")),
        state_edited(pipeline, lambda state: keys.as_seen_by(state, key, names), save),
    ):
        _claim_iterators(source)
        # dlt recurses once for each resource that ends, and we have used some of the stack.
        sys.setrecursionlimit(max(sys.getrecursionlimit(), _DEFAULT_STACK + len(names)))
        info = pipeline.extract(source, **request.options)

    package = Package.find(pipeline, info.loads_ids[0])
    assert package is not None
    extraction = Extraction(
        request=request,
        source=source,
        package=package,
        rows={name: dict(counter.rows) for name, counter in counters.items()},
        invalid_rows={name: counter.invalid_rows for name, counter in counters.items()},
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
        on_drift=request.rules.on_drift,
        bounds=[bound for bound in bounds if isinstance(bound, int | float | str)],
    )
    return read, package


def _stamp(
    was: Stamp, request: Request, resource: Resource, counter: RowCounter, load_id: str
) -> Stamp:
    stamp, rules = was, request.rules
    if counter.rows or resource.replaces or request.options.get("refresh"):
        stamp = stamp._replace(
            version=load_id, tables=tuple(sorted({*resource.tables, *counter.rows}))
        )
    if counter.rows:
        stamp = stamp._replace(keys=tuple(sorted({*was.keys, *request.scope.slices} - {""})))
    if len(stamp.tables) <= 1:  # else they may be those of any of its tables
        declared = counter.declared_columns() or was.columns
        # Without rows, only columns that have a hint can be seen.
        unseen = {} if counter.rows else {n: kind for n, kind in was.columns.items() if not kind}
        stamp = stamp._replace(columns={**unseen, **declared})
        # A column that is no longer declared has been reported already.
        known = {n: v for n, v in was.fields.items() if n in stamp.columns or n not in was.columns}
        # Another partition key may never have had it.
        may_vanish = set(was.keys).issuperset(filter(None, request.scope.slices))
        stamp = stamp._replace(fields=counter.fields().after(known, may_vanish=may_vanish))
    if resource.name not in rules.outputs:
        return stamp
    table = request.options.get("table_name") or request.source.resources[resource.name].table_name
    return stamp._replace(
        output=rules.outputs[resource.name],
        table=table if isinstance(table, str) else "",
        cursor=resource.cursor_column if resource.has_cursor else None,
        is_built_from_key=rules.is_built_from_key,
    )


def _check_replacing(request: Request, state: SourceState) -> None:
    """Here, since another key may have loaded after the plan was made."""
    if not (request.scope.key and request.rules.is_built_from_key):
        return
    for resource in request.resources:
        is_scd2 = replaces_every_row(request.source.resources[resource.name])
        others = set(stamp_of(state, resource.name).keys).difference(request.scope.slices)
        if others and (resource.replaces or is_scd2):
            raise RefusedError(
                f"Resource {resource.name!r} would replace the rows of partition {min(others)!r}. "
                "Use `merge` with the key among its primary key, or a dataset for each key."
            )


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
