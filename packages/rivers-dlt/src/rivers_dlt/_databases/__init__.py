"""One class for each database: its identity, locks, transactions and catalog."""

import logging

import dlt
from dlt.common.schema import Schema

from rivers_dlt._databases.base import Database, TransactionalDatabase
from rivers_dlt._databases.duckdb import DuckDB
from rivers_dlt._databases.mysql import MySQL
from rivers_dlt._databases.postgres import Postgres
from rivers_dlt._databases.sqlite import SQLite
from rivers_dlt._dlt.pipelines import client_of

__all__ = ["Database", "TransactionalDatabase", "database_of"]

_TESTED = (Postgres, DuckDB, SQLite, MySQL)


def database_of(pipeline: dlt.Pipeline, schema: Schema, log: logging.Logger) -> Database:
    """The pipeline's destination. It may connect, to tell a database from one that mimics it."""
    client = client_of(pipeline, schema)
    for kind in _TESTED:
        if kind.serves(client) and (database := kind(pipeline, client, log)).is_genuine():
            return database
    return Database(pipeline, client, log)
