"""The jobs of a step that must not run again, kept from one of its attempts to the next."""

import secrets
from collections.abc import Sequence
from dataclasses import asdict, replace

from rivers_sling._databases import Database
from rivers_sling._plan.jobs import Job
from rivers_sling._shared.pod import Notes, is_pod
from rivers_sling._sling.objects import object_of
from rivers_sling._sling.outcomes import Failure, Load
from rivers_sling._sling.stream import mode_of

_IN_DOUBT = "an earlier pod died while it took this snapshot, and may have committed it"


class History:
    def __init__(self, notes: Notes, target: Database) -> None:
        self._notes = notes
        self._target = target
        self._last_writers = Notes("the last snapshot in", target.identity)

    def ending_of(self, job: Job) -> Load | Failure | None:
        stored = self._notes.get(_key(job)) or {}
        if "load" in stored:
            return Load(**stored["load"])
        return Failure(**stored["failure"]) if "failure" in stored else None

    def note(self, job: Job, result: Load | Failure) -> bool:
        """Says whether the job has ended for good."""
        client = self._target.client
        if isinstance(result, Load):
            load = replace(
                result, object=result.object and client.mask_name(result.object), columns={}
            )
            self._notes.set(_key(job), {"load": asdict(load)})
            return True
        # A second snapshot could repeat its rows.
        is_final = mode_of(job.stream) == "snapshot" and not result.is_certain
        failure = asdict(replace(result, cause=client.mask(result.cause)))
        self._notes.set(_key(job), {"failure": failure} if is_final else None)
        return is_final

    def begin(self, jobs: Sequence[Job]) -> dict[Job, Load | Failure]:
        """Under the jobs' lock: the endings of those snapshots that a dead pod may have committed.

        Every other mode can simply run again.
        """
        endings: dict[Job, Load | Failure] = {}
        for job in jobs if is_pod() and self._target.holds_tables else ():
            if mode_of(job.stream) == "snapshot" and (ending := self._begin_snapshot(job)):
                endings[job] = ending
        return endings

    def _begin_snapshot(self, job: Job) -> Load | Failure | None:
        name, table = object_of(job.stream), str(self._target.table_of(job.stream))
        rows = None if "{" in name else self._target.count_if_there(name)
        begun = self._notes.get(_key(job))
        if begun and (rows is None or rows != begun["rows"]):
            is_ours = begun["token"] == self._last_writers.get(table)
            if rows is not None and rows > begun["rows"] and is_ours:
                return Load(rows=rows - begun["rows"], object=name, seconds=0)
            return Failure(_IN_DOUBT, is_certain=False)
        token = secrets.token_hex(8)
        self._last_writers.set(table, token)
        self._notes.set(_key(job), {"rows": rows, "token": token})
        return None


def _key(job: Job) -> str:
    return repr((job.output, job.name, job.turn, job.window))
