"""Masks secrets in exceptions, in place so that each keeps its type, and in dlt's log."""

import functools
import inspect
import logging
import os
import re
import traceback
from collections.abc import Callable, Iterator
from contextlib import contextmanager, suppress
from typing import Any

import dlt
from dlt.common import logger
from dlt.common.configuration.specs.base_configuration import is_secret_hint
from dlt.common.configuration.utils import get_resolved_traces

from rivers_dlt._shared.masking import MASK, Masker, is_secret_name, secrets_in

_QUERY_VALUE = re.compile(r"(?<=[?&])([\w.%\[\]-]+)=([^&\s\"'<>]+)")
# An API names its key as it likes, so only values too short to be one stay readable.
_MIN_KEY_LENGTH = 8


class Mask(logging.Filter):
    def __init__(self, pipeline: dlt.Pipeline | None = None) -> None:
        super().__init__()
        self._pipeline = pipeline
        # dlt forgets what it has resolved at the end of each trace.
        self._secrets = set(_resolved_secrets())

    @contextmanager
    def errors(self) -> Iterator[None]:
        try:
            yield
        except Exception as error:
            self.error(error)
            raise
        finally:
            self._secrets.update(_resolved_secrets())

    def error(self, error: BaseException) -> None:
        chain = _chain(error, {})
        masker = self._masker(chain)

        def mask(value: Any) -> Any:
            if type(value) in (list, tuple):
                return type(value)(map(mask, value))
            return masker(value) if type(value) is str else value

        for link in chain:
            for name in ("args", *vars(link), "strerror", "filename", "msg"):
                # Our own step names and ids stay usable even if a password spells one.
                if name not in ("step", "load_id") and getattr(link, name, None):
                    with suppress(AttributeError):
                        setattr(link, name, mask(getattr(link, name)))

    def filter(self, record: logging.LogRecord) -> bool:
        error = record.exc_info[1] if record.exc_info else None
        masker = self._masker(_chain(error, {}) if error else [])
        with suppress(TypeError, ValueError):  # logging reports a bad format itself
            record.msg, record.args = masker(record.getMessage()), None
        if error:
            text = "".join(traceback.format_exception(error)).rstrip()
            record.exc_info, record.exc_text = None, masker(text)
        return True

    def _masker(self, errors: list[BaseException]) -> Callable[[str], str]:
        self._secrets.update(_resolved_secrets(), _configured_secrets(self._pipeline))
        for error in errors:
            # dlt's configuration errors carry the value that they could not read.
            values = [getattr(error, name, None) for name in ("native_value", "field_value")]
            self._secrets.update(secrets_in(values))
        masker = Masker(self._secrets)
        return lambda text: _QUERY_VALUE.sub(_mask_query, masker(text))


@contextmanager
def masked(pipeline: dlt.Pipeline | None = None) -> Iterator[Mask]:
    """Covers the errors that leave the block, and what dlt logs during it."""
    mask, log = Mask(pipeline), logger.LOGGER or logging.getLogger("dlt")
    log.addFilter(mask)
    try:
        with mask.errors():
            yield mask
    finally:
        log.removeFilter(mask)


def masking(function: Callable[..., Any]) -> Callable[..., Any]:
    """Covers what an asset does outside `load`, such as building its source."""
    if not inspect.isgeneratorfunction(function):
        return function

    @functools.wraps(function)
    def run(*args: Any, **kwargs: Any) -> Iterator[Any]:
        with masked():
            yield from function(*args, **kwargs)

    return run


def _mask_query(found: re.Match[str]) -> str:
    name, value = found.groups()
    is_secret = is_secret_name(name) or len(value) >= _MIN_KEY_LENGTH or MASK in value
    return f"{name}={MASK}" if is_secret else found[0]


def _chain(error: BaseException, seen: dict[int, BaseException]) -> list[BaseException]:
    seen[id(error)] = error
    members = error.exceptions if isinstance(error, BaseExceptionGroup) else ()
    for held in (error.__cause__, error.__context__, *error.args, *vars(error).values(), *members):
        if isinstance(held, BaseException) and id(held) not in seen:
            _chain(held, seen)
    return list(seen.values())


def _resolved_secrets() -> Iterator[str]:
    for trace in get_resolved_traces().resolved_traces:
        yield from secrets_in(trace.value, "secret" if is_secret_hint(trace.hint) else "")


def _configured_secrets(pipeline: dlt.Pipeline | None) -> Iterator[str]:
    for name, value in os.environ.items():
        if "__" in name or name.endswith("CREDENTIALS"):
            yield from secrets_in(value, name.rpartition("__")[2])
    for provider in dlt.secrets.config_providers:
        yield from secrets_in(getattr(provider, "_config_doc", None))
    if pipeline is not None:
        for destination in filter(None, (pipeline.destination, pipeline.staging)):
            yield from secrets_in(destination.config_params.get("credentials"))
