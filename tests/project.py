import subprocess
from pathlib import Path

ROOT = Path(__file__).parents[1]
TOOLS = ["dlt", "sling"]


def run(*command, **options):
    done = subprocess.run(list(map(str, command)), capture_output=True, text=True, **options)
    assert done.returncode == 0, done.stdout + done.stderr
    return done.stdout
