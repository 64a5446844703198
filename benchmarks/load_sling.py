"""One run of replication.yaml: load_sling.py CONTESTANT [WORKERS]

Writes the run's times, without imports and definitions, and its peak memory to figures.json.
"""

import json
import os
import resource
import subprocess
import sys
import time
from pathlib import Path

contestant, workers = sys.argv[1], int(sys.argv[2]) if sys.argv[2:] else 1
URLS = {"SRC": os.environ["SOURCE_URL"], "TGT": os.environ["TARGET_URL"]}
FILE = "replication.yaml"


def bare():
    command = [os.environ["SLING_BINARY"], "run", "-r", FILE]
    return lambda: subprocess.run(command, env=os.environ | URLS, check=True)


def rivers():
    import rivers as rs
    from rivers.integrations.sling import SlingConnection, SlingReplication, SlingResource

    replication = SlingReplication(FILE)

    @replication.assets()
    def assets(context: rs.AssetExecutionContext, sling: SlingResource):
        yield from sling.replicate(context, replication)

    connections = [SlingConnection(name=n, type="postgres", url=url) for n, url in URLS.items()]
    options = {"max_workers": workers} if workers > 1 else {}
    sling = SlingResource(connections=connections, **options)
    repo = rs.CodeRepository([assets], resources={"sling": sling})
    repo.resolve(rs.Storage.memory())
    return repo.materialize


def dagster():
    import dagster as dg
    from dagster_sling import SlingConnectionResource, SlingResource, sling_assets

    @sling_assets(replication_config=FILE)
    def assets(context, sling: SlingResource):
        yield from sling.replicate(context=context)

    connections = [
        SlingConnectionResource(name=name, type="postgres", connection_string=url)
        for name, url in URLS.items()
    ]
    return lambda: dg.materialize(
        [assets], resources={"sling": SlingResource(connections=connections)}
    )


def define():
    from rivers.integrations.sling import sling_assets

    return lambda: sling_assets(FILE)


setups = {"bare": bare, "ours": rivers, "bundled": rivers, "dagster": dagster, "define": define}
work = setups[contestant]()
began, before = time.perf_counter(), os.times()
work()
seconds, after = time.perf_counter() - began, os.times()
figures = {
    "seconds": seconds,
    "Python's processor time": sum(after[:2]) - sum(before[:2]),
    "its children's processor time": sum(after[2:4]) - sum(before[2:4]),
    "megabytes": resource.getrusage(resource.RUSAGE_SELF).ru_maxrss / 1024,
}
Path("figures.json").write_text(json.dumps(figures))
