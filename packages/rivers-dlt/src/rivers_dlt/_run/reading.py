"""Which table, columns and rows a downstream asset gets of an output."""

from collections.abc import Iterator, Mapping, Sequence
from dataclasses import dataclass
from typing import Any

from rivers_dlt._databases import Database
from rivers_dlt._databases.base import marks
from rivers_dlt._dlt.schema import loaded_chain_of, root_of, roots_by_resource
from rivers_dlt._dlt.secrets import masked
from rivers_dlt._dlt.state import Stamp
from rivers_dlt._plan.reads import Rules
from rivers_dlt._run.deletes import with_nested
from rivers_dlt._shared.frames import Rows, chosen_columns
from rivers_dlt._shared.partitions import Partition, keys_of, windows_of
from rivers_dlt.errors import RefusedError

Filter = tuple[str, list[object]]  # a condition and its values


@dataclass(frozen=True, kw_only=True)
class Reading:
    db: Database
    output: str
    resource: str
    stamp: Stamp
    rules: Rules
    partitions: Sequence[Partition]
    asked: Mapping[str, str]  # the input's metadata

    def rows(self) -> Rows:
        from dlt.common.libs.pyarrow import columns_to_arrow

        schema, table = self.db.client.schema, self._table()
        exists = table in schema.data_table_names(seen_data_only=True)  # dlt waits for a row
        declared = {n: {"name": n, "data_type": t} for n, t in self.stamp.columns.items() if t}
        known: Any = schema.get_table_columns(table) if exists else declared
        names = chosen_columns(self.asked.get("dlt/columns"), table, known) if known else []
        # A table can have older rows than a column's hint.
        columns = {name: known[name] | {"nullable": True} for name in names}
        condition, values = self._filter(table) if exists else ("", [])

        def read(names: Sequence[str], limit: int | None) -> Iterator[Any]:
            db = self.db.for_schema(schema)  # a lazy frame may be scanned twice at once
            query = f"SELECT {', '.join(map(db.column, names))} FROM {db.table(table)}"
            query += f" WHERE {condition}" if condition else ""
            query += f" LIMIT {limit}" if limit is not None and db.commits_once else ""
            with masked(db.pipeline):
                for batch in db.batches(query, values, {name: columns[name] for name in names}):
                    yield batch if limit is None else batch.slice(0, limit)
                    if limit is not None and (limit := limit - len(batch)) <= 0:
                        return

        return Rows(
            schema=columns_to_arrow(columns, self.db.sql.capabilities, "UTC"),
            read=read if exists else lambda *_: iter(()),
            blocks_writers=self.db.is_embedded,
        )

    def _table(self) -> str:
        schema, stamp = self.db.client.schema, self.stamp
        normalize = schema.naming.normalize_tables_path
        roots = sorted({*stamp.tables, *roots_by_resource(schema).get(self.resource, ())})
        tables = [table for root in roots for table in loaded_chain_of(schema, root)]
        own = normalize(stamp.table or self.resource)
        if asked := self.asked.get("dlt/table"):
            if normalize(asked) not in (own, *tables):
                raise ValueError(
                    f"{self.output!r} has no table {asked!r}. Choose from {', '.join(tables)}."
                )
            return normalize(asked)
        is_one_of_many = stamp.is_built_from_key and stamp.keys and len(roots) > 1
        if (tables and own not in tables) or is_one_of_many:
            raise ValueError(
                f"Resource {self.resource!r} chooses its tables as it runs ({', '.join(roots)}). "
                'Pick one with AssetDef.input(metadata={"dlt/table": ...}).'
            )
        return own

    def _filter(self, table: str) -> Filter:
        if not self.partitions or self.asked.get("dlt/partition_column") == "":
            return "", []
        if not self.stamp.output:
            raise self._refusal("it has not been materialized by this version. Do that once")
        root = root_of(self.db.client.schema, table)
        if not (filters := list(filter(None, [self._by_time(root), self._by_key(root)]))):
            return "", []
        conditions = with_nested(self.db, root, " AND ".join(text for text, _ in filters))
        if table not in conditions:
            raise self._refusal(f"table {table} has no link to its parent. Query it yourself")
        return conditions[table], [value for _, values in filters for value in values]

    def _by_time(self, root: str) -> Filter | None:
        windows, stamp = windows_of(self.partitions), self.stamp
        name = stamp.cursor or self.asked.get("dlt/partition_column")
        if not windows or (stamp.cursor is None and not name and not self._may_be_windowed(root)):
            return None
        column = self.db.client.schema.get_table_columns(root).get(name or "")
        bounds = {window: self.rules.bounds(window) for window in windows}
        with self.db.connected():
            found = self.db.within(root, column, bounds) if column else None
        if not found:
            raise self._refusal(f"no column of {root} is known to hold their time. {_NAME_IT}")
        return found

    def _may_be_windowed(self, root: str) -> bool:
        """A source that sees the context can take its window without a cursor."""
        disposition = self.db.client.schema.tables[root].get("write_disposition")
        return self.stamp.is_built_from_key and disposition != "replace"

    def _by_key(self, root: str) -> Filter | None:
        keys = keys_of(self.partitions)
        if not (keys and self.stamp.is_built_from_key) or set(self.stamp.keys) <= set(keys):
            return None
        name = self.asked.get("dlt/partition_column", "")
        column = self.db.client.schema.get_table_columns(root).get(name)
        if not column or column["data_type"] != "text":
            raise self._refusal(f"no text column of {root} is known to hold their key. {_NAME_IT}")
        if any(partition.slice != partition.key for partition in self.partitions):
            if any("|" in key for key in keys):
                raise self._refusal("their keys have several dimensions. Query the table yourself")
            keys = [key.partition("=")[2] for key in keys]
        return f"{self.db.column(name)} IN ({marks(keys)})", list(keys)

    def _refusal(self, reason: str) -> RefusedError:
        return RefusedError(f"The rows of {self.output!r} cannot be read by partition: {reason}.")


_NAME_IT = 'Name one with AssetDef.input(metadata={"dlt/partition_column": ...})'
