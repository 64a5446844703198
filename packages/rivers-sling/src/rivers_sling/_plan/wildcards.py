"""Finds what a wildcard matches, so that each match can be run, and retried, on its own."""

import re
from contextlib import closing, suppress
from fnmatch import fnmatchcase

from rivers_sling._databases import Database
from rivers_sling._sling.client import Client
from rivers_sling._sling.document import Config
from rivers_sling._sling.objects import LEDGER, Table
from rivers_sling._sling.stream import SlingStream, is_wildcard, setting, streams_of
from rivers_sling.errors import SlingError

_ID = "rivers"


def find_matches(
    source: Database, config: Config, position: int, wildcard: SlingStream
) -> list[str]:
    """The tables or files that no other stream takes from the wildcard at `position`."""
    target = str(setting(wildcard, "object"))
    if source.holds_files and "{stream" not in target:
        return [wildcard.name]  # sling keeps such a pattern whole
    streams = streams_of(config)
    # Explicit keys and earlier wildcards come first.
    rivals = [s for n, s in enumerate(streams) if n < position or not is_wildcard(s)]
    names: list[str] = []
    is_moved = "SLING_WORK_PATH" in {*source.client.variables, *(config.get("env") or ())}
    if re.search(r"\{stream_(table|file_name)", target) and not is_moved:
        names = _listed(source, rivals, wildcard)
    return _without_ledger(names or _dry_run(source.client, config, rivals, wildcard))


def is_shadowed(client: Client, config: Config, wildcard: SlingStream) -> bool:
    """For a wildcard without matches: whether it would have some if it stood alone."""
    return bool(_without_ledger(_dry_run(client, config, [], wildcard)))


def _without_ledger(names: list[str]) -> list[str]:
    return sorted(name for name in names if Table.parse(name).name != LEDGER)


def _listed(source: Database, rivals: list[SlingStream], own: SlingStream) -> list[str]:
    """Spares a start of sling. Empty where sling must decide."""
    names: list[str] = []
    with closing(source), suppress(SlingError):
        names = source.matches_of(own.name) or []
    if source.holds_files:
        patterns = [rival.name.lower().rpartition("/")[2] for rival in rivals]
        own_names = (name.lower().rpartition("/")[2] for name in names)
        return [] if any(fnmatchcase(n, p) for n in own_names for p in patterns) else names
    matches = {Table.parse(name): name for name in names}
    schema, tables = Table.parse(own.name).schema, {table.name for table in matches}
    for rival in rivals:
        taken = Table.parse(rival.name)
        if rival.name == str(taken) and not is_wildcard(rival):
            matches.pop(taken, None)
        elif fnmatchcase(schema, taken.schema or "*") and (
            is_wildcard(rival) or taken.name in tables
        ):
            return []
    return list(matches.values())


def _dry_run(
    client: Client, config: Config, rivals: list[SlingStream], own: SlingStream
) -> list[str]:
    # Only what decides the matching: even a dry run fires hooks and clears chunked targets.
    def bare(stream: SlingStream) -> Config:
        target = setting(stream, "object") or "unused"
        return {"object": target, "single": not is_wildcard(stream), "mode": "full-refresh"}

    streams = {stream.name: bare(stream) for stream in rivals}
    streams[own.name] = bare(own) | {"id": _ID}
    kept = {key: config[key] for key in ("source", "target", "env") if config.get(key)}
    return client.dry_run(kept | {"streams": streams}, _ID)
