"""Asks sling what a wildcard matches, so that each match can be run, and retried, on its own."""

from rivers_sling._sling.client import Client
from rivers_sling._sling.document import Config
from rivers_sling._sling.objects import LEDGER, Table
from rivers_sling._sling.stream import SlingStream, is_wildcard, setting, streams_of

_ID = "rivers"


def find_matches(client: Client, config: Config, position: int, wildcard: SlingStream) -> list[str]:
    """The tables or files that no other stream takes from the wildcard at `position`."""
    streams = streams_of(config)
    # Explicit keys and earlier wildcards come first.
    rivals = [s for n, s in enumerate(streams) if n < position or not is_wildcard(s)]
    return _dry_run(client, config, rivals, wildcard)


def is_shadowed(client: Client, config: Config, wildcard: SlingStream) -> bool:
    """For a wildcard without matches: whether it would have some if it stood alone."""
    return bool(_dry_run(client, config, [], wildcard))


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
    names = client.dry_run(kept | {"streams": streams}, _ID)
    return sorted(name for name in names if Table.parse(name).name != LEDGER)
