"""One call of `load`: recover, plan, then load each group and window."""

import time
from collections.abc import Collection, Iterator, Mapping, Sequence
from dataclasses import dataclass, replace
from typing import Any

from dlt.common.schema import Schema

from rivers_dlt._dlt.failures import is_passing, vanished_resource
from rivers_dlt._dlt.pipelines import TARGET_OPTIONS
from rivers_dlt._dlt.schema import roots_by_resource
from rivers_dlt._dlt.secrets import Mask
from rivers_dlt._plan.groups import Resource, independent_groups, with_tied
from rivers_dlt._plan.keys import as_seen_by
from rivers_dlt._plan.reads import Request, Scope
from rivers_dlt._plan.schedule import Schedule
from rivers_dlt._plan.survey import disposition_of, survey
from rivers_dlt._run.loader import Loader
from rivers_dlt._run.metadata import Report, Result
from rivers_dlt._run.session import Session
from rivers_dlt._shared.policy import is_interrupt
from rivers_dlt.errors import CancelledError, RefusedError


@dataclass(frozen=True)
class Outcome:
    results: dict[str, Result]  # of each wanted resource that is wholly loaded
    error: Exception | None  # of the others


@dataclass(frozen=True, kw_only=True)
class Step:
    session: Session
    outputs: Collection[str]  # resources that are outputs
    wanted: Collection[str]  # resources whose outputs are selected
    schedule: Schedule
    refresh: str | None = None
    decompose: bool = False
    discard: bool = False

    def execute(self) -> Outcome:
        began = time.monotonic()
        return self.session.run(lambda loader: self.load(loader, began))

    def load(self, loader: Loader, began: float) -> Outcome:
        if self.discard:
            loader.discard(self.wanted)
        loader.recover(self.wanted if self.refresh else ())
        resources, refresh = self._plan(loader)
        errors: list[Exception] = []
        for group in independent_groups(resources) if self.decompose else [resources]:
            errors += self._load_group(loader, group, refresh)
            # After the first group, dropping the whole source would drop that group again.
            refresh = "drop_resources" if refresh == "drop_sources" else refresh

        report = Report(loader, self.session.source.name, self.schedule.key)
        seconds = time.monotonic() - began
        results = {
            resource.name: report.result(resource, seconds)
            for resource in resources
            if resource.name in self.wanted and self._is_complete(loader, resource)
        }
        for name, result in results.items():
            if drift := result.metadata.get("dlt/drift"):
                self.session.log.warning("Resource %s has changed shape: %s.", name, drift)
        # One error stands for all, and should be one that a retry can cure.
        errors.sort(key=lambda error: not is_passing(error))
        for other in errors[1:]:
            self.session.log.error("%s: %s", type(other).__name__, other)
        return Outcome(results, next(iter(errors), None))

    def survey(self, loader: Loader) -> list[Resource]:
        source, (state, schema) = self.session.source, loader.view()
        return survey(
            source,
            self.outputs,
            as_seen_by(state, self.schedule.key),
            schema or loader.database.client.schema,
            self.session.options,
            windowed=self.schedule.is_windowed,
        )

    def _plan(self, loader: Loader) -> tuple[list[Resource], str | None]:
        known, refresh = self.survey(loader), self.refresh
        resources = with_tied(known, self.wanted)
        if refresh or disposition_of(self.session.options.get("write_disposition")) == "replace":
            self._check_clearing(known)
        if refresh:
            self._check_others(loader, with_tied(known, self.wanted, any_table=True))
        if len(self.schedule.keys) > 1 and any(resource.positions for resource in resources):
            raise RefusedError(
                "Each partition key has its own cursors, so one read cannot serve several. "
                "Backfill with a run for each key."
            )
        if refresh == "drop_sources" and not self._wants_all(known, loader.view()[1]):
            self.session.log.info("Refreshing only the selected resources, not the whole source.")
            refresh = "drop_resources"
        if extra := [resource.name for resource in resources if resource.name not in self.wanted]:
            self.session.log.info(
                "Also loading %s, which would lose rows through a cursor or a replaced table "
                "shared with the selected resources.",
                ", ".join(extra),
            )
        return resources, refresh

    def _wants_all(self, known: Sequence[Resource], schema: Schema | None) -> bool:
        names = {*(roots_by_resource(schema) if schema else ()), *(r.name for r in known)}
        return names.issubset(self.wanted)

    def _check_clearing(self, known: Sequence[Resource]) -> None:
        tied = with_tied(known, self.wanted, any_table=True)
        if others := [resource.name for resource in tied if resource.name not in self.wanted]:
            raise RefusedError(
                f"This would also clear the data of {', '.join(others)}, through a shared cursor "
                "or table. Select those resources' outputs too."
            )
        if self.refresh and self.schedule.is_windowed and any(r.ranged for r in tied):
            raise RefusedError(
                "A refresh would clear the other partitions too. Run it without a partition."
            )

    def _check_others(self, loader: Loader, cleared: Sequence[Resource]) -> None:
        keys = {key for resource in cleared for key in resource.keys}
        if self.schedule.keys and (others := keys.difference(self.schedule.keys)):
            raise RefusedError(
                f"A refresh would also clear the rows of partition {min(others)!r}. Clear the "
                "tables without a partition key, and then load each key."
            )
        if writers := loader.other_writers({t for resource in cleared for t in resource.tables}):
            table = min(writers)
            raise RefusedError(
                f"Table {loader.database.display_name(table)} also holds rows of {writers[table]}, "
                "which would be lost for good. To start over, drop it by hand, and then run the "
                "action drop for each output that writes it."
            )

    def _load_group(
        self, loader: Loader, group: Sequence[Resource], refresh: str | None
    ) -> Iterator[Exception]:
        options: Mapping[str, Any] = {
            key: value for key, value in self.session.options.items() if key not in TARGET_OPTIONS
        } | {"refresh": refresh}
        failed: set[str] = set()
        for planned in self.schedule.reads(group, replaces_windows=loader.replaces_windows):
            due = [
                resource
                for resource in planned.resources
                if resource.name not in failed and not self._has(loader, resource, planned.scope)
            ]
            if not due:
                continue
            request = Request(
                rules=self.session.rules,
                source=self.session.source,
                resources=due,
                scope=planned.scope,
                window=planned.window,
                options=options,
                reruns=planned.reruns,
            )
            if self.session.cancellation.is_requested():
                yield CancelledError()
                return
            for failure in _errors_of(loader, request):
                Mask(self.session.pipeline).error(failure)
                if is_interrupt(failure):
                    raise failure
                yield failure
            failed.update(r.name for r in due if not self._has(loader, r, planned.scope))

    def _is_complete(self, loader: Loader, resource: Resource) -> bool:
        reads = self.schedule.reads([resource], replaces_windows=loader.replaces_windows)
        return all(self._has(loader, resource, read.scope) for read in reads)

    def _has(self, loader: Loader, resource: Resource, scope: Scope) -> bool:
        """Whether its rows for the scope are loaded, by this step or by finishing a package."""
        if loader.history.has_loaded(resource.name, scope):
            return True
        # Reading such a range again would repeat what an earlier run of the partition read.
        would_repeat = resource.ranged and not (scope.start and loader.replaces_windows)
        return bool(self.schedule.partitions and would_repeat and not self.refresh) and any(
            (load.read.source, load.read.scope) == (self.session.source.name, scope)
            and load.read.group_of(resource.name)
            for load in loader.history.loads
        )


def _errors_of(loader: Loader, request: Request) -> list[Exception]:
    """Load. One failing resource ends dlt's whole extraction, so go on without a lost table."""
    try:
        return loader.load(request)
    except Exception as error:
        lost = [r.name for r in request.resources if vanished_resource(error) in r.lineage]
        stopped = with_tied(request.resources, lost)
        rest = [resource for resource in request.resources if resource not in stopped]
        return [
            error,
            *(_errors_of(loader, replace(request, resources=rest)) if lost and rest else ()),
        ]
