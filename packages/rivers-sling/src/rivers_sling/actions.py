"""The action of `sling_assets`: `full_refresh`."""

from collections.abc import Iterator
from typing import Any

import rivers as rs
from pydantic import BaseModel, Field

from rivers_sling._plan.jobs import Planner, Request
from rivers_sling._plan.windows import uses_partition
from rivers_sling._run.step import Step
from rivers_sling._shared.pod import Notes
from rivers_sling._shared.selection import serve_together, without_own
from rivers_sling._shared.signatures import asking_for
from rivers_sling._sling.client import Client
from rivers_sling._sling.objects import Table
from rivers_sling._sling.stream import SlingStream, mode_of
from rivers_sling.errors import RefusedError
from rivers_sling.replication import SlingReplication, definition_of
from rivers_sling.resource import SlingResource


class RefreshConfig(BaseModel):
    truncate: bool = Field(
        default=False,
        description="Empty the table and keep it, so that its views, indexes and grants survive.",
    )


def full_refresh_action(
    replication: SlingReplication, *, resource_key: str, describe: bool, has_partitions: bool
) -> rs.AssetAction:
    definition = definition_of(replication)
    ours = without_own("full_refresh", replication.output_defs)

    def full_refresh(values: dict[str, Any]) -> rs.ActionResult:
        sling, context = values[resource_key], values["context"]
        mode = "truncate" if context.config and context.config.truncate else "full-refresh"

        def refresh(outputs: list[str]) -> Iterator[tuple[str, rs.Materialization]]:
            planner = Planner(Client(sling.connections), definition)
            refusals = _refusals(planner)
            if not (allowed := [output for output in outputs if output not in refusals]):
                raise RefusedError(f"full_refresh is refused, because {refusals[outputs[0]]}.")
            step = Step(
                planner=planner,
                request=Request(
                    outputs=allowed, mode=mode, has_partitions=has_partitions, is_refresh=True
                ),
                log=context.log,
                run_id=context.run_id,
                max_workers=sling.max_workers,
                describe=describe,
                notes=Notes(context.run_id, outputs, "full_refresh"),
            )
            return ((str(result.output_name), result) for result in step.execute())

        result = serve_together(context, ours, refresh)
        return rs.ActionResult.materialized(result.metadata, result.data_version)

    hints = {"context": rs.ActionContext[RefreshConfig], resource_key: SlingResource}
    return rs.AssetAction(
        "full_refresh",
        rs.Outcome.MayMaterialize,
        rs.ActionConcurrency.Shared,  # Exclusive breaks large assets, and we have our own locks
        description="Replace the target with all that the source holds now.",
        partitioning=rs.ActionPartitioning.Keyless,
    )(asking_for(hints, full_refresh))


def _refusals(planner: Planner) -> dict[str, str]:
    """Why a refresh would lose rows, by output."""
    streams = {output: planner.stream_of(output) for output in planner.definition.outputs}
    writers: dict[Table, list[SlingStream]] = {}
    for stream in streams.values():
        writers.setdefault(planner.target.table_of(stream), []).append(stream)
    refusals = {}
    for output, stream in streams.items():
        others = [s for s in writers[planner.target.table_of(stream)] if s is not stream]
        if mode_of(stream) == "snapshot":
            reason = "is a snapshot: its target keeps history that the source lacks"
        elif uses_partition(stream):
            reason = "loads one partition at a time. Run a backfill instead"
        elif others:
            reason = f"shares its target with {others[0].name!r}, whose rows would be lost"
        else:
            continue
        refusals[output] = f"stream {stream.name!r} {reason}"
    return refusals
