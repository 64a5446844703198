"""DuckDB, through dlt's `duckdb` destination."""

from typing import Any

from rivers_dlt._databases.embedded import EmbeddedDatabase


class DuckDB(EmbeddedDatabase):
    _catalog_filter = "table_catalog = current_database() AND"

    @classmethod
    def serves(cls, client: Any) -> bool:
        return bool(client.config.destination_type == "duckdb")
