"""The partitions of a run and their time windows."""

from collections.abc import Iterable, Iterator
from dataclasses import dataclass
from datetime import datetime
from itertools import product

import rivers as rs


@dataclass(frozen=True, order=True)
class Window:
    """From `start`, included, to `end`, excluded. rivers gives no zone; we read them as UTC."""

    start: datetime
    end: datetime

    def __str__(self) -> str:
        return f"{self.start} to {self.end}"


@dataclass(frozen=True)
class Partition:
    key: str
    window: Window | None
    slice: str = ""  # the key without its time, such as a tenant


def partitions_of(context: rs.PartitionContext | None) -> list[Partition]:
    """One entry for each partition that the run covers."""
    if context is None:
        return []
    keys = dict.fromkeys(single for key in context.keys for single in _split(key))
    return [_partition(key, context.definition) for key in keys]


def keys_of(partitions: Iterable[Partition]) -> list[str]:
    """The partitions' keys without their time, in order."""
    return sorted({partition.slice for partition in partitions} - {""})


def windows_of(partitions: Iterable[Partition]) -> list[Window]:
    """The partitions' windows in time order, with adjacent ones joined."""
    joined: list[Window] = []
    for window in sorted({p.window for p in partitions if p.window}):
        if joined and joined[-1].end == window.start:
            joined[-1] = Window(joined[-1].start, window.end)
        else:
            joined.append(window)
    return joined


def _split(key: rs.PartitionKey) -> Iterator[rs.PartitionKey]:
    if isinstance(key, rs.PartitionKey.Single):
        yield from map(rs.PartitionKey.single, key.key)
    elif isinstance(key, rs.PartitionKey.Multi):
        dimensions = key.keys
        for values in product(*dimensions.values()):
            yield rs.PartitionKey.multi(dict(zip(dimensions, values, strict=True)))
    elif isinstance(key, rs.PartitionKey.Set):
        for member in key.keys:
            yield from _split(member)


def _partition(key: rs.PartitionKey, definition: rs.PartitionsDefinition) -> Partition:
    if isinstance(key, rs.PartitionKey.Multi):
        assert isinstance(definition, rs.PartitionsDefinition.Multi)
        parts = {
            name: _partition(rs.PartitionKey.single(key.keys[name]), dimension)
            for name, dimension in definition.dimensions
        }
        timed = next((name for name, part in parts.items() if part.window), None)
        others = [f"{name}={parts[name].key}" for name in sorted(parts) if name != timed]
        return Partition(str(key), parts[timed].window if timed else None, "|".join(others))
    bounds = rs.PartitionContext([key], definition).time_window()
    return Partition(str(key), Window(*bounds)) if bounds else Partition(str(key), None, str(key))
