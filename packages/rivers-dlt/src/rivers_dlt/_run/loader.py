"""What a step needs from either way of loading."""

from collections.abc import Collection
from dataclasses import dataclass
from typing import Protocol

from dlt.common.schema import Schema

from rivers_dlt._databases import Database
from rivers_dlt._dlt.state import SourceState
from rivers_dlt._plan.reads import Request
from rivers_dlt._run.history import History
from rivers_dlt.errors import PendingPackageError


@dataclass(frozen=True, kw_only=True)
class Mends:
    """What an error can tell users to do. It depends on how they wrote the asset."""

    discard: str
    refresh: str

    def stuck(self, load_id: str, reason: object) -> PendingPackageError:
        error = PendingPackageError(
            f"Load package {load_id} cannot be loaded, and dropping it could lose or repeat rows. "
            f"Mend the cause below and run again, or give its rows up: {self.discard}.\n\n{reason}"
        )
        error.__cause__ = reason if isinstance(reason, BaseException) else None
        return error


class Loader(Protocol):
    """Loads one source."""

    replaces_windows: bool  # whether a window that runs again replaces its appended rows

    @property
    def database(self) -> Database: ...

    @property
    def history(self) -> History: ...

    def view(self) -> tuple[SourceState, Schema | None]:
        """The source's state and schema, as they have been loaded."""

    def other_writers(self, tables: Collection[str]) -> dict[str, str]:
        """Those of the tables that hold rows of another source, each with its name."""

    def held_with(self, resources: Collection[str]) -> set[str]:
        """The resources that would lose rows if those of the given ones were discarded."""

    def discard(self, resources: Collection[str]) -> None:
        """Give up the rows that these resources have read and not loaded."""

    def recover(self, cleared: Collection[str] = ()) -> None:
        """Deal with what earlier runs left. The tables of `cleared` are about to be cleared."""

    def load(self, request: Request) -> list[Exception]:
        """Read and load. What commits is added to `history`."""
