"""The actions of `dlt_assets`: `full_refresh`, `drop` and `discard_pending`."""

import time
from collections import deque
from collections.abc import Callable, Collection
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
from rivers_dlt._run.recipe import CONTEXT, Recipe, Values, as_source, stand_in
from rivers_dlt._run.selection import repository_of, selection_of
from rivers_dlt._run.step import Step
from rivers_dlt._shared.partitions import Window, partitions_of
from rivers_dlt._shared.signatures import asking_for
from rivers_dlt.errors import RefusedError

T = TypeVar("T")
Results = dict[str, Result]  # by resource

# rivers calls an action once for each selected output, and the first call serves the tied ones.
_served: deque[tuple[str, str, Result]] = deque(maxlen=10_000)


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

        def refresh(step: Step, loader: Loader) -> Results:
            names = {resource.name for resource in self._tied(context, step, loader)}
            # It loads all partitions, whose next runs must not append their rows again.
            past = Window(datetime.min, datetime.now(UTC).replace(tzinfo=None))
            schedule = replace(step.schedule, covers=past if self.recipe.has_windows else None)
            return self._load(
                context, replace(step, wanted=names, schedule=schedule), loader, began
            )

        name = self.recipe.names[context.asset_name]
        result = _served_result(context) or self._run(values, refresh)[name]
        return rs.ActionResult.materialized(result.metadata, result.data_version)

    def drop(self, values: Values) -> None:
        context = values[CONTEXT]

        def drop(step: Step, loader: Loader) -> list[str]:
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
            self._load(context, replace(step, session=session, wanted=names), loader, 0)
            return []

        if not _served_result(context) and (outputs := self._run(values, drop)):
            # Only a run that selects an output can mark it as unmaterialized.
            key = context.partition.key if context.partition else None
            config = {"assets": {name: {"config": {"include_tied": True}} for name in outputs}}
            repository_of(context.run_id).run_action(
                "drop", outputs, partition_key=key, config=config
            )

    def discard_pending(self, values: Values) -> None:
        def discard(step: Step, loader: Loader) -> None:
            tied = loader.held_with(step.wanted)
            self._check_tied(values[CONTEXT], tied, "holds its rows with")
            loader.discard(step.wanted)

        self._run(values, discard, reads_source=False)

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
        self, values: Values, work: Callable[[Step, Loader], T], *, reads_source: bool = True
    ) -> T:
        recipe, context = self.recipe, values[CONTEXT]
        name, partitions = recipe.names[context.asset_name], partitions_of(context.partition)
        if reads_source and any(partition.window for partition in partitions):
            raise RefusedError(f"{context.action} would clear the key's other time windows too.")
        as_asset = rs.AssetExecutionContext(
            context.asset_name,
            partition=context.partition,
            is_multi_asset=True,
            output_selection=[context.asset_name],
            config=recipe.default_config(),
            run_id=context.run_id,
        )
        given = {**values, CONTEXT: as_asset}
        with masked():
            pipeline = recipe.pipeline.build_for(context.action, given)
            check_pipeline(pipeline)
            try:
                source = as_source(recipe.source.build_for(context.action, given), recipe.source)
            except RefusedError:
                if reads_source:
                    raise
                source = stand_in(recipe.source_name, [name])
            if reads_source and (error := missing_resources(source, {context.asset_name: name})):
                raise error
            step = Step(
                session=self.call.session(context, pipeline, source),
                outputs=set(recipe.names.values()),
                wanted={name},
                schedule=Schedule(partitions=partitions),
                refresh="drop_resources",
            )
            return step.session.run(lambda loader: work(step, loader))

    def _load(self, context: Context, step: Step, loader: Loader, began: float) -> Results:
        outcome = step.load(loader, began)
        if outcome.error:
            raise outcome.error
        for output, name in self.recipe.names.items():
            if name in outcome.results:
                _served.append((context.run_id, output, outcome.results[name]))
        return outcome.results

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


def _served_result(context: Context) -> Result | None:
    own = (context.run_id, context.asset_name)
    return next((result for *call, result in list(_served) if tuple(call) == own), None)
