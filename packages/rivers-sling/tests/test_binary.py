import sys
from pathlib import Path
from types import SimpleNamespace

import pytest
from rivers.integrations.sling import SlingError

from rivers_sling._sling import binary as _binary
from rivers_sling._sling.binary import find_binary
from runs import finish, spawn

THREE_WAYS = r"SLING_BINARY.*\[binary\].*download"


def test_the_order_of_the_three_ways(monkeypatch):
    monkeypatch.setenv("SLING_BINARY", sys.executable)
    assert find_binary() == sys.executable
    monkeypatch.delenv("SLING_BINARY")
    monkeypatch.setitem(sys.modules, "sling.bin", SimpleNamespace(SLING_BIN=sys.executable))
    assert Path(find_binary()).parents[1].name.startswith("sling_")
    monkeypatch.setattr(_binary, "find_spec", lambda name: None)
    assert find_binary() == sys.executable


def test_no_binary(monkeypatch):
    monkeypatch.setenv("SLING_BINARY", "/no/such/sling")
    with pytest.raises(SlingError, match=f"/no/such/sling.*{THREE_WAYS}"):
        find_binary()
    monkeypatch.delenv("SLING_BINARY")
    monkeypatch.setattr(_binary, "find_spec", lambda name: None)
    with pytest.raises(SlingError, match=THREE_WAYS):  # the download meets a closed port
        find_binary()


def test_the_packages_own_launcher_is_no_binary(monkeypatch):
    (launcher := Path("sling").resolve()).write_text("#!/bin/python\nfrom sling import client\n")
    launcher.chmod(0o755)
    monkeypatch.delenv("SLING_BINARY", raising=False)
    monkeypatch.setattr(_binary, "find_spec", lambda name: None)
    monkeypatch.setitem(sys.modules, "sling.bin", SimpleNamespace(SLING_BIN=launcher))
    with pytest.raises(SlingError, match=THREE_WAYS):
        find_binary()


def test_defining_assets_downloads_and_starts_nothing():
    finish(spawn("jobs", "define_and_watch()"))
