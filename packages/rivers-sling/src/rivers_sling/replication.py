"""`SlingReplication`: the outputs of a replication."""

import copy
import hashlib
import json
import os
from collections.abc import Callable, Mapping, Sequence
from contextlib import suppress
from dataclasses import replace
from functools import cached_property, partial
from typing import Any

import cloudpickle  # type: ignore[import-untyped]
import rivers as rs

from rivers_sling._plan.definition import Definition, Output
from rivers_sling._shared.retry import multi_asset
from rivers_sling._sling.document import Document
from rivers_sling._sling.failures import is_passing
from rivers_sling._sling.stream import SlingStream, is_enabled, match_of, sql_of, streams_of

AssetDefFunction = Callable[[SlingStream], rs.AssetDef]
ReplicationSource = str | os.PathLike[str] | Mapping[str, Any]


class SlingReplication:
    """A replication, with one rivers output for each enabled stream.

    Args:
        config: The path of a YAML or JSON file, or the replication as a dict.
        asset_def_fn: Builds a stream's output. The default is `SlingStream.output_def`.

    Raises:
        ValueError: The replication is malformed or has no enabled stream, or an output's name is
            missing or taken.
    """

    def __init__(
        self, config: ReplicationSource, asset_def_fn: AssetDefFunction | None = None
    ) -> None:
        document = Document.of(config)
        self._asset_def_fn = asset_def_fn or SlingStream.output_def
        self._matches: Mapping[int, Sequence[str]] = {}  # of expanded wildcards, by position
        self._output_defs: list[rs.AssetDef] | None = None
        self._definition = Definition(document=document, config=document.read(), outputs={})
        self._define()

    @property
    def config(self) -> dict[str, Any]:
        return self._definition.config

    @cached_property
    def streams(self) -> dict[str, SlingStream]:
        return {name: output.stream for name, output in self._definition.outputs.items()}

    @property
    def output_defs(self) -> list[rs.AssetDef]:
        return self._output_defs or self._define()

    def assets(self, **kwargs: Any) -> Callable[[Callable[..., Any]], rs.MultiAsset]:
        """A decorator that builds the multi-asset. `kwargs` go to `Asset.from_multi`.

        Raises:
            ValueError: `retry` is the name of a policy, not a `RetryPolicy`.
        """
        return multi_asset(self.output_defs, kwargs, is_passing)

    def _define(self) -> list[rs.AssetDef]:
        outputs: dict[str, Output] = {}
        output_defs = []
        shared = _digest({key: value for key, value in self.config.items() if key != "streams"})
        for position, entry in enumerate(streams_of(self.config)):
            for match in self._matches.get(position, [None]) if is_enabled(entry) else ():
                stream = entry if match is None else match_of(entry, match)
                output_def = self._asset_def_fn(stream)
                name = _checked_name(output_def.name, stream, outputs)
                if output_def.code_version is None:
                    own = [stream.name, stream.config, sql_of(stream)]
                    output_def.code_version = _digest([shared, own])
                deps = tuple(dep.name for dep in output_def.deps)
                outputs[name] = Output(stream=stream, position=position, match=match, deps=deps)
                output_defs.append(output_def)
        if not outputs:
            label = self._definition.document.label
            raise ValueError(f"{label} has no enabled streams. Add or enable one.")
        self._definition = replace(self._definition, outputs=outputs)
        self._definition.in_order()  # refuses a cycle
        self._output_defs = output_defs
        return output_defs

    def __copy__(self) -> "SlingReplication":
        copied = object.__new__(type(self))
        vars(copied).update(vars(self))
        return copied

    def __deepcopy__(self, memo: dict[int, Any]) -> "SlingReplication":
        copied = redefined(self)
        copied._definition = copy.deepcopy(self._definition, memo)
        return copied

    def __getstate__(self) -> dict[str, Any]:
        # Outputs do not pickle, so they are built again if the copy is asked for them.
        function = cloudpickle.dumps(_lost_function)
        with suppress(Exception):  # a worker needs only the streams
            function = cloudpickle.dumps(self._asset_def_fn)
        return vars(self) | {"_output_defs": None, "_asset_def_fn": partial(_unpickled, function)}


def definition_of(replication: object) -> Definition:
    if not isinstance(replication, SlingReplication):
        raise TypeError(
            f"Expected a SlingReplication, got {type(replication).__name__}. Pass the one that "
            "the assets were built from."
        )
    return replication._definition


def redefined(
    replication: SlingReplication,
    *,
    asset_def_fn: AssetDefFunction | None = None,
    matches: Mapping[int, Sequence[str]] | None = None,
) -> SlingReplication:
    changed = copy.copy(replication)
    vars(changed).pop("streams", None)
    changed._asset_def_fn = asset_def_fn or replication._asset_def_fn
    changed._matches = replication._matches if matches is None else matches
    changed._define()
    return changed


def _checked_name(name: str | None, stream: SlingStream, taken: Mapping[str, Output]) -> str:
    if not name:
        raise ValueError(f"The output of {stream.name!r} has no name. Set one in asset_def_fn.")
    if other := taken.get(name):
        raise ValueError(
            f"Streams {other.stream.name!r} and {stream.name!r} both get the output name {name!r}. "
            "Name them apart: give one `meta: {rivers: {name: another_name}}`, or pass "
            "asset_def_fn=lambda stream: stream.output_def(name=stream.name)."
        )
    return name


def _unpickled(function: bytes, stream: SlingStream) -> rs.AssetDef:
    build: AssetDefFunction = cloudpickle.loads(function)
    return build(stream)


def _lost_function(stream: SlingStream) -> rs.AssetDef:
    raise TypeError("This copy has no outputs: its asset_def_fn holds what does not pickle.")


def _digest(value: object) -> str:
    return hashlib.sha256(json.dumps(value).encode()).hexdigest()[:16]
