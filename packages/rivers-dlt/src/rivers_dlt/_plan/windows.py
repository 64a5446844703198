"""Turns a partition's window into the range of a dlt cursor."""

import re
from collections.abc import Callable, Iterator, Sequence
from contextlib import ExitStack, contextmanager
from datetime import UTC, date, datetime, time
from typing import Any

from dlt.common.schema.typing import TColumnSchema
from dlt.extract import DltResource, DltSource
from dlt.extract.incremental import Incremental

from rivers_dlt._dlt.resources import cursor_of, cursor_replaced, lineage
from rivers_dlt._plan.survey import disposition_of
from rivers_dlt._shared.partitions import Window
from rivers_dlt.errors import RefusedError

_ISO = re.compile(r"\d{4}-\d\d-\d\d(?:([T ])\d\d:\d\d(?::\d\d(\.\d+)?)?(Z|[+-]\d\d:?\d\d)?)?")
# Of the right type, for a cursor that has no initial value.
_SAMPLES: dict[str, object] = {
    "timestamp": datetime(1970, 1, 1, tzinfo=UTC),
    "date": date(1970, 1, 1),
    "text": "1970-01-01T00:00:00Z",
}


@contextmanager
def windowed(
    source: DltSource, window: Window | None, own_bounds: Sequence[Any], disposition: Any
) -> Iterator[None]:
    """Bound each open cursor of a cloned source by the window."""
    with ExitStack() as stack:
        given: set[str] = set()
        for selected in source.selected_resources.values() if window else ():
            for resource in lineage(selected):
                cursor = cursor_of(resource)
                if window and cursor is not None and cursor.end_value is None:
                    bounded = _bounded(resource, cursor, window, own_bounds)
                    stack.enter_context(cursor_replaced(resource, bounded))
                    given.add(resource.name)
                hint = disposition or selected.write_disposition
                if resource.name in given and disposition_of(hint) == "replace":
                    raise RefusedError(
                        f"Resource {selected.name!r} is loaded one window at a time, so `replace` "
                        "would delete the other partitions. Use `merge` with a primary key."
                    )
        yield
        if window:
            _check_bounds(source, given)


def _check_bounds(source: DltSource, given: set[str]) -> None:
    """After extraction: catch what a resource reveals only as it runs."""
    for resource in source.resources.extracted:
        cursor = getattr(resource.incremental, "incremental", None)
        if cursor is None:
            continue
        if cursor.end_value is None:
            raise RefusedError(
                f"Resource {resource.name!r} gets its cursor from configuration, too late to take "
                "the partition's window. Declare the cursor in code."
            )
        end = cursor.end_value
        if resource.name in given and _in_columns_zone(end, resource, cursor) != end:
            sort = "without" if end.tzinfo else "with"
            raise RefusedError(
                f"The source may have shifted the window of resource {resource.name!r}. Give its "
                f"cursor an initial_value {sort} a time zone, like column {cursor.cursor_path!r}."
            )


def _bounded(
    resource: DltResource, cursor: Incremental[Any], window: Window, own_bounds: Sequence[Any]
) -> Incremental[Any]:
    def refuse(reason: str) -> RefusedError:
        return RefusedError(
            f"The cursor {cursor.cursor_path!r} of resource {resource.name!r} cannot take the "
            f"partition's window: {reason}. Or give it your own initial_value and end_value."
        )

    sample = _sample(resource, cursor)
    convert = _converter(sample)
    # A source can have cursors of several types.
    if own_bounds and (convert is None or _sort(own_bounds[0]) == _sort(sample)):
        convert = dict(zip((window.start, window.end), own_bounds, strict=True)).get
    elif sample is None:
        raise refuse("its type is unknown. Give it an initial_value, or pass cursor_value")
    elif convert is None:
        raise refuse(f"{sample!r} is no datetime, date or ISO text. Pass cursor_value")
    if cursor.last_value_func is not max:
        raise refuse("it does not count upwards. Use last_value_func=max")
    bounded = cursor.copy()
    try:
        bounded.initial_value, bounded.end_value = convert(window.start), convert(window.end)
    except ValueError as error:
        raise refuse(str(error)) from None
    bounded.range_start, bounded.range_end = "closed", "open"
    bounded.lag, bounded.allow_external_schedulers = None, False
    return bounded


def _sort(value: object) -> type | None:
    return next((sort for sort in (datetime, date, str) if isinstance(value, sort)), None)


def _sample(resource: DltResource, cursor: Incremental[Any]) -> object:
    sample = cursor.initial_value
    if sample is None:
        kind = _declared_kind(cursor) or _column(resource, cursor).get("data_type")
        is_files = cursor.cursor_path == "modification_date"  # of dlt's `filesystem`
        sample = _SAMPLES.get(kind or ("timestamp" if is_files else ""))
    return _in_columns_zone(sample, resource, cursor)


def _in_columns_zone(value: object, resource: DltResource, cursor: Incremental[Any]) -> object:
    """With or without a zone, like the column. A database shifts a bound of the other sort."""
    has_zone = _column(resource, cursor).get("timezone")
    if not isinstance(value, datetime) or has_zone in (None, value.tzinfo is not None):
        return value
    return value.replace(tzinfo=UTC if has_zone else None)


def _column(resource: DltResource, cursor: Incremental[Any]) -> TColumnSchema:
    columns = resource.columns if isinstance(resource.columns, dict) else {}
    return columns.get(cursor.cursor_path, {})


def _declared_kind(cursor: Incremental[Any]) -> str | None:
    declared = cursor.get_incremental_value_type()
    for base, kind in ((datetime, "timestamp"), (date, "date"), (str, "text")):
        if isinstance(declared, type) and issubclass(declared, base):
            return kind
    return None


def _converter(sample: object) -> Callable[[datetime], object] | None:
    """Spells a moment in the way of `sample`."""
    if isinstance(sample, datetime):
        zone = UTC if sample.tzinfo else None
        return lambda moment: moment.replace(tzinfo=zone)
    if isinstance(sample, date):
        return _day
    found = _ISO.fullmatch(sample) if isinstance(sample, str) else None
    if found is None:
        return None
    separator, fraction, offset = found.groups("")
    if not separator:
        return lambda moment: IsoText(_day(moment).isoformat())
    suffix = re.sub(r"\d", "0", fraction + offset.replace("-", "+"))
    return lambda moment: IsoText(moment.isoformat(separator, "seconds") + suffix)


def _day(moment: datetime) -> date:
    if moment.time() != time():
        raise ValueError("it holds dates, and the window is not whole days. Use daily partitions")
    return moment.date()


class IsoText(str):
    """Compares as the moment it spells. As text, `00:00:00.5Z` sorts before `00:00:00Z`."""

    __hash__ = str.__hash__

    def __eq__(self, other: object) -> bool:
        return isinstance(other, str) and _moment(self) == _moment(other)

    def __ne__(self, other: object) -> bool:
        return not self == other

    def __lt__(self, other: str) -> bool:
        return _moment(self) < _moment(other)

    def __gt__(self, other: str) -> bool:
        return _moment(self) > _moment(other)


def _moment(text: str) -> datetime:
    moment = datetime.fromisoformat(text)
    return moment if moment.tzinfo else moment.replace(tzinfo=UTC)
