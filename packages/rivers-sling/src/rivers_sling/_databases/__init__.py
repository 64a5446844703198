"""One class for each kind of connection: its identity, locks, window bounds and catalog."""

from rivers_sling._databases.base import Database
from rivers_sling._databases.duckdb import DuckDB, DuckLake
from rivers_sling._databases.files import Files, LocalFiles
from rivers_sling._databases.mysql import MySQL
from rivers_sling._databases.postgres import Postgres
from rivers_sling._databases.sqlite import SQLite
from rivers_sling._databases.untested import Api, MongoDB, SqlServer
from rivers_sling._sling.client import Client

__all__ = ["Database", "database_of"]

_CLASSES = (Postgres, MySQL, SQLite, DuckDB, DuckLake, LocalFiles, Files, Api, MongoDB, SqlServer)


def database_of(client: Client, connection: str) -> Database:
    properties = client.properties(connection)
    kind = next((kind for kind in _CLASSES if properties["type"] in kind.types), Database)
    return kind(client, connection, properties)
