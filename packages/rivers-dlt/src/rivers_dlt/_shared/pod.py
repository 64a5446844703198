"""What differs in a pod of rivers' Kubernetes executor."""

import hashlib
import json
import os
from collections.abc import Generator, Iterator
from contextlib import closing
from functools import cache
from typing import Any, TypeVar

import rivers as rs

T = TypeVar("T", rs.Materialization, Any)


def is_pod() -> bool:
    return os.environ.get("RIVERS_STEP_POD") == "1"


def storage() -> rs.Storage | None:
    """rivers' storage, where a step can reach it: in a pod, and under `rivers dev`."""
    endpoint = os.environ.get("RIVERS_SURREAL_ENDPOINT")
    return _connect(endpoint) if endpoint else None


@cache
def _connect(endpoint: str) -> rs.Storage:
    return rs.Storage.connect(endpoint)


class Notes:
    """JSON values that a step's later attempts find again, in a new pod too."""

    def __init__(self, *scope: object, kept: dict[str, bytes] | None = None) -> None:
        self._scope = scope
        self._kept = {} if kept is None else kept
        self._storage = storage() if is_pod() else None

    def within(self, *scope: object) -> "Notes":
        return Notes(*self._scope, *scope, kept=self._kept)

    def get(self, name: str) -> Any:
        key = self._key(name)
        value = self._storage.kv_get(key) if self._storage else self._kept.get(key)
        return json.loads(value) if value else None

    def set(self, name: str, value: object) -> None:
        key, content = self._key(name), json.dumps(value).encode()
        if self._storage:
            self._storage.kv_set(key, content)
        else:
            self._kept[key] = content

    def _key(self, name: str) -> str:
        digest = hashlib.sha256(json.dumps([*self._scope, name]).encode()).hexdigest()
        return f"integrations/notes/1/{digest}"


def first_output_last(context: Any, results: Generator[T, None, None]) -> Iterator[T]:
    """That executor takes the first output's success for the whole step's.

    So in a pod it comes last, and only if nothing has failed.
    """
    with closing(results):
        first = context.output_selection[:1] if is_pod() else []
        withheld = []
        for result in results:
            if result.output_name in first:
                withheld.append(result)
            else:
                yield result
        yield from withheld


def dump(result: rs.Materialization) -> dict[str, Any]:
    metadata = {key: _plain(value) for key, value in (result.metadata or {}).items()}
    return {"metadata": metadata, "data_version": result.data_version, "tags": result.tags}


def restore(output: str, stored: dict[str, Any]) -> rs.Materialization:
    metadata = {key: _typed(value) for key, value in stored["metadata"].items()}
    version, tags = stored["data_version"], stored["tags"]
    return rs.Materialization(
        output_name=output, metadata=metadata, data_version=version, tags=tags
    )


def _plain(value: Any) -> Any:
    if isinstance(value, rs.MetadataValue):
        return {"kind": type(value).__name__, "fields": _plain(value.__reduce__()[1])}
    if isinstance(value, list | tuple):
        return list(map(_plain, value))
    return value if isinstance(value, str | int | float | None) else str(value)


def _typed(value: Any) -> Any:
    if isinstance(value, dict):
        return getattr(rs.MetadataValue, value["kind"])(*_typed(value["fields"]))
    return list(map(_typed, value)) if isinstance(value, list) else value
