"""Gives each key of a static or dynamic partition its own cursors.

A key's positions rest in the state under `<resource>/partition=<key>`. They take the resources'
own places only while that key is read.
"""

from collections.abc import Collection

from rivers_dlt._dlt.state import STAMP, SourceState, position_of

_MARK = "/partition="


def keyed(name: str, key: str) -> str:
    return f"{name}{_MARK}{key}" if key else name


def owner_of(entry: str) -> str:
    return entry.partition(_MARK)[0]


def as_seen_by(state: SourceState, key: str, names: Collection[str] | None = None) -> SourceState:
    """For these resources, or all. Cursors saved without a key go to the first key that runs."""
    if not key:
        return state
    seen = dict(state)
    has_keys = {owner_of(entry) for entry in state if _MARK in entry}
    for name in has_keys if names is None else has_keys.intersection(names):
        seen[name] = seen.pop(keyed(name, key), {}) | _stamp(state, name)
    return seen


def put_back(
    state: SourceState, before: SourceState, names: Collection[str], key: str
) -> SourceState:
    """The reverse of `as_seen_by(before)`."""
    if not key:
        return state
    rested = dict(state)
    has_keys = {owner_of(entry) for entry in before if _MARK in entry}
    for name in names:
        rested[keyed(name, key)] = position_of(state, name)
        rested[name] = (position_of(before, name) if name in has_keys else {}) | _stamp(state, name)
    return rested


def without_keys(state: SourceState, names: Collection[str]) -> SourceState:
    return {e: part for e, part in state.items() if _MARK not in e or owner_of(e) not in names}


def _stamp(state: SourceState, name: str) -> dict[str, object]:
    return {STAMP: state[name][STAMP]} if name and STAMP in state.get(name, {}) else {}
