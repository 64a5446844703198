"""The actions of `dlt_assets`: `full_refresh`, `drop` and `discard_pending`."""

import time
from collections.abc import Callable, Collection, Iterable, Iterator, Sequence
from dataclasses import dataclass, replace
from datetime import UTC, datetime
from typing import Any, TypeVar

import rivers as rs
from pydantic import BaseModel, Field

from rivers_dlt._dlt.secrets import masked
from rivers_dlt._plan.groups import Resource, with_tied
from rivers_dlt._plan.schedule import Schedule
from rivers_dlt._run.call import Call, check_pipeline, missing_resources
from rivers_dlt._run.loader import Loader
from rivers_dlt._run.metadata import Result
from rivers_dlt._run.recipe import CONTEXT, Recipe, Values, stand_in
from rivers_dlt._run.step import Outcome, Step
from rivers_dlt._shared.partitions import Window, partitions_of
from rivers_dlt._shared.selection import repository_of, selection_of, serve_together, without_own
from rivers_dlt._shared.signatures import asking_for
from rivers_dlt.errors import RefusedError

T = TypeVar("T")


class ActionConfig(BaseModel):
    include_tied: bool = Field(
        default=False,
        description="Also act on the resources that share a cursor or a table with this one.",
    )


Context = rs.ActionContext[ActionConfig]


