"""`SlingResource`: the connections, and the calls that use them."""

import time
from collections.abc import Iterator
from contextlib import suppress
from typing import Any, Literal
from weakref import WeakValueDictionary

import rivers as rs
from pydantic import Field, field_validator
from pydantic_settings import SettingsConfigDict

from rivers_sling._plan.jobs import NothingToLoadError, Planner, Request
from rivers_sling._run.step import Step
from rivers_sling._shared.partitions import partitions_of
from rivers_sling._shared.retry import in_order, notes_of
from rivers_sling._sling.client import Client
from rivers_sling._sling.connection import SlingConnection
from rivers_sling._sling.stream import is_enabled, is_wildcard
from rivers_sling.errors import RefusedError
from rivers_sling.replication import SlingReplication, definition_of, redefined

OnDrift = Literal["warn", "fail"]

_set_up: WeakValueDictionary[int, "SlingResource"] = WeakValueDictionary()  # by time


class SlingResource(rs.Resource):
    """Runs replications. Connections that sling finds by itself work too.

    Attributes:
        connections: The default is the JSON list in `SLING_CONNECTIONS`.
        max_workers: How many sling processes a step may run at once.
    """

    model_config = SettingsConfigDict(env_prefix="SLING_", hide_input_in_errors=True)

    connections: list[SlingConnection] = Field(default_factory=list)
    max_workers: int = Field(default=4, ge=1)

    @field_validator("connections")
    @classmethod
    def _check_names(cls, connections: list[SlingConnection]) -> list[SlingConnection]:
        names = [connection.name.upper() for connection in connections]
        if taken := next((name for name in names if names.count(name) > 1), None):
            raise ValueError(f"Two connections are named {taken}, in some letter case. Rename one.")
        return connections

    @field_validator("connections", mode="before")
    @classmethod
    def _copy_dicts(cls, given: Any) -> Any:
        """A connection hides its secrets in place; the user's own dicts stay as they are."""
        is_list = isinstance(given, list | tuple)
        return [dict(c) if isinstance(c, dict) else c for c in given] if is_list else given

    def setup(self) -> None:
        """Lets downstream assets read through these connections. rivers calls it."""
        _set_up[time.monotonic_ns()] = self

    def replicate(
        self,
        context: rs.AssetExecutionContext[Any],
        replication: SlingReplication,
        *,
        mode: str | None = None,
        describe: bool = False,
        on_drift: OnDrift = "warn",
    ) -> Iterator[rs.Materialization]:
        """Run the selected outputs' streams, and yield a materialization as each is loaded.

        Args:
            context: The multi-asset's context.
            replication: The replication that the multi-asset was built from.
            mode: One of sling's modes, in place of each stream's own.
            describe: Add the columns and total rows of a database target to the metadata.
            on_drift: "fail" keeps the rows of a table whose columns have changed from loading.

        Raises:
            SlingError: A stream was not loaded. The others keep their materializations.
            ValueError: A variable is not set, or a stream cannot take this run's partitions.
        """
        check_on_drift(on_drift)
        # A multi-asset may have outputs from elsewhere too.
        definition = definition_of(replication)
        outputs = [name for name in context.output_selection if name in definition.outputs]
        if not outputs:
            return
        step = Step(
            planner=Planner(Client(self.connections), definition),
            request=Request(
                outputs=outputs,
                partitions=partitions_of(context.partition),
                mode=mode,
                fails_on_drift=on_drift == "fail",
            ),
            log=context.log,
            run_id=context.run_id,
            max_workers=self.max_workers,
            describe=describe,
            notes=notes_of(context, list(definition.outputs)),
        )
        yield from in_order(context, step.execute())

    def expand(self, replication: SlingReplication) -> SlingReplication:
        """The replication with one output for each table or file that a wildcard matches now.

        Raises:
            SlingError: The source cannot be listed.
        """
        planner = Planner(Client(self.connections), definition_of(replication))
        matches = {}
        for position, stream in enumerate(planner.streams):
            if is_enabled(stream) and is_wildcard(stream) and "{partition_" not in stream.name:
                # A wildcard without a match stays, and says so when it runs.
                with suppress(NothingToLoadError):
                    if (names := planner.matches(position, stream)) not in ([], [stream.name]):
                        matches[position] = names
        return redefined(replication, matches=matches)

    def check(self, name: str) -> None:
        """Test a connection.

        Raises:
            SlingError: It is unknown or does not work.
        """
        Client(self.connections).test(name)


def check_on_drift(on_drift: str) -> None:
    if on_drift not in ("warn", "fail"):
        raise RefusedError(f'on_drift is {on_drift!r}. Use "warn" or "fail".')


def set_up_since(moment: int) -> list[SlingResource]:
    return [resource for at, resource in list(_set_up.items()) if at >= moment]
