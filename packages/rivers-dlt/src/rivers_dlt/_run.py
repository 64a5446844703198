"""One call of `load`: lock, recover, plan, then extract and load each group and window."""

import logging
import time
from collections.abc import Collection, Sequence
from dataclasses import dataclass, field
from typing import Any

import dlt
from dlt.extract import DltSource

from rivers_dlt import _internals
from rivers_dlt._errors import RefusedError, is_passing
from rivers_dlt._extract import extract
from rivers_dlt._journal import Journal
from rivers_dlt._loader import Loader
from rivers_dlt._package import Package
from rivers_dlt._partitions import Partition, Window, windows_of
from rivers_dlt._plan import Resource, independent_groups, with_companions
from rivers_dlt._results import Report, Result
from rivers_dlt._retry import is_interrupt
from rivers_dlt._secrets import mask_error
from rivers_dlt._session import session
from rivers_dlt._survey import is_replace, survey
from rivers_dlt._tables import roots_by_resource


@dataclass
class History:
    """Loads by their id, kept from one attempt of a step to the next."""

    started: dict[str, Journal] = field(default_factory=dict)
    settled: dict[str, Journal] = field(default_factory=dict)


@dataclass
class Run:
    pipeline: dlt.Pipeline
    source: DltSource
    outputs: Collection[str]  # resources that are outputs
    wanted: Collection[str]  # resources whose outputs are selected
    log: logging.Logger
    options: dict[str, Any]  # for `Pipeline.run`
    partitions: Sequence[Partition] = ()
    history: History = field(default_factory=History)

    def execute(
        self, *, abort: bool = False, decompose: bool = False
    ) -> tuple[dict[str, Result], Exception | None]:
        """The result of each wanted resource that is wholly loaded, and the others' error."""
        began = time.monotonic()
        if schema := self.options.pop("schema", None):
            self.source = self.source.clone()
            self.source.schema = schema
        errors: list[Exception] = []
        with session(self.pipeline, self.log, self.options):
            loader = Loader(self.pipeline, self.log, self.history.settled)
            loader.recover(abort=abort)
            self._adopt_finished()
            _internals.sync(self.pipeline)
            resources = self._plan()
            for group in independent_groups(resources) if decompose else [resources]:
                errors += self._load_group(loader, group)
            report = Report(self.pipeline, self.source.name, [*self.history.settled.values()])
            seconds = time.monotonic() - began
            results = {
                r.name: report.result(r, seconds)
                for r in resources
                if r.name in self.wanted and all(self._has(r, w) for w in self._windows(r))
            }
        # One error stands for all, and should be one that a retry can cure.
        errors.sort(key=lambda error: not is_passing(error))
        for other in errors[1:]:
            self.log.error("%s: %s", type(other).__name__, other)
        return results, next(iter(errors), None)

    def _plan(self) -> list[Resource]:
        windowed = any(partition.window for partition in self.partitions)
        known = survey(self.pipeline, self.source, self.outputs, self.options, windowed=windowed)
        resources = with_companions(known, self.wanted)
        if self.options["refresh"] or is_replace(self.options.get("write_disposition")):
            self._limit_refresh(known, windowed)
        if extra := [resource.name for resource in resources if resource.name not in self.wanted]:
            self.log.info(
                "Also loading %s, which would lose rows through a cursor or a replaced table "
                "shared with the selected resources.",
                ", ".join(extra),
            )
        return resources

    def _limit_refresh(self, known: Sequence[Resource], windowed: bool) -> None:
        tied = with_companions(known, self.wanted, any_table=True)
        if others := [resource.name for resource in tied if resource.name not in self.wanted]:
            raise RefusedError(
                f"This would also clear the data of {', '.join(others)}, through a shared cursor "
                "or table. Select those resources' outputs too."
            )
        if self.options["refresh"] and windowed and any(resource.ranged for resource in tied):
            raise RefusedError(
                "A refresh would clear the other partitions too. Run it without a partition."
            )
        if self.options["refresh"] == "drop_sources":
            schema = self.pipeline.schemas.get(self.source.name) or self.source.schema
            if {*roots_by_resource(schema), *(r.name for r in known)}.difference(self.wanted):
                self.log.info("Refreshing only the selected resources, not the whole source.")
                self.options["refresh"] = "drop_resources"

    def _load_group(self, loader: Loader, group: Sequence[Resource]) -> list[Exception]:
        errors = []
        for window in self._windows():
            due = [r for r in group if window in self._windows(r) and not self._has(r, window)]
            if not due:
                continue
            try:
                loader.recover()  # an earlier group may have left a package
                journal = extract(
                    self.pipeline, self.source, due, window, self._scope(window), self._options()
                )
                self.history.started[journal.load_id] = journal
                loader.load(journal)
            except Exception as error:
                mask_error(error, self.pipeline)
                if is_interrupt(error):
                    raise
                errors.append(error)
                group = [r for r in group if r not in due or self._has(r, window)]
        return errors

    def _options(self) -> dict[str, Any]:
        # After the first group, dropping the whole source would drop that group again.
        if self.options["refresh"] == "drop_sources" and self.history.started:
            return {**self.options, "refresh": "drop_resources"}
        return self.options

    def _windows(self, resource: Resource | None = None) -> Sequence[Window | None]:
        """A resource that takes no window loads once, with the first."""
        windows: Sequence[Window | None] = windows_of(self.partitions) or [None]
        return windows if resource is None or resource.takes_window else windows[:1]

    def _scope(self, window: Window | None) -> str:
        keys = ",".join(partition.key for partition in self.partitions)
        return keys and f"{keys} {window}"

    def _has(self, resource: Resource, window: Window | None) -> bool:
        """Whether its rows for the window are loaded, by this step or by finishing a package."""
        scope = self._scope(window)
        reusable = bool(scope) and resource.ranged and not self.options["refresh"]
        return any(
            (journal.source, journal.scope) == (self.source.name, scope)
            and (reusable or journal.load_id in self.history.started)
            and journal.family_of(resource.name)
            for journal in self.history.settled.values()
        )

    def _adopt_finished(self) -> None:
        """Between two attempts, another run may have finished the earlier one's package."""
        for load_id, journal in self.history.started.items():
            package = Package.find(self.pipeline, load_id)
            if load_id not in self.history.settled and package and package.status == "loaded":
                for family in journal.families:
                    family.failed = family.rereadable  # perhaps withdrawn, and safe to read again
                self.history.settled[load_id] = journal