@dataclass(frozen=True)
class Actions:
    recipe: Recipe
    call: Call
    output_defs: Sequence[rs.AssetDef]

    def all(self) -> list[rs.AssetAction]:
        return [
            self._action(
                self.full_refresh,
                rs.Outcome.MayMaterialize,
                "Clear the tables and the cursor, and load again.",
            ),
            self._action(self.drop, rs.Outcome.Unmaterialize, "Remove the tables and the cursor."),
            self._action(
                self.discard_pending,
                rs.Outcome.Unchanged,
                "Give up the rows that were read and not loaded. They may be lost for good.",
            ),
        ]

    def full_refresh(self, values: Values) -> rs.ActionResult:
        context, began = values[CONTEXT], time.monotonic()
        if self.recipe.has_keys and not context.partition:
            raise RefusedError(
                "full_refresh needs a partition key, since the source or the pipeline is built "
                "from it. Or run the action drop, and then a backfill."
            )

        def refresh(step: Step, loader: Loader) -> Outcome:
            names = {resource.name for resource in self._tied(context, step, loader)}
            # It loads all partitions, whose next runs must not append their rows again.
            past = Window(datetime.min, datetime.now(UTC).replace(tzinfo=None))
            schedule = replace(step.schedule, covers=past if self.recipe.has_windows else None)
            return replace(step, wanted=names, schedule=schedule).load(loader, began)

        result = self._together(
            context, lambda outputs: self._results(self._run(values, outputs, refresh))
        )
        return rs.ActionResult.materialized(result.metadata, result.data_version)

    def drop(self, values: Values) -> None:
        context = values[CONTEXT]

        def drop(step: Step, loader: Loader) -> Outcome | list[str]:
            """Or only list the tied outputs, if the run has not selected them all."""
            tied = self._tied(context, step, loader)
            outputs = [o for o, name in self.recipe.names.items() if name in {r.name for r in tied}]
            if len(outputs) > 1 and not selection_of(context.run_id).issuperset(outputs):
                return outputs
            # A refresh from resources of the same names that have no rows.
            names = {name for resource in tied for name in (resource.name, *resource.positions)}
            nothing = stand_in(step.session.source.name, names)
            nothing.schema = step.session.source.schema.clone()
            rules = replace(step.session.rules, outputs={})
            session = replace(step.session, source=nothing, rules=rules)
            return replace(step, session=session, wanted=names).load(loader, 0)

        def serve(outputs: list[str]) -> Iterable[tuple[str, object]]:
            dropped = self._run(values, outputs, drop)
            if isinstance(dropped, Outcome):
                return self._results(dropped)
            _drop_in_own_run(context, dropped)
            return [(output, True) for output in dropped]

        self._together(context, serve)

    def discard_pending(self, values: Values) -> None:
        def discard(step: Step, loader: Loader) -> None:
            tied = loader.held_with(step.wanted)
            self._check_tied(values[CONTEXT], tied, "holds its rows with")
            loader.discard(step.wanted)

        self._run(values, [values[CONTEXT].asset_name], discard, reads_source=False)

    def _action(
        self, body: Callable[[Values], Any], outcome: rs.Outcome, text: str
    ) -> rs.AssetAction:
        recipe, modes = self.recipe, rs.ActionPartitioning
        hints = {CONTEXT: Context, **recipe.pipeline.resources, **recipe.source.resources}
        return rs.AssetAction(
            body.__name__,
            outcome,
            rs.ActionConcurrency.Shared,  # Exclusive breaks large assets, and we have our own locks
            description=text,
            partitioning=modes.Optional if recipe.has_keys else modes.Keyless,
        )(asking_for(hints, body))

    def _run(
        self,
        values: Values,
        outputs: list[str],
        work: Callable[[Step, Loader], T],
        *,
        reads_source: bool = True,
    ) -> T:
        recipe, context = self.recipe, values[CONTEXT]
        names = {output: recipe.names[output] for output in outputs}
        partitions = partitions_of(context.partition)
        if reads_source and any(partition.window for partition in partitions):
            raise RefusedError(f"{context.action} would clear the key's other time windows too.")
        as_asset = rs.AssetExecutionContext(
            context.asset_name,
            partition=context.partition,
            is_multi_asset=True,
            output_selection=outputs,
            config=recipe.default_config(),
            run_id=context.run_id,
        )
        given = {**values, CONTEXT: as_asset}
        with masked():
            pipeline = recipe.pipeline.build_for(context.action, given)
            check_pipeline(pipeline)
            try:
                source = recipe.source_from(lambda: recipe.source.build_for(context.action, given))
            except RefusedError:
                if reads_source:
                    raise
                source = stand_in(recipe.source_name, names.values())
            if reads_source and (error := missing_resources(source, names)):
                raise error
            step = Step(
                session=self.call.session(context, pipeline, source),
                outputs=set(recipe.names.values()),
                wanted=set(names.values()),
                schedule=Schedule(partitions=partitions),
                refresh="drop_resources",
            )
            return step.session.run(lambda loader: work(step, loader))

    def _together(
        self, context: Context, serve: Callable[[list[str]], Iterable[tuple[str, T]]]
    ) -> T:
        return serve_together(context, without_own(context.action, self.output_defs), serve)

    def _results(self, outcome: Outcome) -> Iterator[tuple[str, Result]]:
        for output, name in self.recipe.names.items():
            if name in outcome.results:
                yield output, outcome.results[name]
        if outcome.error:
            raise outcome.error

    def _tied(self, context: Context, step: Step, loader: Loader) -> list[Resource]:
        tied = with_tied(step.survey(loader), step.wanted, any_table=True)
        self._check_tied(context, [r.name for r in tied], "shares a cursor or a table with")
        return tied

    def _check_tied(self, context: Context, tied: Collection[str], how: str) -> None:
        names = self.recipe.names
        others = set(tied) - {names[context.asset_name]}
        if not others or (context.config and context.config.include_tied):
            return
        if others := others - set(map(names.get, selection_of(context.run_id))):
            raise RefusedError(
                f"Resource {names[context.asset_name]!r} {how} {', '.join(sorted(others))}, which "
                f"would lose or repeat rows. To {context.action} them together, select their "
                "outputs too, or set include_tied in the action's config."
            )


def _drop_in_own_run(context: Context, outputs: list[str]) -> None:
    """Only a run that selects an output can mark it as unmaterialized."""
    if not (repository := repository_of(context.run_id)):
        raise RefusedError(
            f"Nothing was dropped, since not all of {', '.join(outputs)} could be marked as "
            "unmaterialized. Select them all, or keep the repository in a variable."
        )
    key = context.partition.key if context.partition else None
    config = {"assets": {name: {"config": {"include_tied": True}} for name in outputs}}
    repository.run_action("drop", outputs, partition_key=key, config=config)
