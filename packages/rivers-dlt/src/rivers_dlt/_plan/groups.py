"""Which resources must load together. Pure functions."""

from collections import Counter
from collections.abc import Callable, Collection, Hashable, Iterable, Sequence
from dataclasses import dataclass
from typing import TypeVar

T = TypeVar("T")


@dataclass(frozen=True, kw_only=True)
class Resource:
    """What planning needs to know of a dlt resource."""

    name: str
    lineage: tuple[str, ...]  # itself, then its parents
    positions: frozenset[str]  # those of its lineage that save how far they have read
    tables: frozenset[str]  # root tables, as far as they are known before extraction
    cursor_tables: frozenset[str]  # those of them whose old rows no later read brings back
    disposition: str
    has_cursor: bool  # in its lineage
    ranged: bool  # that cursor reads a fixed range and saves nothing
    takes_window: bool  # that range is the partition's
    cursor_column: str  # the column of its own cursor, else ""
    keys: frozenset[str]  # the partition keys, without their time, that have loaded its rows

    @property
    def replaces(self) -> bool:
        return self.disposition == "replace"


def can_be_read_again(resources: Iterable[Resource]) -> bool:
    return all(resource.has_cursor or resource.replaces for resource in resources)


def connected(items: Sequence[T], keys: Callable[[T], Iterable[Hashable]]) -> list[list[T]]:
    """Group the items that share a key, directly or through others. Keeps their order."""
    leaders = list(range(len(items)))

    def leader(index: int) -> int:
        while leaders[index] != index:
            leaders[index] = leaders[leaders[index]]
            index = leaders[index]
        return index

    first: dict[Hashable, int] = {}
    for index, item in enumerate(items):
        for key in keys(item):
            leaders[leader(index)] = leader(first.setdefault(key, index))
    groups: dict[int, list[T]] = {}
    for index, item in enumerate(items):
        groups.setdefault(leader(index), []).append(item)
    return list(groups.values())


def with_tied(
    resources: Sequence[Resource], wanted: Collection[str], *, any_table: bool = False
) -> list[Resource]:
    """The wanted resources, and those that would lose rows if the wanted ones ran alone.

    A shared table ties resources when one of them replaces it, or always with `any_table`.
    """
    at_risk = {table for r in resources if r.replaces or any_table for table in r.tables}
    groups = connected(resources, lambda r: _ties(r.positions, r.tables & at_risk))
    tied = {r.name for group in groups if any(r.name in wanted for r in group) for r in group}
    return [resource for resource in resources if resource.name in tied]


def independent_groups(resources: Sequence[Resource]) -> list[list[Resource]]:
    """Groups that share no parent and no table."""
    return connected(resources, lambda resource: _ties(resource.lineage, resource.tables))


def apart_by_table(resources: Sequence[Resource]) -> list[list[Resource]]:
    """Split so that each windowed append has its tables, and so their load id, to itself."""
    writers = Counter(table for resource in resources for table in resource.tables)
    alone = [
        resource
        for resource in resources
        if resource.ranged
        and resource.disposition == "append"
        and any(writers[table] > 1 for table in resource.tables)
    ]
    rest = [resource for resource in resources if resource not in alone]
    return [group for group in (rest, *([resource] for resource in alone)) if group]


def _ties(names: Iterable[str], tables: Iterable[str]) -> list[Hashable]:
    return [*names, *(("table", table) for table in tables)]
