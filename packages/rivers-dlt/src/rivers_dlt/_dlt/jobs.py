"""Runs dlt's own jobs and DDL on one open connection, inside our transaction."""

from collections.abc import Iterator, Sequence
from contextlib import contextmanager, nullcontext
from pathlib import Path
from typing import Any

from dlt.common.configuration.container import Container
from dlt.common.schema.typing import TTableSchema
from dlt.common.storages import PackageStorage
from dlt.common.storages.load_package import LoadPackageStateInjectableContext
from dlt.destinations.job_client_impl import SqlJobClientWithStagingDataset as Client

from rivers_dlt._dlt.attributes import replaced
from rivers_dlt._dlt.schema import loaded_chain_of, with_tables


@contextmanager
def one_transaction(client: Client) -> Iterator[None]:
    """Each job would begin and commit its own."""
    sql = client.sql_client
    with sql.begin_transaction(), replaced(sql, begin_transaction=lambda: nullcontext(sql)):
        yield


@contextmanager
def loading(packages: PackageStorage, load_id: str) -> Iterator[None]:
    """scd2 takes its timestamp from the current package."""
    package = LoadPackageStateInjectableContext(storage=packages, load_id=load_id)
    with Container().injectable_context(package):
        yield


def run_job(client: Client, path: Path, table: str, load_id: str) -> None:
    prepared = client.prepare_load_table(table)
    job: Any = client.create_load_job(prepared, str(path), load_id)
    if type(job).__name__ == "SqlalchemyParquetADBCJob":  # it would open its own connection
        from dlt.destinations.impl.sqlalchemy.load_jobs import SqlalchemyParquetInsertJob

        job = SqlalchemyParquetInsertJob(str(path), job.table)
    job.set_run_vars(load_id=load_id, schema=client.schema, load_table=prepared)
    job._job_client = client
    job.run()


def followups(client: Client, root: str) -> list[Path]:
    """Temporary SQL files that move a table's rows out of the staging dataset."""
    chain = [client.prepare_load_table(name) for name in loaded_chain_of(client.schema, root)]
    requests = client.create_table_chain_completed_followup_jobs(chain, [])
    return [Path(request.new_file_path()) for request in requests]


def migrate(client: Client, tables: Sequence[TTableSchema]) -> None:
    """Create the tables, or add their missing columns. Stores no schema version."""
    changed = {str(table["name"]): table for table in tables}
    with replaced(
        client,
        schema=with_tables(client.schema, client.schema.tables | changed),
        # dlt would skip the DDL of a version that it has stored, though a table may be gone.
        get_stored_schema_by_hash=lambda version: None,
        _update_schema_in_storage=lambda schema: None,
    ):
        client.update_stored_schema(only_tables=list(changed))


def alchemy_table(client: Any, table: TTableSchema) -> Any:
    return client._to_table_object(table)
