"""What is timed. With `then`, a first load is not timed, and what follows it is."""

GOALS = {
    "dlt-duckdb-flat": {"into": "duckdb", "rows": 150_000},
    "dlt-duckdb-nested": {"into": "duckdb", "rows": 50_000, "nested": True},
    "dlt-postgres-flat": {"rows": 300_000},
    "dlt-postgres-nested": {"rows": 200_000, "nested": True},
    "dlt-resources": {"into": "duckdb", "tables": 100, "rows": 10},
    "dlt-backfill": {"days": list(range(8)), "rows": 8},
    "sling-small-tables": {"tables": 200, "rows": 20},
    "sling-large-tables": {"tables": 8, "rows": 100_000},
    "sling-describe": {"tables": 40, "rows": 20, "describe": True},
}
WITH_RIVALS = ("dlt-duckdb-flat", "dlt-resources", "sling-small-tables", "sling-large-tables")

_FEATURES = {
    "dlt-merge": {"hints": "merge", "then": "again"},
    "dlt-scd2": {"hints": "scd2", "then": "again"},
    "dlt-sqlalchemy": {"backend": "sqlalchemy"},
    "dlt-pyarrow": {"backend": "pyarrow"},
    "dlt-mysql": {"into": "mysql"},
    "dlt-sqlite": {"into": "sqlite"},
    "dlt-files": {"into": "files", "single": True},
    "dlt-idle": {"backend": "sqlalchemy", "then": "again"},
    "dlt-drift": {"hints": "merge", "then": "again", "on_drift": "fail"},
    "dlt-refresh": {"then": "refresh"},
    "dlt-drop": {"then": "drop"},
    "dlt-read": {"then": "read", "tables": 1},
    "sling-mysql": {"into": "mysql"},
    "sling-sqlite": {"into": "sqlite"},
    "sling-duckdb": {"into": "duckdb"},
    "sling-idle": {"incremental": True, "then": "again"},
    "sling-wildcard": {"wildcard": True},
    "sling-drift": {"then": "again", "on_drift": "fail"},
    "sling-drift-sql": {"then": "again", "on_drift": "fail", "sql": True},
    "sling-drift-csv": {"then": "again", "on_drift": "fail", "from": "csv"},
    "sling-drift-jsonl": {"then": "again", "on_drift": "fail", "from": "jsonl"},
    "sling-drift-parquet": {"then": "again", "on_drift": "fail", "from": "parquet"},
    "sling-drift-folder": {"then": "again", "on_drift": "fail", "from": "csv", "parts": 10},
    "sling-drift-sampled": {"then": "again", "on_drift": "fail", "from": "csv", "at": "01/02/2025"},
    "sling-csv": {"from": "csv"},
    "sling-csv-wildcard": {"from": "csv", "wildcard": True},
    "sling-to-csv": {"into": "csv"},
    "sling-sampled-to-csv": {"into": "csv", "sql": True},
    "sling-csv-to-csv": {"from": "csv", "into": "csv"},
    "sling-refresh": {"then": "refresh"},
    "sling-read": {"then": "read", "tables": 1},
}
_SIZES = {"small": {"tables": 7, "rows": 30}, "large": {"tables": 2, "rows": 15_000}}
FEATURES = {
    f"feature-{name}-{size}": _SIZES[size] | work
    for name, work in _FEATURES.items()
    for size in _SIZES
}
# The check reads these whole, so their size shows its share.
FEATURES["feature-sling-drift-jsonl-large"] |= {"tables": 1, "rows": 160_000}
FEATURES["feature-sling-drift-folder-large"] |= {"tables": 1, "rows": 160_000, "parts": 200}
IMPORTS = {f"feature-{tool}-import": tool for tool in ("dlt", "sling")}
# Ours alone, against ours with a tenth of the rows.
GROWTH = {
    "growth-dlt-duckdb": {"into": "duckdb", "rows": 1_000_000},
    "growth-dlt-postgres": {"rows": 1_000_000},
}
