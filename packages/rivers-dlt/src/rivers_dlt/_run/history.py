"""What a step has loaded, kept from one of its attempts to the next."""

from dataclasses import dataclass, field, replace

from pydantic import TypeAdapter

from rivers_dlt._plan.reads import Load, Read, Scope, resources_of
from rivers_dlt._shared.pod import Notes


@dataclass
class _Kept:
    loads: list[Load] = field(default_factory=list)
    last_reads: dict[str, str] = field(default_factory=dict)  # by resource and scope
    in_doubt: Load | None = None


_kept = TypeAdapter(_Kept)


class History:
    def __init__(self, notes: Notes | None = None) -> None:
        self._notes = notes
        self._kept = _kept.validate_python((notes and notes.get("history")) or {})

    @property
    def loads(self) -> list[Load]:
        return self._kept.loads

    @property
    def in_doubt(self) -> Load | None:
        """A load whose COMMIT was sent. A new pod has no other trace of it."""
        return self._kept.in_doubt

    def note_read(self, read: Read) -> None:
        for resource in resources_of(read.groups):
            self._kept.last_reads[f"{resource} {read.scope}"] = read.id
        self._save()

    def note_doubt(self, load: Load | None) -> None:
        self._kept.in_doubt = load and _without_state(load)
        self._save()

    def note_load(self, load: Load) -> None:
        if not any(known.id == load.id for known in self.loads):
            self._kept.loads.append(_without_state(load))
        self.note_doubt(None)

    def is_own(self, read: Read) -> bool:
        return read.id in self._kept.last_reads.values()

    def has_loaded(self, resource: str, scope: Scope) -> bool:
        """Whether the step's last read of the resource has committed."""
        last = self._kept.last_reads.get(f"{resource} {scope}")
        return any(load.read.id == last and load.read.group_of(resource) for load in self.loads)

    def _save(self) -> None:
        if self._notes:
            self._notes.set("history", _kept.dump_python(self._kept))


def _without_state(load: Load) -> Load:
    """State can hold tokens, which must stay out of rivers' storage."""
    groups = [replace(g, before={}, after={}, empty_tables={}, stamps={}) for g in load.read.groups]
    return replace(load, read=replace(load.read, groups=groups))
