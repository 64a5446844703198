"""How a resource's tables differ from those that were loaded before."""

from collections.abc import Collection, Iterator

from dlt.common.schema import Schema

from rivers_dlt._dlt.schema import Columns, loaded_chain_of
from rivers_dlt._plan.reads import Group, resources_of
from rivers_dlt.errors import DriftError


def drift_of(group: Group, resource: str, known: Columns, schema: Schema) -> list[str]:
    """A table's first load is no drift, and neither is a refresh."""
    if group.refresh:
        return []
    roots = [root for root in group.rows[resource] if root in known]
    tables = [table for root in roots for table in loaded_chain_of(schema, root)]
    vanished = [f"vanished column {name}" for name in group.vanished.get(resource, ())]
    return [*(line for table in tables for line in _changes(table, known, schema)), *vanished]


def refusal_of(groups: Collection[Group], known: Columns, schema: Schema) -> DriftError | None:
    found = {r: drift_of(group, r, known, schema) for group in groups for r in group.rows}
    drifted = [resource for resource, drift in found.items() if drift]
    lines = dict.fromkeys(line for drift in found.values() for line in drift)
    if not drifted:
        return None
    error = DriftError(
        f"The source has changed shape, so no row of {', '.join(drifted)} was loaded: "
        f'{"; ".join(lines)}. To accept that, run once with on_drift="warn", or refresh.'
    )
    error.resources = resources_of(group for group in groups if group.rows.keys() & drifted)
    return error


def _changes(table: str, known: Columns, schema: Schema) -> Iterator[str]:
    if table not in known:
        yield f"new nested table {table}"
        return
    for name, column in schema.get_table_columns(table).items():
        was, kind = known[table].get(name), column["data_type"]
        if was is None and not name.lower().startswith("_dlt"):
            yield f"{'variant' if column.get('variant') else 'new'} column {table}.{name} ({kind})"
        elif was and was != kind:
            yield f"retyped column {table}.{name} ({was} to {kind})"
