"""`SlingResource`: the connections, and the calls that use them."""

from collections.abc import Iterator
from contextlib import closing, suppress
from typing import Any

import rivers as rs
from pydantic import Field, field_validator
from pydantic_settings import SettingsConfigDict

from rivers_sling._cli import Cli
from rivers_sling._connection import SlingConnection
from rivers_sling._plan import NothingToLoadError, Planner
from rivers_sling._replication import SlingReplication, is_enabled
from rivers_sling._run import Run
from rivers_sling._shared.partitions import partitions_of
from rivers_sling._shared.retry import remember
from rivers_sling._stream import is_wildcard


class SlingResource(rs.Resource):
    """Runs replications. Connections that sling finds by itself work too.

    Attributes:
        connections: The default is the JSON list in `SLING_CONNECTIONS`.
        max_workers: How many sling processes a step may run at once.
    """

    model_config = SettingsConfigDict(env_prefix="SLING_", hide_input_in_errors=True)

    connections: list[SlingConnection] = Field(default_factory=list)
    max_workers: int = Field(default=1, ge=1)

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

    def replicate(
        self,
        context: rs.AssetExecutionContext[Any],
        replication: SlingReplication,
        *,
        mode: str | None = None,
        describe: bool = False,
    ) -> Iterator[rs.Materialization]:
        """Run the selected outputs' streams, and yield a materialization as each is loaded.

        Args:
            context: The multi-asset's context.
            replication: The replication that the multi-asset was built from.
            mode: One of sling's modes, in place of each stream's own.
            describe: Add the columns and total rows of a database target to the metadata.

        Raises:
            SlingError: A stream was not loaded. The others keep their materializations.
            ValueError: A variable is not set, or a stream cannot take this run's partitions.
        """
        # A multi-asset may have outputs from elsewhere too.
        selected = set(context.output_selection)
        outputs = [output for output in _checked(replication).streams if output in selected]
        if not outputs:
            return
        run = Run(
            Planner(Cli(self.connections), replication),
            outputs,
            context.log,
            context.run_id,
            self.max_workers,
            describe=describe,
            mode=mode,
            partitions=partitions_of(context.partition),
            settled=remember(context, tuple(replication.streams), {}),
        )
        with closing(run.execute()) as results:
            for output, metadata in results:
                yield rs.Materialization(output_name=output, metadata=metadata)

    def expand(self, replication: SlingReplication) -> SlingReplication:
        """The replication with one output for each table or file that a wildcard matches now.

        Raises:
            SlingError: The source cannot be listed.
        """
        planner = Planner(Cli(self.connections), _checked(replication))
        matches = {}
        for position, stream in enumerate(planner.streams):
            if is_enabled(stream) and is_wildcard(stream) and "{partition_" not in stream.name:
                # A wildcard without a match stays, and says so when it runs.
                with suppress(NothingToLoadError):
                    if (names := planner.matches(position, stream)) not in ([], [stream.name]):
                        matches[position] = names
        return replication._expanded(matches)

    def check(self, name: str) -> None:
        """Test a connection.

        Raises:
            SlingError: It is unknown or does not work.
        """
        Cli(self.connections).test(name)


def _checked(replication: object) -> SlingReplication:
    if not isinstance(replication, SlingReplication):
        raise TypeError(
            f"Expected a SlingReplication, got {type(replication).__name__}. Pass the one that "
            "the assets were built from."
        )
    return replication
