import os

import pytest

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
def post(pg, tmp_path):  # noqa: F811
    return Warehouse(pg.url, str(tmp_path / "work"))


@pytest.fixture(params=["duck", "post"])
def house(request):
    return request.getfixturevalue(request.param)
