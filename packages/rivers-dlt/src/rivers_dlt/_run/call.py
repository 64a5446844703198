"""From a multi-asset's context to a step, and from its outcome to materializations."""

from collections.abc import Generator, Iterator, Mapping
from dataclasses import dataclass
from typing import Any, Literal

import dlt
import rivers as rs
from dlt.extract import DltSource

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
    mends: Mends
    on_pending: OnPending
    decompose: bool
    options: Mapping[str, Any]  # of `Pipeline.run`

    def load(
        self, context: rs.AssetExecutionContext[Any], pipeline: dlt.Pipeline, source: DltSource
    ) -> Iterator[rs.Materialization]:
        return in_order(context, self._load(context, pipeline, source))

    def _load(
        self, context: rs.AssetExecutionContext[Any], pipeline: dlt.Pipeline, source: DltSource
    ) -> Generator[rs.Materialization, None, None]:
        if self.on_pending not in ("recover", "abort"):
            raise RefusedError(f'on_pending is {self.on_pending!r}. Use "recover" or "abort".')
        # A multi-asset may have outputs from elsewhere too.
        selected = {o: self.names[o] for o in context.output_selection if o in self.names}
        check_resources(source, selected)
        check_pipeline(pipeline)
        if not selected:
            return
        options = dict(self.options)
        refresh = options.pop("refresh", None) or pipeline.refresh
        if schema := options.pop("schema", None):
            source = source.clone()
            source.schema = schema
        session = Session(
            pipeline=pipeline,
            source=source,
            log=context.log,
            mends=self.mends,
            options=options,
            cancellation=Cancellation(context.run_id, context.log),
            history=History(notes_of(context, list(self.names))),
        )
        partitions = partitions_of(context.partition)
        dataset = options.get("dataset_name") or pipeline.dataset_name
        # A second call in one step adds to the first one's window, and must not replace it.
        target = (pipeline.pipeline_name, dataset, source.name, tuple(self.names))
        outcome = Step(
            session=session,
            outputs=set(self.names.values()),
            wanted=set(selected.values()),
            schedule=Schedule(
                partitions=partitions, call=calls_before(context, target) if partitions else 0
            ),
            refresh=refresh,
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


def check_resources(source: DltSource, names: Mapping[str, str]) -> None:
    check_source(source)
    for output, name in names.items():
        if name not in source.resources:
            raise RefusedError(
                f"Source {source.name!r} has no resource {name!r} for output {output!r}. "
                "Load a source with the resources that the assets were defined from."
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
