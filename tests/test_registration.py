import importlib
import sys
from importlib.metadata import distribution

import pytest

from project import ROOT, TOOLS, run

SHARED = [
    "hook/finder.py",
    *{
        f"src/rivers_{{}}/_shared/{path.name}"
        for path in ROOT.glob("packages/*/src/*/_shared/*.py")
    },
    "tests/cluster.py",
    "tests/faults.py",
    "tests/readers.py",
    "tests/mariadb.py",
    "tests/postgres.py",
    "tests/runs.py",
    "LICENSE",
]


@pytest.mark.parametrize("path", sorted(SHARED))
def test_shared_files_are_identical(path):
    one, other = (ROOT / f"packages/rivers-{tool}" / path.format(tool) for tool in TOOLS)
    assert one.read_bytes() == other.read_bytes()


@pytest.mark.parametrize("tool", TOOLS)
def test_the_integration_is_ours_and_overwrites_nothing(tool):
    ours = importlib.import_module(f"rivers_{tool}")
    served = importlib.import_module(f"rivers.integrations.{tool}")
    assert all(getattr(served, name) is getattr(ours, name) for name in ours.__all__)
    assert not {*distribution("rivers").files} & {*distribution(f"rivers-{tool}").files}


def test_start_up_imports_neither_plugin():
    loaded = run(sys.executable, "-c", "import sys; print(*sys.modules)").split()
    assert "_rivers_dlt_finder" in loaded
    assert not {"rivers", "rivers_dlt", "rivers_sling", "importlib.metadata"} & {*loaded}
