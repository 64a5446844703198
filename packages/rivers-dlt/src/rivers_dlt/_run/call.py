"""From a multi-asset's context to a step, and from its outcome to materializations."""

from collections.abc import Collection, Generator, Iterator, Mapping
from dataclasses import dataclass, replace
from typing import Any, Literal

import dlt
import rivers as rs
from dlt.extract import DltSource

from rivers_dlt._dlt.pickling import Portable
from rivers_dlt._plan.reads import Rules
from rivers_dlt._plan.schedule import Schedule
from rivers_dlt._run.history import History
from rivers_dlt._run.loader import Mends
from rivers_dlt._run.session import Session
from rivers_dlt._run.step import Step
from rivers_dlt._shared.cancel import Cancellation
from rivers_dlt._shared.partitions import partitions_of
from rivers_dlt._shared.retry import calls_before, in_order, notes_of
from rivers_dlt.errors import RefusedError

OnPending = Literal["recover", "abort"]


@dataclass(frozen=True, kw_only=True)
class Call:
    names: Mapping[str, str]  # the resource of each output
    known: Collection[str]  # the source's resources at definition
    mends: Mends
    on_pending: OnPending
    decompose: bool
    options: Portable[Mapping[str, Any]]  # of `Pipeline.run`
    rules: Rules

    def __post_init__(self) -> None:
        if self.on_pending not in ("recover", "abort"):
            raise RefusedError(f'on_pending is {self.on_pending!r}. Use "recover" or "abort".')
        if self.rules.on_drift not in ("warn", "fail"):
            raise RefusedError(f'on_drift is {self.rules.on_drift!r}. Use "warn" or "fail".')

    def load(
        self, context: rs.AssetExecutionContext[Any], pipeline: dlt.Pipeline, source: DltSource
    ) -> Iterator[rs.Materialization]:
        return in_order(context, self._load(context, pipeline, source))

    def session(self, context: Any, pipeline: dlt.Pipeline, source: DltSource) -> Session:
        options = {key: value for key, value in self.options.value.items() if key != "refresh"}
        if schema := options.pop("schema", None):
            source = source.clone()
            source.schema = schema
        return Session(
            pipeline=pipeline,
            source=source,
            log=context.log,
            mends=self.mends,
            options=options,
            rules=self.rules,
            cancellation=Cancellation(context.run_id, context.log),
        )

    def _load(
        self, context: rs.AssetExecutionContext[Any], pipeline: dlt.Pipeline, source: DltSource
    ) -> Generator[rs.Materialization, None, None]:
        # A multi-asset may have outputs from elsewhere too.
        selected = {o: self.names[o] for o in context.output_selection if o in self.names}
        check_source(source)
        check_pipeline(pipeline)
        if new := [name for name in source.selected_resources if name not in self.known]:
            context.log.warning(
                "Source %s has resources that are no outputs, and are not loaded: %s. Reload "
                "your code, or add them to resource_names.",
                *(source.name, ", ".join(new)),
            )
        if missing := missing_resources(source, selected):
            context.log.error("%s", missing)  # the step may end with another error
        if present := {o: name for o, name in selected.items() if name in source.resources}:
            yield from self._step(context, self.session(context, pipeline, source), present)
        if missing:
            raise missing

    def _step(
        self, context: rs.AssetExecutionContext[Any], session: Session, selected: Mapping[str, str]
    ) -> Iterator[rs.Materialization]:
        pipeline, partitions = session.pipeline, partitions_of(context.partition)
        dataset = session.options.get("dataset_name") or pipeline.dataset_name
        # A second call in one step adds to the first one's window, and must not replace it.
        target = (pipeline.pipeline_name, dataset, session.source.name, tuple(self.names))
        outcome = Step(
            session=replace(session, history=History(notes_of(context, list(self.names)))),
            outputs=set(self.names.values()),
            wanted=set(selected.values()),
            schedule=Schedule(
                partitions=partitions, call=calls_before(context, target) if partitions else 0
            ),
            refresh=self.options.value.get("refresh") or pipeline.refresh,
            decompose=self.decompose,
            discard=self.on_pending == "abort",
        ).execute()
        for output, name in selected.items():
            if result := outcome.results.get(name):
                yield rs.Materialization(
                    output_name=output, metadata=result.metadata, data_version=result.data_version
                )
        if outcome.error:
            raise outcome.error


def missing_resources(source: DltSource, names: Mapping[str, str]) -> RefusedError | None:
    lost = [f"{n!r} for output {o!r}" for o, n in names.items() if n not in source.resources]
    if not lost:
        return None
    return RefusedError(
        f"Source {source.name!r} has no resource {', '.join(lost)}. Bring it back, or define "
        "the assets without it."
    )


def check_source(source: object) -> None:
    if not isinstance(source, DltSource):
        raise TypeError(
            f"Expected a dlt source, got {type(source).__name__}. Call the @dlt.source function "
            "and pass what it returns."
        )


def check_pipeline(pipeline: object) -> None:
    if not isinstance(pipeline, dlt.Pipeline):
        raise TypeError(
            f"Expected a dlt pipeline, got {type(pipeline).__name__}. Pass dlt.pipeline(...)."
        )
