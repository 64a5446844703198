"""The action of `sling_assets`: `full_refresh`."""

from typing import Any

import rivers as rs
from pydantic import BaseModel, Field

from rivers_sling._plan.definition import Definition
from rivers_sling._plan.jobs import Planner, Request
from rivers_sling._plan.windows import takes_window, uses_partition
from rivers_sling._run.step import Step
from rivers_sling._shared.pod import Notes
from rivers_sling._shared.signatures import asking_for
from rivers_sling._sling.client import Client
from rivers_sling._sling.stream import mode_of
from rivers_sling.errors import RefusedError
from rivers_sling.resource import SlingResource


class RefreshConfig(BaseModel):
    truncate: bool = Field(
        default=False,
        description="Empty the table and keep it, so that its views, indexes and grants survive.",
    )


def full_refresh_action(
    definition: Definition, *, resource_key: str, describe: bool, has_partitions: bool
) -> rs.AssetAction:
    def full_refresh(values: dict[str, Any]) -> rs.ActionResult:
        sling, context = values[resource_key], values["context"]
        mode = "truncate" if context.config and context.config.truncate else "full-refresh"
        planner, output = Planner(Client(sling.connections), definition), context.asset_name
        _check_refresh(planner, output)
        in_utc = has_partitions and takes_window(planner.stream_of(output))
        step = Step(
            planner=planner,
            request=Request(outputs=[output], mode=mode, in_utc=in_utc, is_refresh=True),
            log=context.log,
            run_id=context.run_id,
            max_workers=sling.max_workers,
            describe=describe,
            notes=Notes(context.run_id, output, "full_refresh"),
        )
        (result,) = step.execute()
        return rs.ActionResult.materialized(result.metadata, result.data_version)

    hints = {"context": rs.ActionContext[RefreshConfig], resource_key: SlingResource}
    return rs.AssetAction(
        "full_refresh",
        rs.Outcome.MayMaterialize,
        rs.ActionConcurrency.Shared,  # Exclusive breaks large assets, and we have our own locks
        description="Replace the target with all that the source holds now.",
        partitioning=rs.ActionPartitioning.Keyless,
    )(asking_for(hints, full_refresh))


def _check_refresh(planner: Planner, output: str) -> None:
    stream, table_of = planner.stream_of(output), planner.target.table_of
    others = (planner.stream_of(other) for other in planner.definition.outputs if other != output)
    if mode_of(stream) == "snapshot":
        reason = "is a snapshot: its target keeps history that the source lacks"
    elif uses_partition(stream):
        reason = "loads one partition at a time. Run a backfill instead"
    elif sharer := next((s for s in others if table_of(s) == table_of(stream)), None):
        reason = f"shares its target with {sharer.name!r}, whose rows would be lost"
    else:
        return
    raise RefusedError(f"full_refresh is refused, because stream {stream.name!r} {reason}.")
