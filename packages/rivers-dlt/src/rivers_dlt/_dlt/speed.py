"""Spares dlt work that changes no row."""

import copy
import gc
import re
from collections.abc import AsyncIterator, Awaitable, Iterator
from contextlib import AbstractContextManager, ExitStack, contextmanager
from contextvars import ContextVar
from datetime import datetime
from functools import lru_cache
from itertools import chain, repeat
from typing import Any, TypeVar

import dlt
from dlt.common.configuration.container import Container
from dlt.common.configuration.providers import ConfigProvider, environ
from dlt.common.configuration.specs import PluggableRunContext
from dlt.common.configuration.specs.base_configuration import is_secret_hint
from dlt.common.data_types import coerce_value
from dlt.common.normalizers.json import relational
from dlt.common.normalizers.utils import generate_dlt_id, generate_dlt_ids
from dlt.extract import pipe_iterator

T = TypeVar("T")

_YOUNG_OBJECTS = 100_000  # more than dlt buffers, so that rows die before they are searched
_is_instant = re.compile(
    r"\d{4}-\d\d-\d\dT[0-2]\d:\d\d:\d\d(\.\d{1,6})?(Z|[+-][01]\d:[0-5]\d)", re.ASCII
).fullmatch
_is_secret_hint_cached = lru_cache(is_secret_hint)
_is_uncompressed = ContextVar("is_uncompressed", default=False)
_parses_quickly = ContextVar("parses_quickly", default=False)
_row_ids: ContextVar[Iterator[str] | None] = ContextVar("row_ids", default=None)


@contextmanager
def rare_collections() -> Iterator[None]:
    """Fewer searches for garbage, in the whole process."""
    thresholds = gc.get_threshold()
    with ExitStack() as restore:
        if 0 < thresholds[0] < _YOUNG_OBJECTS:
            restore.callback(gc.set_threshold, *thresholds)
            gc.set_threshold(_YOUNG_OBJECTS)
        yield


def quicken_checks() -> None:
    """For good, since the answers stay the same."""
    # dlt asks this of a setting's type for each place where it looks, and for each table.
    vars(environ)["is_secret_hint"] = _is_secret_hint
    # It tests each item against these at each step, and the aliases in `typing` are slow at that.
    vars(pipe_iterator).update(Iterator=Iterator, AsyncIterator=AsyncIterator, Awaitable=Awaitable)


def remember_settings(pipeline: dlt.Pipeline) -> None:
    """For a pipeline of our own. dlt resolves the destination's settings anew at each step."""
    resolve, known = pipeline._get_destination_capabilities, {}

    def capabilities() -> Any:
        schema = pipeline.schemas.get(name) if (name := pipeline.default_schema_name) else None
        key = repr(pipeline.destination.caps_params), schema and type(schema.naming)
        if key not in known:
            known[key] = resolve()
        return copy.copy(known[key])

    vars(pipeline)["_get_destination_capabilities"] = capabilities


def uncompressed() -> AbstractContextManager[None]:
    """No gzip, unless the user's settings ask for it."""
    Container()[PluggableRunContext].providers[_Defaults.name] = _Defaults()
    return _set(_is_uncompressed, True)


def quick_row_ids() -> AbstractContextManager[None]:
    """The same random ids, drawn in batches. For one normalize step, which may fork."""
    vars(relational)["generate_dlt_id"] = _row_id
    # Lazy, so that each forked worker draws ids of its own.
    return _set(_row_ids, chain.from_iterable(map(generate_dlt_ids, repeat(500))))


def quick_timestamps() -> AbstractContextManager[None]:
    """dlt's own parser is the normalizer's largest cost."""
    if type(coerce_value("timestamp", "text", "2000-01-01T00:00:00Z")) is datetime:
        vars(relational)["coerce_value"] = _coerce_value  # older versions need pendulum's class
    return _set(_parses_quickly, True)


@contextmanager
def _set(variable: ContextVar[T], value: T) -> Iterator[None]:
    with ExitStack() as restore:
        restore.callback(variable.reset, variable.set(value))
        yield


def _is_secret_hint(hint: Any) -> bool:
    try:
        return _is_secret_hint_cached(hint)
    except TypeError:  # it cannot be hashed
        return is_secret_hint(hint)


def _row_id() -> str:
    ids = _row_ids.get()
    return next(ids) if ids else generate_dlt_id()


def _coerce_value(to_type: Any, from_type: Any, value: Any) -> Any:
    # Only with a zone and whole microseconds is there one way to read the text.
    if (
        to_type == "timestamp"
        and type(value) is str
        and _parses_quickly.get()
        and _is_instant(value)
    ):
        try:
            return datetime.fromisoformat(value)
        except ValueError:
            pass  # dlt may accept it, as it does 24:00
    return coerce_value(to_type, from_type, value)


class _Defaults(ConfigProvider):
    """Comes last, and is silent outside our own work."""

    name = "rivers-dlt"
    supports_secrets = True  # spares dlt a slow check for each key
    supports_sections = False

    @property
    def is_empty(self) -> bool:
        return not _is_uncompressed.get()

    def get_value(self, key: str, *_: Any) -> tuple[Any, str]:
        return (True if key == "disable_compression" else None), key
