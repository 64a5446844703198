"""Which table, columns and rows a downstream asset gets of an output."""

from collections.abc import Iterator, Mapping, Sequence
from dataclasses import dataclass
from importlib import import_module
from typing import Any

from rivers_sling._databases.base import cursor_of
from rivers_sling._databases.ledger import Ledger
from rivers_sling._databases.tested import Column, TestedDatabase
from rivers_sling._plan.jobs import Planner
from rivers_sling._plan.windows import fill_in, takes_window, uses_partition, variables_in_object
from rivers_sling._shared.frames import Rows, chosen_columns
from rivers_sling._shared.partitions import Partition, keys_of, windows_of
from rivers_sling._sling.objects import Table, object_of, unquoted
from rivers_sling._sling.stream import SlingStream, is_wildcard, setting
from rivers_sling.errors import RefusedError


@dataclass(frozen=True, kw_only=True)
class Reading:
    planner: Planner
    target: TestedDatabase
    output: str
    partitions: Sequence[Partition]
    asked: Mapping[str, str]  # the input's metadata

    def rows(self) -> Rows:
        target, arrow = self.target, import_module("pyarrow")
        stream = self.planner.stream_of(self.output)
        with target.reading():
            tables = list(dict.fromkeys(map(self._table, self._turns(stream))))
            known = target.readable_columns(tables[0])
        names = chosen_columns(self.asked.get("sling/columns"), unquoted(tables[0]), known)
        condition = self._condition(stream, known)

        def read(names: Sequence[str], limit: int | None) -> Iterator[Any]:
            columns = [known[name] for name in names]
            listed = ", ".join(column.sql for column in columns)
            query = " union all ".join(f"select {listed} from {t}{condition}" for t in tables)
            query += "" if limit is None else f" limit {limit}"
            with target.reading():
                for batch in target.batches(query, [column.arrow for column in columns]):
                    yield batch.rename_columns(list(names))

        schema = arrow.schema([(name, known[name].arrow) for name in names])
        return Rows(schema=schema, read=read, blocks_writers=target.takes_one_writer)

    def _turns(self, stream: SlingStream) -> list[SlingStream]:
        if not variables_in_object(stream):
            return [stream]
        if not self.partitions:
            raise self._refusal("each partition has its own table. Partition the reader too")
        return [filled for filled, _ in fill_in(stream, self.partitions, self.planner.env)]

    def _table(self, stream: SlingStream) -> str:
        """Its quoted name."""
        target, asked = self.target, self.asked.get("sling/table")
        table, name = target.table_of(stream), object_of(stream)
        names = {table: [str(table), table.name]}
        if is_wildcard(stream) and "{stream_" in str(setting(stream, "object")):
            entries = Ledger(target, [(table, self.output)]).entries
            names = {
                table: [str(table), table.name, *(unquoted(m).lower() for m in entry.matches)]
                for (table, output), entry in entries.items()
                if output == self.output
            }
            asked = asked or ""
        if asked is not None:
            if not (chosen := [t for t in names if unquoted(asked).lower() in names[t]]):
                raise self._refusal(
                    f"its tables are {', '.join(sorted(map(str, names))) or 'not loaded yet'}. "
                    'Pick one with AssetDef.input(metadata={"sling/table": ...})'
                )
            table, name = chosen[0], name if chosen[0] == table else str(chosen[0])
        return self._quoted(table, name)

    def _quoted(self, table: Table, name: str) -> str:
        if "{" in name:
            raise self._refusal(f"its object {name} changes from run to run. Query it yourself")
        if not (quoted := self.target.spelling_of(name)):
            raise self._refusal(f"table {table} does not exist. Materialize it first")
        return quoted

    def _condition(self, stream: SlingStream, columns: Mapping[str, Column]) -> str:
        named, target = self.asked.get("sling/partition_column"), self.target
        windows, in_object = windows_of(self.partitions), variables_in_object(stream)
        keys = keys_of(self.partitions)
        if named == "" or not self.partitions or "partition_key" in in_object:
            return ""
        if keys and windows and (named or "partition_key" in str(stream.config)):
            raise self._refusal("its partitions have several dimensions. Query it yourself")
        is_windowed = bool(windows) and takes_window(stream)
        if in_object or not (named or is_windowed or uses_partition(stream)):
            return ""
        name = (named or (cursor_of(stream) if is_windowed else "")).strip('"').lower()
        if not (column := next((c for c in columns if c.lower() == name), None)):
            raise self._refusal(
                "no column is known to hold the partition of its rows. Name one with "
                'AssetDef.input(metadata={"sling/partition_column": ...})'
            )
        if windows:
            ranges = (target.in_window(target.quoted(column), window) for window in windows)
            return f" where {' or '.join(ranges)}"
        return f" where {target.quoted(column)} in ({target.literals(keys)})"

    def _refusal(self, reason: str) -> RefusedError:
        text = f"{self.output!r} cannot be read, because {reason}."
        return RefusedError(self.planner.client.mask_name(text))
