"""Narrows a stream to the partitions of a run."""

import re
from collections.abc import Callable, Iterator, Mapping, Sequence
from datetime import datetime, time, timedelta

from rivers_sling._document import PARTITION_VARIABLES
from rivers_sling._errors import RefusedError
from rivers_sling._shared.partitions import Partition, Window, windows_of
from rivers_sling._stream import (
    SlingStream,
    mode_of,
    option,
    setting,
    sql_of,
    with_options,
    with_settings,
)

REPLACING_MODES = ("full-refresh", "truncate")

_VARIABLE = re.compile(rf"\{{({'|'.join(PARTITION_VARIABLES)})\}}")
_PLAIN_KEY = re.compile(r"-?\w+(?:[.:+@=-]\w+)*")
_QUOTED_KEY = re.compile(r"[\w .,:+@=|/&()-]+")
_CONDITION = "{incremental_where_cond}"
_TIME_TYPES = ("date", "datetime", "timestamp", "timestampz")


def uses_partition(stream: SlingStream) -> bool:
    return any(_VARIABLE.search(text) for text in _texts(stream).values())


def has_bounds_in_sql(stream: SlingStream) -> bool:
    sql = f"{sql_of(stream)} {setting(stream, 'where')}"
    return "{partition_start}" in sql or "{partition_end}" in sql


def fill_in(
    stream: SlingStream, partitions: Sequence[Partition], env: Mapping[str, str]
) -> Iterator[tuple[SlingStream, list[Window]]]:
    """The stream once for each partition if it has `{partition_...}`, each with its windows."""
    if not uses_partition(stream):
        yield stream, windows_of(partitions)
        return
    is_shared = not _VARIABLE.search(_texts(stream)["object"])
    if len(partitions) > 1 and is_shared and mode_of(stream) in REPLACING_MODES:
        raise _refusal(
            stream,
            "would replace its target once for each partition of this run. "
            "Put {partition_key} in its object, or use mode incremental with a primary_key",
        )
    turns: Sequence[Partition | None] = partitions or (None,)
    for partition in turns:
        values = dict(env)
        if partition:
            values["partition_key"] = partition.key
        if partition and partition.window:
            values["partition_start"] = _moment(partition.window.start)
            values["partition_end"] = _moment(partition.window.end)
        texts = {
            key: _filled(
                stream, text, values, is_sql=key in ("sql", "where") or text == sql_of(stream)
            )
            for key, text in _texts(stream).items()
            if _VARIABLE.search(text)
        }
        name = texts.pop("name", stream.name)
        filled = SlingStream(name, stream.config | texts, stream.defaults)
        yield filled, windows_of([partition] if partition else [])


def takes_window(stream: SlingStream) -> bool:
    mode = mode_of(stream)
    has_cursor = mode == "backfill" or (mode == "incremental" and setting(stream, "update_key"))
    return bool(has_cursor) and not option(stream, "source_options", "range")


def check_window(stream: SlingStream, source: str, columns: Callable[[], dict[str, str]]) -> None:
    """Refuse a stream that a range would load wrongly. `source` is the connection's kind."""
    if source == "file":
        raise _refusal(
            stream,
            "reads files, for which sling ignores a time window. Remove its "
            "update_key, and pick each partition's files with {partition_key}",
        )
    for key in ("update_key", "primary_key"):
        if not setting(stream, key):
            raise _refusal(
                stream,
                f"has no {key}, which sling needs to load a time window and to "
                "load it again without repeating rows. Add one",
            )
    if sql := sql_of(stream):
        if _CONDITION not in sql:
            raise _refusal(stream, f"has no {_CONDITION} in its SQL to take the window. Add it")
    elif source != "api":
        key = str(setting(stream, "update_key"))
        kind = {name.lower(): kind for name, kind in columns().items()}.get(key.lower())
        if kind and kind not in (*_TIME_TYPES, *(("text", "string") if source == "sqlite" else ())):
            raise _refusal(
                stream,
                f"has the {kind} column {key} as its update_key, which cannot "
                "take a time window. Use a date or timestamp column",
            )


def with_window(stream: SlingStream, window: Window, source: str) -> SlingStream:
    if source == "sqlite":
        return _with_sqlite_window(stream, window)
    last = window.end - timedelta(microseconds=1)  # sling's ranges include their end
    # Postgres would read a bare time in the session's zone, and ignores this on zoneless columns.
    zone = "+00:00" if source == "postgres" else ""
    bounds = f"{window.start}{zone},{last}{zone}"
    return with_options(with_settings(stream, mode="backfill"), "source_options", range=bounds)


def _with_sqlite_window(stream: SlingStream, window: Window) -> SlingStream:
    """SQLite compares times as text, so the range is wide and a condition makes it exact."""
    key = str(setting(stream, "update_key")).strip('"').replace('"', '""')
    moment = f"""strftime('%Y-%m-%d %H:%M:%f', "{key}")"""
    exact = f"{moment} >= '{window.start}' and {moment} < '{window.end}'"
    if sql := sql_of(stream):
        stream = with_settings(stream, sql=sql.replace(_CONDITION, f"({_CONDITION} and {exact})"))
    else:
        where = setting(stream, "where")
        stream = with_settings(stream, where=f"({where}) and {exact}" if where else exact)
    bounds = f"{window.start.date() - timedelta(1)},{window.end.date() + timedelta(2)}"
    return with_options(with_settings(stream, mode="backfill"), "source_options", range=bounds)


def _texts(stream: SlingStream) -> dict[str, str]:
    texts = {key: str(setting(stream, key) or "") for key in ("object", "where")}
    sql = sql_of(stream)
    return texts | {"name": stream.name, "sql": "" if sql == stream.name else sql}


def _filled(stream: SlingStream, text: str, values: Mapping[str, str], is_sql: bool) -> str:
    def value(found: re.Match[str]) -> str:
        if found[1] not in values:
            needed = "partitions" if found[1] == "partition_key" else "time partitions"
            raise _refusal(
                stream,
                f"uses {found[0]}, but this run has no {needed}. Give the assets a partitions_def",
            )
        key = values[found[1]]
        if not is_sql:
            is_safe = all(map(_PLAIN_KEY.fullmatch, key.split(" ")))
        else:
            is_quoted = text.count("'", 0, found.start()) % 2
            is_safe = bool((_QUOTED_KEY if is_quoted else _PLAIN_KEY).fullmatch(key))
        if found[1] == "partition_key" and not is_safe:
            raise _refusal(
                stream,
                f"cannot take the partition key {key!r} as plain text. Use keys "
                "without quotes or other special characters, and write '{partition_key}' in SQL",
            )
        return key

    return _VARIABLE.sub(value, text)


def _moment(moment: datetime) -> str:
    # A bare date suits file names, and compares rightly with SQLite's dates and times alike.
    return str(moment.date() if moment.time() == time.min else moment)


def _refusal(stream: SlingStream, reason: str) -> RefusedError:
    return RefusedError(f"Stream {stream.name!r} {reason}.")
