"""Runs that tests start as processes."""

import os
import subprocess
import sys
import time
from datetime import datetime
from pathlib import Path

import rivers as rs
from pydantic import SecretStr
from rivers.integrations.sling import (
    SlingConnection,
    SlingReplication,
    SlingResource,
    sling_assets,
)

from loads import Pair, config  # noqa: F401
from postgres import PASSWORD
from runs import Repo

DAILY = rs.PartitionsDefinition.daily(datetime(2024, 1, 1))
WINDOWED = {"mode": "incremental", "primary_key": ["id"], "update_key": "at"}


def load(pair, replication, times=1, **options):
    repo = pair.repo(replication, **options)
    for _ in range(times):
        repo.run().ok()


def load_elsewhere(pair, replication, times):
    """As on another machine, which shares no lock with us."""
    import tempfile

    tempfile.tempdir = tempfile.mkdtemp()
    together(4)
    load(pair, replication, times)


def together(parties):
    """Wait until this many processes have arrived."""
    Path(f"ready-{os.getpid()}").touch()
    while len(list(Path().glob("ready-*"))) < parties:
        time.sleep(0.001)


def load_days(pair, *days):
    repo = pair.repo(config("app.events", WINDOWED), partitions_def=DAILY)
    together(4)
    for day in days:
        repo.run(partition=f"2024-01-0{day}").ok()


def code_version():
    print(SlingReplication("r.yaml").output_defs[0].code_version)


def run_in_workers(pair):
    connection = SlingConnection(
        name="TGT",
        type="postgres",
        host="127.0.0.1",
        port=pair.target.port,
        user="loader",
        password=PASSWORD,
        database=SecretStr(pair.target.name),
        sslmode="disable",
    )
    source = SlingConnection(name="SRC", url=pair.source.url)
    sling = SlingResource(connections=[source, connection], max_workers=2)
    options = {"partitions_def": DAILY, "resource_key": "copier"}
    leak = {"sql": f"select '{pair.target.name}'::int", "object": "raw.leak"}
    between = "at >= '{partition_start}' and at < '{partition_end}'"
    day = {"sql": f"select * from app.events where {between}", "object": "raw.day_{partition_key}"}
    closed_over = SlingReplication(config({"app.accounts": None, "leak": leak, "day": day}))

    @closed_over.assets(partitions_def=DAILY, retry=rs.RetryPolicy(1))
    def by_hand(context: rs.AssetExecutionContext, copier: SlingResource):
        yield from copier.replicate(context, closed_over)

    events = sling_assets(sling.expand(SlingReplication(config("app.ev*", WINDOWED))), **options)
    described = sling_assets(config("app.invoices"), describe=True, **options)
    repo = Repo(
        by_hand, events, described, resources={"copier": sling}, executor=rs.Executor.parallel(2)
    )
    outcome = repo.run(partition="2024-01-02")
    rows = {"app.accounts": 3, "app.events": 2, "app.invoices": 5, "day": 2}
    assert outcome.each("sling/rows_written") == rows, outcome.error
    assert outcome.each("sling/total_rows") == {"app.invoices": 5}
    assert list(outcome.failed) == ["raw.leak"]
    assert '"***"' in outcome.error
    assert pair.target.name not in outcome.error + outcome.log
    assert pair.ids("events") == pair.ids('"day_2024-01-02"') == [200, 223]
    repo.act("full_refresh", "app.events").ok()


def define_and_watch():
    seen = []
    watched = ("subprocess.", "os.posix_spawn", "os.system", "socket.")
    sys.addaudithook(lambda event, _: event.startswith(watched) and seen.append(event))
    sling = SlingResource(connections=[SlingConnection(name="SRC", url="sqlite:///nowhere.db")])
    rs.CodeRepository([sling_assets(config("app.* other.a"))], resources={"sling": sling})
    assert seen == []
    assert not {"sling", "sling_linux_amd64"} & set(sys.modules)  # `import sling` downloads


def count_workers(pair):
    assets = [sling_assets(config({name: {"sql": "select 1 id"}})) for name in "abc"]
    executor = rs.Executor.parallel(max_workers=2)
    Repo(*assets, resources={"sling": pair.sling()}, executor=executor).run().ok()
    workers = subprocess.run(
        ["pgrep", "-cP", str(os.getpid()), "-f", "popen_loky"], capture_output=True
    )
    Path("workers").write_bytes(workers.stdout.strip())
