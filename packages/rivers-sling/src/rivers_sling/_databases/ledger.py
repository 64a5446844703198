"""The table `_rivers_sling`: what each output last wrote to each table beside it."""

import json
from collections.abc import Collection, Mapping
from dataclasses import asdict, dataclass, field

from rivers_sling._databases.tested import TestedDatabase, only_shape
from rivers_sling._sling.objects import LEDGER, Table
from rivers_sling._sling.shapes import Shape

Key = tuple[Table, str]  # a table, and an output that writes it


@dataclass(frozen=True, kw_only=True)
class Entry:
    version: str  # changes before the rows do
    columns: Shape = field(default_factory=dict)  # as the source gave them
    matches: list[str] = field(default_factory=list)  # the tables of a wildcard that it comes from
    origin: str = ""  # what gave those columns; see `Job`


class Ledger:
    """What the target holds of some tables, and of their neighbours of the same outputs."""

    def __init__(self, target: TestedDatabase, keys: Collection[Key]) -> None:
        self._target = target
        tables = {table for table, _ in keys}
        ledgers = {Table(table.schema, LEDGER) for table in tables}
        found = target.catalog(tables | ledgers)
        self.shapes = {table: only_shape(spellings) for table, spellings in found.items()}
        self._names = {table.schema: min(found[table]) for table in ledgers & found.keys()}
        self.entries: dict[Key, Entry] = {}
        for schema, name in self._names.items():
            for table, output, facts in target.query(
                f"select table_name, output_name, facts from {name} "
                f"where table_name in ({target.literals({table.name for table in tables})}) "
                f"or output_name in ({target.literals({output for _, output in keys})})"
            ):
                self.entries[Table(schema, table), output] = Entry(**json.loads(facts))

    def save(self, changed: Mapping[Key, Entry], schemas: Mapping[str, str]) -> None:
        """Where a schema has a ledger, or is among `schemas`, which give sling's spelling."""
        for schema in schemas.keys() - self._names.keys():
            name = f"{schemas[schema]}.{LEDGER}"
            self._target.create_table(name, ["table_name", "output_name", "facts"])
            self._names[schema] = name
        self._write({key: entry for key, entry in changed.items() if key[0].schema in self._names})

    def _write(self, changed: Mapping[Key, Entry]) -> None:
        statements, text = [], self._target.literals
        for key, entry in changed.items():
            (table, output), facts = key, json.dumps(asdict(entry))
            name = self._names[table.schema]
            if key not in self.entries:
                statements.append(
                    f"insert into {name} values ({text([table.name, output, facts])})"
                )
            elif entry != self.entries[key]:
                statements.append(
                    f"update {name} set facts = {text([facts])} "
                    f"where table_name = {text([table.name])} and output_name = {text([output])}"
                )
        self._target.execute_all(statements)
        self.entries |= changed
