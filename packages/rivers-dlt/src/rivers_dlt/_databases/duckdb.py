"""DuckDB, through dlt's `duckdb` destination."""

import glob
from collections.abc import Collection
from typing import Any

from rivers_dlt._databases.embedded import EmbeddedDatabase
from rivers_dlt._dlt.bulk import ESCAPES, HEADER_LINES, BulkFile


class DuckDB(EmbeddedDatabase):
    loads_in_bulk = True
    _catalog_filter = "table_catalog = current_database() AND"

    @classmethod
    def serves(cls, client: Any) -> bool:
        return bool(client.config.destination_type == "duckdb")

    def existing(self, tables: Collection[str]) -> set[str]:
        """Five times as quick as asking for their columns."""
        listed = self.query(
            "SELECT lower(table_name) FROM information_schema.tables "
            f"WHERE {self._catalog_filter} table_schema = %s",
            self._schema_name,
        )
        return {table for table in tables if (table.lower(),) in listed}

    def load_in_bulk(self, table: str, file: BulkFile) -> None:
        if not (longest := file.longest_row()):
            return
        known = self.client.schema.tables[table]["columns"]
        kinds = {self.column(name): column.get("data_type") for name, column in known.items()}
        fields = [f"c{number}" for number in range(len(file.columns))]
        types = ", ".join(f"{name}: 'VARCHAR'" for name in [*fields, "rest"])
        fields[0] = f"substr({fields[0]}, 2)"
        fields[-1] = f"regexp_replace({fields[-1]}, '\\);?$', '')"
        values = map(_decoded, fields, (kinds[name] for name in file.columns))
        line = max(longest + 1, 200_000)
        self.sql.native_connection.execute(
            f"INSERT INTO {self.table(table)} ({', '.join(file.columns)}) "
            f"SELECT {', '.join(values)} FROM read_csv(?, columns = {{{types}}}, "
            f"skip = {HEADER_LINES}, auto_detect = false, header = false, "
            "delim = ',', quote = '', escape = '', "
            f"nullstr = '\\N', null_padding = true, max_line_size = {line}, "
            f"buffer_size = {4 * line})",
            [glob.escape(str(file.path))],
        )


def _decoded(field: str, kind: str | None) -> str:
    value = f"nullif({field}, 'NULL')"
    if kind in ("text", "json", "binary"):
        for plain, code in ESCAPES.items():
            value = f"replace({value}, '{code}', '{plain}')"
    return f"from_hex(substr({value}, 3))" if kind == "binary" else value
