import os

import pytest

from loads import isolated
from postgres import postgres_server  # noqa: F401


@pytest.fixture(autouse=True)
def _own_folder(tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    # Installers need the package index.
    quiet = {name: value for name, value in isolated(tmp_path).items() if name != "HTTPS_PROXY"}
    quiet |= {"RUNTIME__DLTHUB_TELEMETRY": "false", "DLT_DATA_DIR": os.fspath(tmp_path / "dlt")}
    for name, value in quiet.items():
        monkeypatch.setenv(name, value)
