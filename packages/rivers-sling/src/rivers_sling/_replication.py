"""`SlingReplication`: the outputs of a replication."""

import copy
import hashlib
import json
import os
from collections.abc import Callable, Mapping, Sequence
from typing import Any

import rivers as rs

from rivers_sling._document import Config, Document
from rivers_sling._errors import is_passing
from rivers_sling._shared.retry import multi_asset
from rivers_sling._stream import SlingStream, is_wildcard, match_of, setting, sql_of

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
        self,
        config: ReplicationSource,
        asset_def_fn: Callable[[SlingStream], rs.AssetDef] | None = None,
    ) -> None:
        self._document = Document.of(config)
        self._asset_def_fn = asset_def_fn or SlingStream.output_def
        self.config = self._document.read()
        self._define({})

    def assets(self, **kwargs: Any) -> Callable[[Callable[..., Any]], rs.MultiAsset]:
        """A decorator that builds the multi-asset. `kwargs` go to `Asset.from_multi`.

        Raises:
            ValueError: `retry` is the name of a policy, not a `RetryPolicy`.
        """
        return multi_asset(self.output_defs, kwargs, is_passing)

    def _define(self, matches: Mapping[int, Sequence[str]]) -> None:
        """`matches` holds the tables of each expanded wildcard, by its position."""
        self.streams: dict[str, SlingStream] = {}
        self.output_defs: list[rs.AssetDef] = []
        # By position, because a key can hold a `{variable}` that is known only in a run.
        self._origins: dict[str, tuple[int, str | None]] = {}
        shared = _digest({key: value for key, value in self.config.items() if key != "streams"})
        for position, entry in enumerate(streams_of(self.config)):
            for match in matches.get(position, [None]) if is_enabled(entry) else ():
                stream = entry if match is None else match_of(entry, match)
                output = self._asset_def_fn(stream)
                self._check_name(output.name, stream)
                if output.code_version is None:
                    own = [stream.name, stream.config, sql_of(stream)]
                    output.code_version = _digest([shared, own])
                self.streams[str(output.name)] = stream
                self._origins[str(output.name)] = position, match
                self.output_defs.append(output)
        if not self.streams:
            raise ValueError(f"{self._document.label} has no enabled streams. Add or enable one.")

    def _check_name(self, name: str | None, stream: SlingStream) -> None:
        if not name:
            raise ValueError(f"The output of {stream.name!r} has no name. Set one in asset_def_fn.")
        if other := self.streams.get(name):
            raise ValueError(
                f"Streams {other.name!r} and {stream.name!r} both get the output name {name!r}. "
                "Name them apart: give one `meta: {rivers: {name: another_name}}`, or pass "
                "asset_def_fn=lambda stream: stream.output_def(name=stream.name)."
            )

    def _expanded(self, matches: Mapping[int, Sequence[str]]) -> "SlingReplication":
        expanded = copy.copy(self)
        expanded._asset_def_fn = self._asset_def_fn  # `__getstate__` left it out
        expanded._define(matches)
        return expanded

    def __getstate__(self) -> dict[str, Any]:
        # A worker needs only the streams, and outputs do not pickle.
        return vars(self) | {"output_defs": [], "_asset_def_fn": SlingStream.output_def}


def streams_of(config: Config) -> list[SlingStream]:
    defaults = config.get("defaults") or {}
    streams = config.get("streams") or {}
    return [SlingStream(name, own or {}, defaults) for name, own in streams.items()]


def is_enabled(stream: SlingStream) -> bool:
    # `disabled: false` does not lift a default from the matches of a wildcard.
    inherited = stream.defaults.get("disabled") is True and is_wildcard(stream)
    return setting(stream, "disabled") is not True and not inherited


def _digest(value: object) -> str:
    return hashlib.sha256(json.dumps(value).encode()).hexdigest()[:16]
