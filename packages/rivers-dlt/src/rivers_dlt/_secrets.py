"""Masks secrets in an exception and its whole chain, in place, so that each keeps its type."""

import functools
import inspect
import os
import re
from collections.abc import Callable, Iterator
from contextlib import contextmanager, suppress
from typing import Any

import dlt
from dlt.common.configuration.specs.base_configuration import is_secret_hint
from dlt.common.configuration.utils import get_resolved_traces

from rivers_dlt._masking import MASK, Masker, is_secret_name, secrets_in

_QUERY_VALUE = re.compile(r"(?<=[?&])([\w.%\[\]-]+)=([^&\s\"'<>]+)")
# An API names its key as it likes, so only values too short to be one stay readable.
_MIN_KEY_LENGTH = 8


@contextmanager
def masked_errors(pipeline: dlt.Pipeline | None = None) -> Iterator[None]:
    try:
        yield
    except Exception as error:
        mask_error(error, pipeline)
        raise


def masking(function: Callable[..., Any]) -> Callable[..., Any]:
    """Covers what an asset does outside `load`, such as building its source."""
    if not inspect.isgeneratorfunction(function):
        return function

    @functools.wraps(function)
    def run(*args: Any, **kwargs: Any) -> Iterator[Any]:
        with masked_errors():
            yield from function(*args, **kwargs)

    return run


def mask_error(error: BaseException, pipeline: dlt.Pipeline | None) -> None:
    chain = _chain(error, {})
    secrets = set(_configured_secrets(pipeline))
    for link in chain:
        # dlt's configuration errors carry the value that they could not read.
        secrets.update(
            secrets_in([getattr(link, a, None) for a in ("native_value", "field_value")])
        )
    masker = Masker(secrets)

    def mask(value: Any) -> Any:
        if type(value) in (list, tuple):
            return type(value)(map(mask, value))
        return masker(_QUERY_VALUE.sub(_mask_query, value)) if type(value) is str else value

    for link in chain:
        for name in ("args", *vars(link), "strerror", "filename", "msg"):
            # Our own step names and ids stay usable even if a password spells one.
            if name not in ("step", "load_id") and getattr(link, name, None):
                with suppress(AttributeError):
                    setattr(link, name, mask(getattr(link, name)))


def _mask_query(found: re.Match[str]) -> str:
    name, value = found.groups()
    return f"{name}={MASK}" if is_secret_name(name) or len(value) >= _MIN_KEY_LENGTH else found[0]


def _chain(error: BaseException, seen: dict[int, BaseException]) -> list[BaseException]:
    seen[id(error)] = error
    members = error.exceptions if isinstance(error, BaseExceptionGroup) else ()
    for held in (error.__cause__, error.__context__, *error.args, *vars(error).values(), *members):
        if isinstance(held, BaseException) and id(held) not in seen:
            _chain(held, seen)
    return list(seen.values())


def _configured_secrets(pipeline: dlt.Pipeline | None) -> Iterator[str]:
    for trace in get_resolved_traces().resolved_traces:
        yield from secrets_in(trace.value, "secret" if is_secret_hint(trace.hint) else "")
    for name, value in os.environ.items():
        if "__" in name or name.endswith("CREDENTIALS"):
            yield from secrets_in(value, name.rpartition("__")[2])
    if pipeline is not None:
        for destination in filter(None, (pipeline.destination, pipeline.staging)):
            yield from secrets_in(destination.config_params.get("credentials"))
