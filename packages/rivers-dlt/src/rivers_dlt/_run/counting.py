"""Counts a resource's rows while it is extracted, and notes the columns that it has."""

from collections import Counter
from typing import Any

import dlt
from dlt.common.data_writers.writers import count_rows_in_items
from dlt.common.normalizers.json.helpers import normalize_table_identifier
from dlt.extract import DltResource
from dlt.extract.hints import HintsMeta
from dlt.extract.items import TableNameMeta
from dlt.extract.items_transform import ItemTransform

from rivers_dlt._dlt.resources import around_validator
from rivers_dlt._plan.fields import Fields


class RowCounter(ItemTransform[Any, dict[str, Any]]):
    """A resource's last step."""

    placement_affinity = 1.5  # after the cursor and the limit, before the fork to transformers

    def __init__(self, resource: DltResource) -> None:
        super().__init__(lambda item: item)
        self.rows: Counter[str] = Counter()  # by root table
        self._resource = resource
        self._normalized: dict[str, str] = {}
        self._frame_columns: dict[str, None] = {}
        self._keys: set[Any] = set()  # of its dicts
        self._shared_keys: set[Any] | None = None  # by all of them
        self._pages = 0
        self._offered, self._valid = _Total(), _Total()
        self._schema: Any = None  # exists only inside the extraction, which calls `bind`
        around_validator(resource, self._offered, self._valid)
        resource.add_step(self)

    @property
    def invalid_rows(self) -> int:
        """Those that a pydantic model discarded."""
        return self._offered.rows - self._valid.rows

    def bind(self, pipe: Any) -> "RowCounter":
        self._schema = dlt.current.source_schema()
        return self

    def __call__(self, item: Any, meta: Any = None) -> Any:
        table: Any = self._resource.table_name
        # A resource may yield millions of single rows.
        if (
            type(item) is dict
            and meta is None
            and isinstance(table, str)
            and table in self._normalized
        ):
            self.rows[self._normalized[table]] += 1
            self._note_row(item)
            return item
        if isinstance(meta, HintsMeta) and meta.hints:
            table = meta.hints.get("table_name") or table
        if callable(table):
            for row in item if isinstance(item, list) else [item]:
                self._count(table(row), count_rows_in_items(row))
        else:
            table = meta.table_name if isinstance(meta, TableNameMeta) else table
            self._count(table, count_rows_in_items(item))
        if hasattr(item, "shape"):
            names = item.column_names if hasattr(item, "column_names") else item.columns
            self._frame_columns |= dict.fromkeys(map(str, names))
        elif isinstance(item, list):
            self._note_page(item)
        elif isinstance(item, dict):
            self._note_row(item)
        return item

    def fields(self) -> Fields:
        normalize = self._schema.naming.normalize_path
        # dlt has a name of its own for a blank key.
        names = {key: normalize(key) for key in self._keys if isinstance(key, str) and key.strip()}
        shared = {names[key] for key in self._shared_keys or () if key in names}
        return Fields(
            rows=self.rows.total(), pages=self._pages, in_some=set(names.values()), in_all=shared
        )

    def declared_columns(self) -> dict[str, str]:
        """Each one's type, or "". Empty if they are unknown, as for plain dicts."""
        hints = self._resource.columns if isinstance(self._resource.columns, dict) else {}
        kinds = {name: column.get("data_type") or "" for name, column in hints.items()}
        names = self._frame_columns or kinds
        normalize = self._schema.naming.normalize_path
        return {normalize(name): kinds.get(name, "") for name in names}

    def _note_row(self, row: dict[Any, Any]) -> None:
        """Single rows do not show where a page ends."""
        self._pages = self._pages or 1
        self._keys.update(row)
        if self._shared_keys is None:
            self._shared_keys = set(row)
        self._shared_keys.intersection_update(row)

    def _note_page(self, page: list[Any]) -> None:
        if not (rows := [row for row in page if isinstance(row, dict)]):
            return
        keys = set().union(*rows)
        is_uniform = sum(map(len, rows)) == len(keys) * len(rows)
        shared = keys if is_uniform else keys.intersection(*rows)
        self._pages += 1
        self._keys |= keys
        self._shared_keys = shared if self._shared_keys is None else self._shared_keys & shared

    def _count(self, table: str, rows: int) -> None:
        if not rows:
            return
        if table not in self._normalized:
            schema = self._schema
            self._normalized[table] = normalize_table_identifier(schema, schema.naming, table)
        self.rows[self._normalized[table]] += rows


class _Total(ItemTransform[Any, dict[str, Any]]):
    def __init__(self) -> None:
        super().__init__(lambda item: item)
        self.rows = 0

    def __call__(self, item: Any, meta: Any = None) -> Any:
        self.rows += count_rows_in_items(item)
        return item
