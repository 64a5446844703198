"""Which resources to read for which window, given a run's partitions."""

from collections.abc import Sequence
from dataclasses import dataclass
from functools import cached_property

from rivers_dlt._plan.groups import Resource, apart_by_table
from rivers_dlt._plan.reads import Scope
from rivers_dlt._shared.partitions import Partition, Window, keys_of, windows_of


@dataclass(frozen=True, kw_only=True)
class PlannedRead:
    resources: Sequence[Resource]
    window: Window | None
    scope: Scope
    reruns: dict[str, str]


@dataclass(frozen=True, kw_only=True)
class Schedule:
    partitions: Sequence[Partition] = ()
    call: int = 0
    # For a read without a partition of an asset that has them: the time that it covers.
    covers: Window | None = None

    @property
    def is_windowed(self) -> bool:
        return bool(self._joined)

    @property
    def keys(self) -> list[str]:
        """The partition keys, without their time."""
        return keys_of(self.partitions)

    @property
    def key(self) -> str:
        """Whose cursors the run reads."""
        return Scope(slices=tuple(self.keys)).key

    def reads(self, resources: Sequence[Resource], *, replaces_windows: bool) -> list[PlannedRead]:
        if not self._joined:
            covered = [r for r in resources if self.covers and r.has_cursor and not r.ranged]
            return [self._read(resources, None, self.covers, covered)]
        by_window: dict[Window, list[Resource]] = {}
        for resource in resources:
            for window in self._windows(resource, replaces_windows):
                by_window.setdefault(window, []).append(resource)
        reads = []
        for window, due in sorted(by_window.items()):
            for together in apart_by_table(due) if replaces_windows else [due]:
                # A range of the user's own is known to be the window only if the run has one.
                reruns = [
                    resource
                    for resource in together
                    if resource.takes_window or (resource.ranged and len(self._joined) == 1)
                ]
                reads.append(self._read(together, window, window, reruns))
        return reads

    def _windows(self, resource: Resource, replaces_windows: bool) -> Sequence[Window]:
        if not resource.takes_window:
            return self._joined[:1]  # it loads once, with the first
        if replaces_windows and resource.disposition == "append" and not resource.cursor_column:
            # Only their load id will tell which partition a transformer's rows belong to.
            return sorted({partition.window for partition in self.partitions if partition.window})
        return self._joined

    def _read(
        self,
        resources: Sequence[Resource],
        window: Window | None,
        covered: Window | None,
        reruns: Sequence[Resource],
    ) -> PlannedRead:
        slices = {
            partition.slice
            for partition in self.partitions
            if not (window and partition.window)
            or window.start <= partition.window.start < window.end
        }
        scope = Scope(
            start=covered.start.isoformat() if covered else "",
            end=covered.end.isoformat() if covered else "",
            slices=tuple(sorted(slices)) or ("",),
            call=self.call,
        )
        # The bounds of a range of the user's own may be in any unit.
        columns = {
            r.name: r.cursor_column if r.takes_window or not r.ranged else "" for r in reruns
        }
        return PlannedRead(resources=resources, window=window, scope=scope, reruns=columns)

    @cached_property
    def _joined(self) -> list[Window]:
        return windows_of(self.partitions)
