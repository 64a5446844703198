"""Takes a half-loaded package's rows out of the destination, so that they can load again.

Only rows that provably came from the package are deleted: a root row carries the load id, and a
nested row's key stands in the package's own files.
"""

from collections.abc import Collection, Iterator
from contextlib import contextmanager, suppress
from functools import cached_property
from typing import Any

import dlt
from dlt.common.schema.typing import C_DLT_LOAD_ID
from dlt.common.schema.utils import (
    get_first_column_name_with_prop,
    has_column_with_prop,
)
from dlt.destinations.exceptions import DatabaseUndefinedRelation
from dlt.destinations.job_client_impl import SqlJobClientBase
from dlt.destinations.sql_client import SqlClientBase

from rivers_dlt._errors import stuck
from rivers_dlt._journal import Family, Journal
from rivers_dlt._package import COMPLETED, NEW, STARTED, Job, Package
from rivers_dlt._tables import chain_of

_KEYS_PER_DELETE = 1000


class Undo:
    def __init__(self, pipeline: dlt.Pipeline, journal: Journal) -> None:
        package = Package.find(pipeline, journal.load_id)
        assert package is not None
        self._pipeline = pipeline
        self._package = package
        self._journal = journal
        self._schema = package.schema
        self._load_id_column = self._schema.naming.normalize_identifier(C_DLT_LOAD_ID)

    @cached_property
    def _sql(self) -> SqlClientBase[Any] | None:
        client = self._pipeline.destination_client(self._schema.name)
        return client.sql_client if isinstance(client, SqlJobClientBase) else None

    def is_recorded(self) -> bool:
        """Whether the destination lists the load as complete."""
        return self._package.has_begun and self._count(self._schema.loads_table_name, "load_id") > 0

    def count_untraceable(self) -> None:
        """Before loading: for rows without a load id, a count is the only later evidence."""
        for root in {job.root for job in self._package.jobs()}:
            if (
                not self._has_load_id(root)
                and not self._is_repeatable(root)
                and self._sql is not None
            ):
                self._journal.counts_before[root] = self._count(root)

    def resolve_doubts(self) -> None:
        """Find out whether the jobs that were running at a kill had committed."""
        state = self._schema.state_table_name
        for job in self._package.jobs([state]):
            if job.state == STARTED and self._count(state, C_DLT_LOAD_ID):
                job.move(COMPLETED)
        totals = self._journal.table_rows()
        for root, before in self._journal.counts_before.items():
            jobs = self._writing_jobs(root)
            running = [job for job in jobs if job.state == STARTED]
            if not running:
                continue
            rows = {
                j: self._journal.job_rows.get(f"{root}.{j.name.file_id}", totals.get(root, 0))
                for j in jobs
            }
            extra = self._count(root) - before - sum(rows[j] for j in jobs if j.state == COMPLETED)
            if extra not in (0, sum(rows[job] for job in running)):
                reason = f"The rows of {root} carry no load id, and their number fits no outcome."
                raise stuck(self._package.load_id, reason)
            for job in running:
                job.move(COMPLETED if extra else NEW)

    def withdrawable(self) -> list[Family]:
        """The families that can leave the package without losing or repeating a row."""
        return [
            f for f in self._journal.families if f.rereadable and all(map(self._can_undo, f.tables))
        ]

    def rewind(self, roots: Collection[str]) -> None:
        """Undo those of the tables that can be undone, and queue their jobs again."""
        roots = [root for root in roots if self._can_undo(root)]
        self._package.requeue(roots)
        self.delete_rows(roots)

    def _can_undo(self, root: str) -> bool:
        if not self._package.has_begun or self._is_repeatable(root):
            return True
        states = {job.state for job in self._writing_jobs(root)}
        if not states & {STARTED, COMPLETED}:
            return True
        if self._sql is None or not self._has_load_id(root):
            return False
        # Arrow data that was copied from another dlt table brings its old load ids along.
        committed = any(
            job.name.table_name == root and job.state == COMPLETED
            for job in self._writing_jobs(root)
        )
        return not committed or self._count(root, C_DLT_LOAD_ID) > 0

    def delete_rows(self, roots: Collection[str]) -> None:
        """Delete what these tables got from the package. Safe to repeat."""
        if not self._package.has_begun or self._sql is None:
            return
        for root in roots:
            if not self._is_repeatable(root) and self._has_load_id(root):
                with suppress(DatabaseUndefinedRelation), self._settled(root) as sql:
                    sql.execute_sql(
                        f"DELETE FROM {sql.make_qualified_table_name(root)} "
                        f"WHERE {sql.escape_column_name(self._load_id_column)} = %s",
                        self._package.load_id,
                    )
                for nested in chain_of(self._schema, root)[1:]:
                    self._delete_orphans(nested, root)

    def _delete_orphans(self, table: str, root: str) -> None:
        # A nested table may commit while its parent is refused, so no join finds these rows.
        jobs = [job for job in self._package.jobs([root]) if job.name.table_name == table]
        jobs = [job for job in jobs if job.name.file_format not in ("sql", "reference")]
        if not jobs:
            return
        parent = str(self._schema.tables[table]["parent"])
        key, link, parent_key = (
            get_first_column_name_with_prop(self._schema.tables[owner], hint) or ""
            for owner, hint in ((table, "row_key"), (table, "parent_key"), (parent, "row_key"))
        )
        with suppress(DatabaseUndefinedRelation), self._settled(table) as sql:
            name, column = sql.make_qualified_table_name, sql.escape_column_name
            found = sql.execute_sql(
                f"SELECT c.{column(key)} FROM {name(table)} c WHERE NOT EXISTS (SELECT 1 "
                f"FROM {name(parent)} p WHERE p.{column(parent_key)} = c.{column(link)})"
            )
            orphans = {row[0] for row in found or ()}
            ours = [k for job in jobs if orphans for k in job.row_keys(key) if k in orphans]
            for start in range(0, len(ours), _KEYS_PER_DELETE):
                keys = ours[start : start + _KEYS_PER_DELETE]
                marks = ", ".join(["%s"] * len(keys))
                sql.execute_sql(
                    f"DELETE FROM {name(table)} WHERE {column(key)} IN ({marks})", *keys
                )

    def _is_repeatable(self, root: str) -> bool:
        """Whether loading the same rows twice leaves them once."""
        table = self._schema.tables[root]
        if table["write_disposition"] == "merge" and self._sql is not None:
            keyed = any(has_column_with_prop(table, key) for key in ("primary_key", "merge_key"))
            return keyed or table.get("x-merge-strategy") == "scd2"
        return table["write_disposition"] == "replace"

    def _has_load_id(self, root: str) -> bool:
        return self._load_id_column in self._schema.tables[root]["columns"]

    def _writing_jobs(self, root: str) -> list[Job]:
        """The jobs that write to the table itself, not to a stage on the way."""
        jobs = self._package.jobs([root])
        if self._sql is not None and self._schema.tables[root]["write_disposition"] == "merge":
            return [job for job in jobs if job.name.file_format == "sql"]
        return [
            job for job in jobs if not self._pipeline.staging or job.name.file_format == "reference"
        ]

    def _count(self, table: str, load_id_column: str | None = None) -> int:
        if self._sql is None:
            return 0
        with suppress(DatabaseUndefinedRelation), self._settled(table) as sql:
            query, values = f"SELECT COUNT(*) FROM {sql.make_qualified_table_name(table)}", []
            if load_id_column:
                column = self._schema.naming.normalize_identifier(load_id_column)
                query += f" WHERE {sql.escape_column_name(column)} = %s"
                values = [self._package.load_id]
            return int((sql.execute_sql(query, *values) or [[0]])[0][0])
        return 0

    @contextmanager
    def _settled(self, table: str) -> Iterator[SqlClientBase[Any]]:
        """A connection on which no earlier write to the table is still under way."""
        assert self._sql is not None
        with self._sql as sql:
            if self._package.has_begun and self._pipeline.destination.destination_type.endswith(
                ".postgres"
            ):
                # The server may still be committing for a client that was killed.
                with sql.begin_transaction():
                    sql.execute_sql(f"LOCK {sql.make_qualified_table_name(table)} IN SHARE MODE")
            yield sql
