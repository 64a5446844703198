"""DuckDB, which sling drives through its command-line program."""

from rivers_sling._databases.base import Database
from rivers_sling._databases.embedded import EmbeddedDatabase
from rivers_sling._databases.tested import LOSSY
from rivers_sling._sling.stream import SlingStream


class DuckDB(EmbeddedDatabase):
    types = ("duckdb",)
    takes_one_process = True
    names_temp_tables = False  # sling's is private to its session, and a name with a schema fails

    def utc_variables(self, stream: SlingStream) -> dict[str, str]:
        return {"TZ": "UTC"}

    def rounding_guard(self, stream: SlingStream, temp_table: str) -> str:
        return f"""
            set variable rivers = (
                select 'select min(case ' || string_agg(
                    'when "' || n.column_name || '" <> try_cast("' || n.column_name || '" as '
                    || o.data_type || ') then ''' || replace(n.column_name, '''', '') || '''', ' ')
                    || ' end) as c from "' || min(n.table_name) || '"'
                from information_schema.columns n join information_schema.columns o
                    on lower(o.column_name) = lower(n.column_name) and o.data_type <> n.data_type
                where n.table_catalog = 'temp'
                    and lower(n.table_name) = lower('{{object_table}}_sling_duckdb_tmp')
                    and o.table_catalog = current_database()
                    and lower(o.table_schema) = lower('{{object_schema}}')
                    and lower(o.table_name) = lower('{{object_table}}')
                    and (n.data_type similar to 'DECIMAL.*|FLOAT|DOUBLE'
                            and o.data_type similar to '.*INT|INTEGER|DECIMAL.*'
                        or n.data_type like 'TIMESTAMP%' and o.data_type = 'DATE'));
            select error('{LOSSY[0]}' || c || '{LOSSY[1]}')
            from query(coalesce(getvariable('rivers'), 'select null as c')) where c is not null
        """


class DuckLake(Database):
    """Untested, and its catalog may be such a file."""

    types = ("ducklake",)
    takes_one_process = True
    takes_one_writer = True
