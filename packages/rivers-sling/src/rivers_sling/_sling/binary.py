"""Finds the sling binary."""

import importlib
import os
import platform
import shutil
from collections.abc import Iterator
from importlib.util import find_spec

from rivers_sling._sling.failures import final

_WAYS = (
    "Set SLING_BINARY to the path of one, install rivers-sling with its [binary] extra, or let "
    "the sling package download one by running `python -c 'import sling'` with network access."
)


def find_binary() -> str:
    if given := os.environ.get("SLING_BINARY"):
        if path := shutil.which(given):
            return path
        raise final(f"SLING_BINARY is {given!r}, which is not an executable file. {_WAYS}")
    reason = ""
    for module in _modules():
        try:
            path = shutil.which(str(importlib.import_module(module).SLING_BIN))
            if path and not _is_script(path):
                return path
        except Exception as error:
            reason = f" Importing {module} failed: {error}"
    raise final(f"No sling binary was found. {_WAYS}{reason}")


def _is_script(path: str) -> bool:
    """When its download fails, sling 1.4 offers its own launcher, which starts itself forever."""
    with open(path, "rb") as file:
        return file.read(2) == b"#!"


def _modules() -> Iterator[str]:
    system = "mac" if platform.system() == "Darwin" else platform.system().lower()
    machine = "arm64" if platform.machine() in ("arm64", "aarch64") else "amd64"
    if find_spec(wheel := f"sling_{system}_{machine}"):
        yield wheel
    yield "sling.bin"  # downloads on import
