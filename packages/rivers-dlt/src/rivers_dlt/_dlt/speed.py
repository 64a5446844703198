"""Spares dlt work that changes no row. Outside these blocks it behaves as it does alone."""

import copy
import gc
import re
from collections.abc import Iterator
from contextlib import ExitStack, contextmanager
from contextvars import ContextVar
from datetime import datetime
from functools import lru_cache
from itertools import chain, repeat
from typing import Any

import dlt
from dlt.common.configuration.container import Container
from dlt.common.configuration.providers import ConfigProvider, environ
from dlt.common.configuration.specs import PluggableRunContext
from dlt.common.configuration.specs.base_configuration import is_secret_hint
from dlt.common.data_types import coerce_value
from dlt.common.normalizers.json import relational
from dlt.common.normalizers.utils import generate_dlt_id, generate_dlt_ids

_YOUNG_OBJECTS = 100_000  # more than dlt buffers, so that rows die before they are searched
_is_instant = re.compile(
    r"\d{4}-\d\d-\d\dT[0-2]\d:\d\d:\d\d(\.\d{1,6})?(Z|[+-][01]\d:[0-5]\d)", re.ASCII
).fullmatch
_is_secret_hint_cached = lru_cache(is_secret_hint)
_is_uncompressed = ContextVar("is_uncompressed", default=False)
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


def remember_settings(pipeline: dlt.Pipeline) -> None:
    """For a pipeline of our own. dlt resolves the destination's settings anew at each step."""
    # It also asks this of a setting's type for each place where it looks, and for each table.
    vars(environ)["is_secret_hint"] = _is_secret_hint
    resolve, known = pipeline._get_destination_capabilities, {}

    def capabilities() -> Any:
        schema = pipeline.schemas.get(name) if (name := pipeline.default_schema_name) else None
        key = repr(pipeline.destination.caps_params), schema and type(schema.naming)
        if key not in known:
            known[key] = resolve()
        return copy.copy(known[key])

    vars(pipeline)["_get_destination_capabilities"] = capabilities


@contextmanager
def uncompressed() -> Iterator[None]:
    """No gzip, unless the user's settings ask for it."""
    Container()[PluggableRunContext].providers[_Defaults.name] = _Defaults()
    with ExitStack() as restore:
        restore.callback(_is_uncompressed.reset, _is_uncompressed.set(True))
        yield


@contextmanager
def shortcuts() -> Iterator[None]:
    """A third of the normalizer's time goes into parsing timestamps and drawing row ids."""
    vars(relational)["generate_dlt_id"] = _row_id
    if type(coerce_value("timestamp", "text", "2000-01-01T00:00:00Z")) is datetime:
        vars(relational)["coerce_value"] = _coerce_value  # older versions need pendulum's class
    # Lazy, so that each forked worker draws ids of its own.
    ids = chain.from_iterable(map(generate_dlt_ids, repeat(500)))
    with ExitStack() as restore:
        restore.callback(_row_ids.reset, _row_ids.set(ids))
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
    if to_type == "timestamp" and type(value) is str and _row_ids.get() and _is_instant(value):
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
