"""Builds a SQL source although some of the tables that it names are gone."""

import functools
import re
from collections.abc import Callable, Collection
from contextvars import ContextVar
from dataclasses import dataclass, field
from importlib import import_module
from typing import Any

from dlt.extract import DltSource
from dlt.extract.exceptions import ResourcesNotFoundError

from rivers_dlt._dlt.resources import lineage


@dataclass(frozen=True)
class _Tables:
    expected: set[str] = field(default_factory=set)
    gone: set[str] = field(default_factory=set)  # SQLAlchemy gives them no columns


_tables: ContextVar[_Tables] = ContextVar("tables")


def despite_lost_tables(
    build: Callable[[], DltSource], resources: Collection[str] = ()
) -> tuple[DltSource, set[str]]:
    """The source, and those of its resources that must not run, since their table is gone.

    Only a lookup of one of `resources` is taken to mean a table. Any other may be a typo.
    """
    tables, errors = _Tables(), []
    while True:
        token = _tables.set(tables)
        try:
            source = build()
        except Exception as error:
            errors.append(error)
            if not (missed := _missed_by(error, resources) - tables.expected):
                break
            tables.expected.update(missed)
            _patch_inspector()
        else:
            return source, {
                name
                for name, resource in source.resources.items()
                if any(each.name in tables.gone for each in lineage(resource))
            }
        finally:
            _tables.reset(token)
    raise errors[0]


def _missed_by(error: Exception, resources: Collection[str]) -> set[str]:
    text = str(error)
    if isinstance(error, ResourcesNotFoundError):
        return set(error.not_found_resources)
    if isinstance(error, KeyError | AttributeError):
        return set(re.findall(r"['`]([^'`]+)['`]", text)[:1]).intersection(resources)
    if type(error).__name__ == "NoSuchTableError":
        return {text.rpartition(".")[2].strip('`"')}
    found = re.fullmatch(r"Could not reflect: .*: \((.*)\)", text)
    return set(found[1].split(", ")) if found else set()


@functools.cache
def _patch_inspector() -> None:
    """It behaves as before for all but the expected tables of this thread."""
    try:
        inspector = import_module("sqlalchemy.engine").Inspector
    except ImportError:  # so the source is no SQL source
        return
    list_tables, reflect = inspector.get_table_names, inspector.reflect_table

    def get_table_names(*args: Any, **kwargs: Any) -> list[str]:
        names = list_tables(*args, **kwargs)
        return [*names, *_tables.get(_Tables()).expected.difference(names)]

    def reflect_table(self: Any, table: Any, *args: Any, **kwargs: Any) -> None:
        try:
            reflect(self, table, *args, **kwargs)
        except import_module("sqlalchemy.exc").NoSuchTableError:
            if table.name not in _tables.get(_Tables()).expected:
                raise
            _tables.get().gone.add(table.name)

    inspector.get_table_names, inspector.reflect_table = get_table_names, reflect_table
