"""Importing this keeps an example on this machine, and gives it a folder for its data."""

import os
from pathlib import Path

DATA = Path(os.environ.get("EXAMPLE_DATA", "example-data")).resolve()
DATA.mkdir(exist_ok=True)

os.environ["RUNTIME__DLTHUB_TELEMETRY"] = "false"
os.environ["SLING_DISABLE_TELEMETRY"] = "true"
os.environ["SLING_HOME_DIR"] = str(DATA / "sling")
os.environ["HTTPS_PROXY"] = "http://127.0.0.1:9"  # sling's update check has no switch
