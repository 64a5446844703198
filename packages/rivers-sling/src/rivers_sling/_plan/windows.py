"""Narrows a stream to the partitions of a run."""

import re
from collections.abc import Iterator, Mapping, Sequence
from datetime import datetime, time

from rivers_sling._databases import Database
from rivers_sling._shared.partitions import Partition, Window, windows_of
from rivers_sling._sling.document import PARTITION_VARIABLES
from rivers_sling._sling.failures import refusal
from rivers_sling._sling.stream import (
    REPLACING_MODES,
    WHERE_CONDITION,
    SlingStream,
    mode_of,
    option,
    setting,
    sql_of,
)

_VARIABLE = re.compile(rf"\{{({'|'.join(PARTITION_VARIABLES)})\}}")
_PLAIN_KEY = re.compile(r"-?\w+(?:[.:+@=-]\w+)*")
_QUOTED_KEY = re.compile(r"[\w .,:+@=|/&()-]+")


def uses_partition(stream: SlingStream) -> bool:
    return any(_VARIABLE.search(text) for text in _texts(stream).values())


def variables_in_object(stream: SlingStream) -> set[str]:
    return set(_VARIABLE.findall(_texts(stream)["object"]))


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
    is_shared = not variables_in_object(stream)
    if len(partitions) > 1 and is_shared and mode_of(stream) in REPLACING_MODES:
        raise refusal(
            stream.name,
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


def with_windows(
    stream: SlingStream, windows: Sequence[Window], source: Database
) -> Mapping[Window | None, SlingStream]:
    """The stream for each window. Refuses one that a range would load wrongly."""
    source.check_window(stream)
    for key in ("update_key", "primary_key"):
        if not setting(stream, key):
            raise refusal(
                stream.name,
                f"has no {key}, which sling needs to load a time window and to "
                "load it again without repeating rows. Add one",
            )
    sql = sql_of(stream)
    if sql and WHERE_CONDITION not in sql:
        raise refusal(
            stream.name, f"has no {WHERE_CONDITION} in its SQL to take the window. Add it"
        )
    kind = None if sql else source.cursor_type(stream)
    if kind and kind not in source.time_types:
        raise refusal(
            stream.name,
            f"has the {kind} column {setting(stream, 'update_key')} as its update_key, which "
            "cannot take a time window. Use a date or timestamp column",
        )
    return {window: source.with_window(stream, window, kind) for window in windows}


def check_target(
    stream: SlingStream, partitions: Sequence[Partition], source: Database, target: Database
) -> None:
    """Refuse a stream whose partitions would overwrite or repeat each other's rows."""
    is_windowed = bool(windows_of(partitions)) and takes_window(stream)
    in_object = variables_in_object(stream)
    is_sliced = any(p.slice for p in partitions) and "{partition_key}" in str(_texts(stream))
    has_own_object = "partition_key" in in_object or (bool(in_object) and not is_sliced)
    is_partial = (is_windowed or uses_partition(stream)) and not has_own_object
    target.check_target(stream, is_partial=is_partial)
    if is_windowed and target.holds_files and source.holds_tables and not source.has_exact_windows:
        raise refusal(
            stream.name,
            "would write the rows on a window's edge into two files. Filter by {partition_start} "
            "and {partition_end} instead, and use mode full-refresh",
        )


def _texts(stream: SlingStream) -> dict[str, str]:
    texts = {key: str(setting(stream, key) or "") for key in ("object", "where")}
    sql = sql_of(stream)
    return texts | {"name": stream.name, "sql": "" if sql == stream.name else sql}


def _filled(stream: SlingStream, text: str, values: Mapping[str, str], is_sql: bool) -> str:
    def value(found: re.Match[str]) -> str:
        if found[1] not in values:
            needed = "partitions" if found[1] == "partition_key" else "time partitions"
            raise refusal(
                stream.name,
                f"uses {found[0]}, but this run has no {needed}. Give the assets a partitions_def",
            )
        key = values[found[1]]
        if not is_sql:
            is_safe = all(map(_PLAIN_KEY.fullmatch, key.split(" ")))
        else:
            is_quoted = text.count("'", 0, found.start()) % 2
            is_safe = bool((_QUOTED_KEY if is_quoted else _PLAIN_KEY).fullmatch(key))
        if found[1] == "partition_key" and not is_safe:
            raise refusal(
                stream.name,
                f"cannot take the partition key {key!r} as plain text. Use keys "
                "without quotes or other special characters, and write '{partition_key}' in SQL",
            )
        return key

    return _VARIABLE.sub(value, text)


def _moment(moment: datetime) -> str:
    # A bare date suits file names, and compares rightly with SQLite's dates and times alike.
    return str(moment.date() if moment.time() == time.min else moment)
