"""The ledger of files, and of databases where we make no table of our own."""

import hashlib
import json
import secrets
from collections.abc import Collection, Mapping
from dataclasses import asdict
from pathlib import Path

from rivers_sling._databases.base import Database
from rivers_sling._databases.ledger import Entry, Key
from rivers_sling._shared.pod import storage
from rivers_sling._sling.client import home_folder
from rivers_sling._sling.objects import Table
from rivers_sling._sling.shapes import Shape


class Memory:
    """One record for each output: in rivers' storage where a step can reach it, else on disk."""

    def __init__(self, target: Database, keys: Collection[Key]) -> None:
        self._identity = target.identity
        self._storage = storage()
        self.entries: dict[Key, Entry] = {}
        for output in {output for _, output in keys}:
            self.entries |= self._read(output)
        self.shapes: dict[Table, Shape] = {table: {} for table, _ in self.entries}

    def save(self, changed: Mapping[Key, Entry], schemas: Mapping[str, str]) -> None:
        for output in {key[1] for key in changed if changed[key] != self.entries.get(key)}:
            # Read again, since other batches write the other tables of a wildcard.
            entries = self._read(output) | {
                key: changed[key] for key in changed if key[1] == output
            }
            rows = [[table.schema, table.name, asdict(e)] for (table, _), e in entries.items()]
            self._store(output, json.dumps(rows).encode())

    def _read(self, output: str) -> dict[Key, Entry]:
        path = self._path(output)
        if self._storage:
            content = self._storage.kv_get(_key(path))
        else:
            content = path.read_bytes() if path.exists() else None
        rows = json.loads(content or "[]")
        return {(Table(schema, name), output): Entry(**facts) for schema, name, facts in rows}

    def _store(self, output: str, content: bytes) -> None:
        path = self._path(output)
        if self._storage:
            self._storage.kv_set(_key(path), content)
            return
        path.parent.mkdir(parents=True, exist_ok=True)
        draft = path.with_suffix(f".{secrets.token_hex(4)}")
        draft.write_bytes(content)
        draft.replace(path)

    def _path(self, output: str) -> Path:
        digest = hashlib.sha256(json.dumps([self._identity, output]).encode()).hexdigest()
        return home_folder() / "rivers" / f"{digest[:32]}.json"


def _key(path: Path) -> str:
    return f"integrations/sling/columns/1/{path.stem}"
