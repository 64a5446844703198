"""Hands a loaded table to a downstream asset."""

from collections.abc import Sequence
from contextlib import closing
from dataclasses import dataclass
from typing import Any

import rivers as rs

from rivers_sling._databases.tested import TestedDatabase
from rivers_sling._plan.definition import Definition
from rivers_sling._plan.jobs import Planner
from rivers_sling._run.reading import Reading
from rivers_sling._shared import frames
from rivers_sling._shared.partitions import partitions_of
from rivers_sling._sling.client import Client
from rivers_sling._sling.connection import SlingConnection
from rivers_sling.errors import RefusedError
from rivers_sling.resource import set_up_since


@dataclass(frozen=True)
class Resources:
    """rivers gives an IO handler no resources, but sets each up after its assets are defined."""

    defined_at: int
    of_parent: Sequence[Sequence[SlingConnection]] = ()  # in a worker process

    def connections(self) -> Sequence[Sequence[SlingConnection]]:
        return self.of_parent or [sling.connections for sling in set_up_since(self.defined_at)]

    def __reduce__(self) -> tuple[Any, ...]:
        return Resources, (self.defined_at, self.connections())


class TableReader(rs.BaseIOHandler):
    """The IO handler of `sling_assets`. It only reads; sling does the writing."""

    definition: Any
    resources: Any

    def handle_output(self, context: rs.OutputContext, obj: Any) -> None:
        raise TypeError(f"sling writes {context.asset_name!r}; yield a Materialization for it.")

    def load_input(self, context: rs.InputContext) -> Any:
        kind, output = frames.kind_of(context), context.asset_name
        planner = _planner(self.definition, self.resources, output)
        if not isinstance(planner.target, TestedDatabase):
            raise RefusedError(
                f"{output!r} cannot be read, because its target is not Postgres, MySQL, SQLite or "
                "DuckDB. Depend on it with AssetDef.dep, and read it yourself."
            )
        with closing(planner.target) as target:
            rows = Reading(
                planner=planner,
                target=target,
                output=output,
                partitions=partitions_of(context.partition),
                asked=context.asset_metadata or {},
            ).rows()
        return frames.deliver(kind, rows)


def _planner(definition: Definition, resources: Resources, output: str) -> Planner:
    name = str(definition.config["target"]).upper()
    candidates = resources.connections()
    # One that lacks the connection belongs to other assets.
    having = [given for given in candidates if any(c.name.upper() == name for c in given)]
    planners = [Planner(Client(given), definition) for given in having or candidates]
    targets = [planner.client.definition(str(planner.config["target"])) for planner in planners]
    if not targets or any(target != targets[0] for target in targets):
        how = (
            "several SlingResources define its target" if targets else "no SlingResource is set up"
        )
        raise RefusedError(
            f"{output!r} cannot be read, because {how} in this process. Keep one, and let a "
            "subclass call super().setup()."
        )
    return planners[0]
