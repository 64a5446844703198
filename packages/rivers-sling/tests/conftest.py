import os
import tempfile
import uuid
from importlib.resources import files
from pathlib import Path
from urllib.request import Request, urlopen

import pytest
from hypothesis import settings
from rivers.integrations.sling import SlingConnection

pytest.register_assert_rewrite("soak")

from loads import Pair, isolated
from mariadb import mariadb_server  # noqa: F401
from postgres import free_port, postgres_server  # noqa: F401
from stores import KINDS, Store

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
        extension = next(package.rglob("*.duckdb_extension"))
        (folder / extension.name).symlink_to(extension)
    monkeypatch.setenv("HOME", str(tmp_path))
    monkeypatch.setenv("DUCKDB_PATH", str(files("duckdb_cli") / "duckdb"))


@pytest.fixture
def store(request, tmp_path):
    """Makes an empty database of a kind."""

    def make(kind):
        if kind in ("postgres", "mariadb"):
            return Store.on_server(kind, request.getfixturevalue(f"{kind}_server").create())
        if kind == "duckdb":
            request.getfixturevalue("duckdb_cli")
        return Store.in_file(kind, tmp_path / f"{kind}_{uuid.uuid4().hex[:6]}.db")

    return make


@pytest.fixture(params=KINDS)
def target(request, store):
    return store(request.param)


@pytest.fixture(scope="session")
def s3_server():
    from moto.server import ThreadedMotoServer

    server = ThreadedMotoServer("127.0.0.1", port := free_port(), verbose=False)
    server.start()
    yield f"http://127.0.0.1:{port}"
    server.stop()


@pytest.fixture
def s3(s3_server, monkeypatch):
    """The connection S3, to an empty bucket."""
    monkeypatch.setenv("SLING_DUCKDB_COMPUTE", "false")  # its DuckDB would ignore the endpoint
    bucket = uuid.uuid4().hex
    urlopen(Request(f"{s3_server}/{bucket}", method="PUT")).close()
    keys = {"access_key_id": "dummy", "secret_access_key": "dummy", "region": "us-east-1"}
    return SlingConnection(name="S3", type="s3", bucket=bucket, endpoint=s3_server, **keys)


@pytest.hookimpl(tryfirst=True)
def pytest_collection_modifyitems(items):
    quick_modules = ("binary", "definitions", "meaning", "results", "sling_assets", "transcripts")
    for item in items:
        if item.module.__name__.endswith(quick_modules):
            item.add_marker("quick")
