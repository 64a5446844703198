"""Turns an output's loads into its metadata."""

import hashlib
import json
from collections import Counter
from collections.abc import Callable, Sequence
from typing import Any

import rivers as rs

from rivers_sling._databases import Database
from rivers_sling._sling.objects import unquoted
from rivers_sling._sling.outcomes import Load


def metadata_of(
    stream: str, loads: Sequence[Load], drift: str, mask: Callable[[str], str]
) -> dict[str, Any]:
    rows: Counter[str] = Counter()
    for load in loads:
        if load.object:
            rows[mask(unquoted(load.object))] += load.rows
    metadata = {
        # The UI shows the first three.
        "sling/rows_written": sum(load.rows for load in loads),
        "sling/drift": mask(drift) or None,
        "sling/object": next(iter(rows)) if len(rows) == 1 else None,
        "sling/duration": rs.MetadataValue.duration(round(sum(load.seconds for load in loads), 3)),
        "sling/stream": mask(stream),
        "sling/row_counts": _json(rows),
    }
    return {key: value for key, value in metadata.items() if value is not None}


def version_of(loads: Sequence[Load]) -> str | None:
    """None where we cannot tell that the rows are unchanged."""
    versions = {load.object: load.version for load in loads}  # each table's last
    if not (versions and all(versions.values())):
        return None
    return hashlib.sha256(" ".join(sorted(versions.values())).encode()).hexdigest()[:16]


def description_of(target: Database, loads: Sequence[Load]) -> dict[str, Any]:
    """The columns and size of the tables that the loads wrote."""
    tables = list(dict.fromkeys(load.object for load in loads if load.object))
    if not tables:
        return {}
    columns = {
        f"{unquoted(table)}.{name}" if len(tables) > 1 else name: kind
        for table, kinds in target.columns(tables).items()
        for name, kind in kinds.items()
    }
    return {"sling/columns": _json(columns), "sling/total_rows": target.count(tables)}


def _json(value: object) -> rs.MetadataValue:
    return rs.MetadataValue.json(json.dumps(value, ensure_ascii=False))
