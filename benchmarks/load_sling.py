"""One run of replication.yaml: load_sling.py CONTESTANT, with its settings as JSON in WORK.

Prints the seconds of the run, without imports and definitions, and the peak memory.
"""

import json
import os
import subprocess
import sys
import time
from pathlib import Path

contestant, work = sys.argv[1], json.loads(os.environ["WORK"])
URLS = {"SRC": work["source"], "TGT": work["target"]}
FILE = "replication.yaml"


def bare():
    command = [os.environ["SLING_BINARY"], "run", "-r", FILE]
    if work.get("then") == "read":
        command[2:] = ["--src-conn=TGT", "--src-stream=raw.t0", "--tgt-object=file://t0.csv"]
    return lambda: subprocess.run(command, env=os.environ | URLS, check=True, stdout=sys.stderr)


def repo_of(*assets):
    import rivers as rs
    from rivers.integrations.sling import SlingConnection, SlingResource

    # The bundled module needs the type.
    kinds = {
        name: url.partition(":")[0].replace("postgresql", "postgres") for name, url in URLS.items()
    }
    connections = [SlingConnection(name=name, type=kinds[name], url=URLS[name]) for name in URLS]
    repo = rs.CodeRepository(
        list(assets),
        resources={"sling": SlingResource(connections=connections)},
        default_executor=rs.Executor.in_process(),
    )
    repo.resolve(rs.Storage.memory())
    return repo


def ours():
    import rivers as rs
    from rivers.integrations.sling import sling_assets

    options = {key: work[key] for key in ("describe", "on_drift") if key in work}
    if work.get("then") == "read":

        @rs.Asset
        def count(table):
            assert len(table) == work["rows"]

        repo = repo_of(sling_assets(FILE, asset_def_fn=lambda s: s.output_def(name="table")), count)
        return lambda: repo.materialize(["count"])
    repo = repo_of(sling_assets(FILE, **options))
    if work.get("then") == "refresh":
        return lambda: repo.run_action("full_refresh")
    return repo.materialize


def bundled():
    import rivers as rs
    from rivers.integrations.sling import SlingReplication, SlingResource

    replication = SlingReplication(FILE)

    @replication.assets()
    def assets(context: rs.AssetExecutionContext, sling: SlingResource):
        yield from sling.replicate(context, replication)

    return repo_of(assets).materialize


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
    resources = {"sling": SlingResource(connections=connections)}
    return lambda: dg.materialize([assets], resources=resources)


run = globals()[contestant]()
began = time.time()
run()
peak = int(Path("/proc/self/status").read_text().partition("VmHWM:")[2].split()[0]) / 1024
print(json.dumps({"began": began, "ended": time.time(), "memory": peak}))
