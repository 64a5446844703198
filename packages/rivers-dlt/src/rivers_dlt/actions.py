"""The actions of `dlt_assets`: `full_refresh`, `drop` and `discard_pending`."""

import time
from collections.abc import Callable, Collection
from dataclasses import dataclass, replace
from datetime import UTC, datetime
from typing import Any

import dlt
import rivers as rs
from dlt.extract import DltSource
from pydantic import BaseModel, Field

from rivers_dlt._dlt.secrets import masked
from rivers_dlt._plan.groups import Resource, with_tied
from rivers_dlt._plan.schedule import Schedule
from rivers_dlt._run.call import check_resources
from rivers_dlt._run.loader import Loader
from rivers_dlt._run.recipe import MENDS, Recipe
from rivers_dlt._run.session import Session
from rivers_dlt._run.step import Outcome, Step
from rivers_dlt._shared.cancel import Cancellation
from rivers_dlt._shared.partitions import Window
from rivers_dlt.errors import RefusedError


class ActionConfig(BaseModel):
    include_tied: bool = Field(
        default=False,
        description="Also act on the resources that share a cursor or a table with this one.",
    )


Context = rs.ActionContext[ActionConfig]


@dataclass(frozen=True)
class Actions:
    recipe: Recipe

    def all(self) -> list[rs.AssetAction]:
        return [
            _action(
                self.full_refresh,
                rs.Outcome.MayMaterialize,
                "Clear the tables and the cursor, and load again.",
            ),
            _action(self.drop, rs.Outcome.Unmaterialize, "Remove the tables and the cursor."),
            _action(
                self.discard_pending,
                rs.Outcome.Unchanged,
                "Give up the rows that were read and not loaded. They may be lost for good.",
            ),
        ]

    def full_refresh(self, context: rs.ActionContext[ActionConfig]) -> rs.ActionResult:
        began = time.monotonic()

        def refresh(step: Step, loader: Loader) -> Outcome:
            names = {resource.name for resource in _cleared(context, step, loader)}
            # It loads all partitions, whose next runs must not append their rows again.
            past = Window(datetime.min, datetime.now(UTC).replace(tzinfo=None))
            schedule = Schedule(covers=past if self.recipe.has_windows else None)
            return _checked(replace(step, wanted=names, schedule=schedule).load(loader, began))

        result = self._run(context, refresh).results[self.recipe.names[context.asset_name]]
        return rs.ActionResult.materialized(result.metadata, result.data_version)

    def drop(self, context: rs.ActionContext[ActionConfig]) -> None:
        def drop(step: Step, loader: Loader) -> Outcome:
            tied = _cleared(context, step, loader)
            names = {name for resource in tied for name in (resource.name, *resource.positions)}
            # A refresh from resources of the same names that have no rows.
            source = step.session.source
            empty = [dlt.resource([], name=name) for name in names]
            nothing = DltSource(source.schema.clone(), source.section, empty)
            session = replace(step.session, source=nothing)
            return _checked(replace(step, session=session, wanted=names).load(loader, 0))

        self._run(context, drop)

    def discard_pending(self, context: rs.ActionContext[ActionConfig]) -> None:
        def discard(step: Step, loader: Loader) -> None:
            _check_tied(context, step.wanted, loader.held_with(step.wanted), "holds its rows with")
            loader.discard(step.wanted)

        self._run(context, discard)

    def _run(self, context: Context, work: Callable[[Step, Loader], Any]) -> Any:
        name = self.recipe.names[context.asset_name]
        with masked():
            pipeline, source = self.recipe.build()
            check_resources(source, {context.asset_name: name})
            step = Step(
                session=Session(
                    pipeline=pipeline,
                    source=source,
                    log=context.log,
                    mends=MENDS,
                    cancellation=Cancellation(context.run_id, context.log),
                ),
                outputs=set(self.recipe.names.values()),
                wanted={name},
                schedule=Schedule(),
                refresh="drop_resources",
            )
            return step.session.run(lambda loader: work(step, loader))


def _action(body: Callable[..., Any], outcome: rs.Outcome, text: str) -> rs.AssetAction:
    return rs.AssetAction(
        body.__name__,
        outcome,
        rs.ActionConcurrency.Shared,  # Exclusive breaks large assets, and we have our own locks
        description=text,
        partitioning=rs.ActionPartitioning.Keyless,
    )(body)


def _cleared(context: Context, step: Step, loader: Loader) -> list[Resource]:
    tied = with_tied(step.survey(loader), step.wanted, any_table=True)
    names = [resource.name for resource in tied]
    _check_tied(context, step.wanted, names, "shares a cursor or a table with")
    return tied


def _check_tied(context: Context, own: Collection[str], tied: Collection[str], how: str) -> None:
    others = ", ".join(sorted(set(tied).difference(own)))
    if others and not (context.config and context.config.include_tied):
        raise RefusedError(
            f"Resource {min(own)!r} {how} {others}, which would lose or repeat rows. To "
            f"{context.action} them together, set include_tied in the action's config."
        )


def _checked(outcome: Outcome) -> Outcome:
    if outcome.error:
        raise outcome.error
    return outcome
