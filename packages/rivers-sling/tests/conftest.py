import os
import shutil
import tempfile
from importlib.resources import files
from pathlib import Path

import pytest
from hypothesis import settings

from loads import Pair, isolated
from postgres import postgres_server  # noqa: F401

settings.register_profile("seeded", derandomize=True, deadline=None, database=None)
settings.load_profile("seeded")


@pytest.fixture(autouse=True)
def _own_folder(tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    for name in [name for name in os.environ if name.startswith("SLING_")]:
        if name != "SLING_BINARY":
            monkeypatch.delenv(name)
    for name, value in isolated(tmp_path).items():
        monkeypatch.setenv(name, value)
    monkeypatch.setattr(tempfile, "tempdir", None)


@pytest.fixture
def pair(postgres_server):  # noqa: F811
    """A source with app.accounts (3 rows) and app.invoices (5), and an empty target."""
    pair = Pair(postgres_server.create(), postgres_server.create())
    pair.source.query("create schema app")
    pair.add("accounts", 3)
    pair.add("invoices", 5)
    return pair


@pytest.fixture
def duckdb_cli(tmp_path, monkeypatch):
    """What sling would otherwise download."""
    folder = tmp_path / ".duckdb/extensions/v1.5.5/linux_amd64"
    folder.mkdir(parents=True)
    for name in ("json", "httpfs"):
        package = Path(str(files(f"duckdb_extension_{name}")))
        shutil.copy(next(package.rglob("*.duckdb_extension")), folder)
    monkeypatch.setenv("HOME", str(tmp_path))
    monkeypatch.setenv("DUCKDB_PATH", str(files("duckdb_cli") / "duckdb"))
