import os

import pytest

pytest.register_assert_rewrite("soak", "warehouse")

from mariadb import maria, mariadb_server  # noqa: F401
from postgres import pg, postgres_server  # noqa: F401
from warehouse import Warehouse

os.environ["RUNTIME__DLTHUB_TELEMETRY"] = "false"


@pytest.fixture(autouse=True)
def _own_folder(tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    monkeypatch.setenv("DLT_DATA_DIR", str(tmp_path / "dlt"))


@pytest.fixture
def duck(tmp_path):
    return Warehouse(str(tmp_path / "warehouse.duckdb"), str(tmp_path / "work"))


@pytest.fixture
def lite(tmp_path):
    return Warehouse(f"sqlite:///{tmp_path}/warehouse.db", str(tmp_path / "work"))


@pytest.fixture
def post(pg, tmp_path):  # noqa: F811
    return Warehouse(pg.url, str(tmp_path / "work"))


@pytest.fixture
def my(maria, tmp_path):  # noqa: F811
    return Warehouse(maria.url.replace("mysql", "mysql+pymysql", 1), str(tmp_path / "work"))


@pytest.fixture(params=["duck", "post", "lite", "my"])
def house(request):
    """Each database on which a load is one transaction."""
    return request.getfixturevalue(request.param)


@pytest.fixture(params=[("post", "pg"), ("my", "maria")], ids=["post", "my"])
def served(request):
    """A warehouse on a server, and that server's database."""
    return tuple(map(request.getfixturevalue, request.param))


@pytest.hookimpl(tryfirst=True)
def pytest_collection_modifyitems(items):
    """The quick tier: the main features, where they need no server and no second process."""
    modules = ("actions", "assets", "definitions", "drift", "held", "metadata", "parameters")
    modules += ("partitions", "reads")
    for item in items:
        parameters = getattr(item, "callspec", None) and item.callspec.params
        needs_server = {"pg", "maria", "postgres_server", "served"} & set(item.fixturenames)
        is_other = parameters and parameters.get("house", "duck") != "duck"
        is_slow = not item.module.__name__.endswith(modules) or item.get_closest_marker("long")
        if not (needs_server or is_other or is_slow):
            item.add_marker("quick")
