"""Connections that our tests cannot run, and where sling's source shows a special need."""

from rivers_sling._databases.base import Database, cursor_of
from rivers_sling._sling.failures import refusal
from rivers_sling._sling.stream import SlingStream, sql_of

_MEND = "Filter by {partition_start} and {partition_end} instead, and remove its update_key"


class Api(Database):
    types = ("api",)
    holds_tables = False
    reads_in_one_process = True
    can_be_sampled = False

    def has_fixed_columns(self, stream: SlingStream) -> bool:
        return False

    def cursor_type(self, stream: SlingStream) -> str | None:
        return None


class MongoDB(Database):
    types = ("mongodb",)

    def has_fixed_columns(self, stream: SlingStream) -> bool:
        return False

    def check_window(self, stream: SlingStream) -> None:
        raise refusal(stream.name, f"reads MongoDB, where sling cannot filter a window. {_MEND}")


class SqlServer(Database):
    types = ("sqlserver", "azuresql", "azuredwh", "fabric")

    def check_window(self, stream: SlingStream) -> None:
        columns = {} if sql_of(stream) else self.client.columns(self.name, stream.name)
        kinds = {name.lower(): kind for name, kind in columns.items()}
        if kinds.get(cursor_of(stream).lower(), "").startswith("datetimeoffset"):
            raise refusal(stream.name, f"has a datetimeoffset, which sling cannot filter. {_MEND}")
