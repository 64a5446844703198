"""What dlt keeps private about a resource: its parent, its pipe and its cursor."""

import inspect
from collections.abc import Iterator, Mapping
from contextlib import contextmanager
from typing import Any

from dlt.extract import DltResource, DltSource
from dlt.extract.incremental import Incremental, IncrementalResourceWrapper
from dlt.extract.items_transform import ValidateItem


def lineage(resource: DltResource) -> list[DltResource]:
    """The resource, its parent, and so on up to the one that reads the source."""
    parent = resource._parent
    return [resource, *(lineage(parent) if parent and not parent._pipe.is_empty else [])]


def head(resource: DltResource) -> object:
    """The function, list or iterator that a resource reads."""
    return resource._pipe.gen


def rename(resource: DltResource, name: str) -> None:
    resource._pipe.name = name


def remove(source: DltSource, name: str) -> None:
    dict.pop(source.resources, name)  # dlt allows no `del`


def cursor_of(resource: DltResource) -> Incremental[Any] | None:
    """The resource's cursor, which dlt itself works out only when it calls the function."""
    step: Any = resource.incremental
    if not isinstance(step, IncrementalResourceWrapper):
        return step  # type: ignore[no-any-return]
    if step._from_hints:
        return step.incremental
    parameter = step.get_incremental_arg(inspect.signature(inspect.unwrap(resource._pipe.gen)))  # type: ignore[arg-type]
    if parameter is None:
        return step.incremental
    given = _arguments(resource).get(parameter.name)
    if not isinstance(parameter.default, Incremental):
        return given if isinstance(given, Incremental) else step.incremental
    cursor = parameter.default.merge(given if isinstance(given, Incremental) else parameter.default)
    if given is not None and not isinstance(given, Incremental):
        cursor.initial_value = given
    return cursor


def _arguments(resource: DltResource) -> Mapping[str, Any]:
    """Those that the resource was called with. A clone has them only in its function's closure."""
    bound: Any = resource._pipe.gen
    closure = inspect.getclosurevars(bound).nonlocals if inspect.isfunction(bound) else {}
    if resource.is_transformer or not {"f", "args", "kwargs"} <= closure.keys():
        return getattr(resource, "_explicit_args", None) or {}
    names = inspect.signature(inspect.unwrap(bound)).parameters
    return dict(zip(names, closure["args"], strict=False)) | dict(closure["kwargs"])


def replaces_every_row(resource: DltResource) -> bool:
    """Whether it is an scd2 that retires each row that a read does not bring."""
    hint = resource.write_disposition
    is_scd2 = isinstance(hint, dict) and hint.get("strategy") == "scd2"
    return is_scd2 and not (resource._hints or {}).get("merge_key")


def around_validator(resource: DltResource, before: Any, after: Any) -> None:
    """Add two steps around that of a pydantic model, if there is one."""
    if (index := resource._pipe.find(ValidateItem)) > 0:
        resource.add_step(after, insert_at=index + 1)
        resource.add_step(before, insert_at=index)


def unbound_state(value: object) -> dict[str, Any] | None:
    """If `value` is a cursor, its attributes without the generator of an earlier run."""
    is_cursor = isinstance(value, Incremental | IncrementalResourceWrapper)
    return vars(value) | dict.fromkeys(["_bound_pipe", "_resource_name"]) if is_cursor else None


@contextmanager
def cursor_replaced(resource: DltResource, cursor: Incremental[Any]) -> Iterator[None]:
    """Give a cloned resource another cursor. Clones share the step that holds it."""
    step = resource.incremental
    saved = dict(vars(step))
    resource.apply_hints(incremental=cursor)
    try:
        yield
    finally:
        vars(step).clear()
        vars(step).update(saved)
