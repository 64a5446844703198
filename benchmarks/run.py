"""Times each contestant in its own environment, checks the rows, and prints a table."""

import argparse
import json
import os
import subprocess
import sys
import tempfile
import time
from functools import partial
from pathlib import Path

import duckdb
from sling_linux_amd64 import SLING_BIN

from compare import HEADER, compare

HERE = Path(__file__).resolve().parent
PACKAGES = HERE.parent / "packages"
sys.path.append(str(PACKAGES / "rivers-sling/tests"))

import postgres  # noqa: E402

TOOLS = ["dlt[duckdb]==1.31.*", "sling", "pyyaml"]
ENVIRONMENTS = {
    "bare": TOOLS,
    "ours": [*TOOLS, "--reinstall-package=rivers-dlt", "--reinstall-package=rivers-sling"]
    + [str(package) for package in PACKAGES.iterdir()],
    "bundled": [*TOOLS, "rivers==0.6.*"],
    "dagster": [*TOOLS, "dagster-dlt", "dagster-sling"],
}
# These goals lie within the noise of one round.
ROUNDS = {"sling-large-tables": 40, "dlt-rows": 120, "dlt-resources": 60}
QUIET = {
    "RUNTIME__DLTHUB_TELEMETRY": "false",
    "SLING_DISABLE_TELEMETRY": "true",
    "DAGSTER_DISABLE_TELEMETRY": "true",
    "HTTPS_PROXY": "http://127.0.0.1:9",
    "SLING_BINARY": SLING_BIN,
}


class Bench:
    def __init__(self, environments, server):
        self.environments, self.server, self.sources = environments, server, {}

    def start(self, contestant, folder, script, *arguments, **variables):
        """The seconds of the script's whole process, and the figures that it wrote."""
        name = "ours" if contestant == "define" else contestant
        python = self.environments / name / "bin/python"
        command = [python, HERE / script, contestant, *map(str, arguments)]
        variables = os.environ | QUIET | {"SLING_HOME_DIR": folder} | variables
        began = time.perf_counter()
        done = subprocess.run(command, cwd=folder, env=variables, capture_output=True, text=True)
        seconds = time.perf_counter() - began
        assert done.returncode == 0, done.stderr[-3000:]
        return seconds, json.loads(Path(folder, "figures.json").read_text())

    def dlt(self, contestant, resources, rows):
        with tempfile.TemporaryDirectory() as folder:
            seconds, phases = self.start(contestant, folder, "load_dlt.py", resources, rows)
            if contestant == "define":
                return {"seconds": phases["define"]}
            with duckdb.connect(f"{folder}/bench.duckdb") as loaded:
                check(lambda sql: loaded.sql(sql).fetchall(), resources, rows)
        return {"seconds": seconds, **phases, "the rest": seconds - sum(phases.values())}

    def sling(self, contestant, tables, rows, workers=1, memory=False, **variables):
        target = self.server.create()
        variables |= {"SOURCE_URL": self.source(tables, rows).url, "TARGET_URL": target.url}
        streams = {f"public.t{n}": {"object": f"raw.t{n}"} for n in range(tables)}
        config = {"source": "SRC", "target": "TGT", "defaults": {"mode": "full-refresh"}}
        with tempfile.TemporaryDirectory() as folder:
            Path(folder, "replication.yaml").write_text(json.dumps(config | {"streams": streams}))
            _, figures = self.start(contestant, folder, "load_sling.py", workers, **variables)
        if contestant != "define" and "SLING_BINARY" not in variables:
            check(target.query, tables, rows)
        self.server.query(f"drop database {target.name} with (force)")
        megabytes = figures.pop("megabytes")
        return {"megabytes": megabytes} if memory else figures

    def chatter(self, lines):
        """The real sling cannot be made to print this much."""
        with tempfile.TemporaryDirectory() as folder:
            say = "echo 5:00PM INF"
            (fake := Path(folder, "sling")).write_text(
                f"#!/bin/sh\n{say} '[1 / 1] running stream t0'\n"
                f"yes 5:00PM INF {'chatter ' * 12} | head -n {lines}\n{say} execution succeeded\n"
            )
            fake.chmod(0o755)
            return self.sling("ours", 1, 20, memory=True, SLING_BINARY=str(fake))

    def source(self, tables, rows):
        if (tables, rows) not in self.sources:
            source = self.sources[tables, rows] = self.server.create()
            for n in range(tables):
                source.query(
                    f"create table t{n} as select id, md5(id::text) as name, id / 7.0 as price, "
                    f"now() as at, true as ok from generate_series(1, {rows}) id"
                )
        return self.sources[tables, rows]

    def cases(self):
        def everyone(measure, *arguments):
            return {name: partial(measure, name, *arguments) for name in ENVIRONMENTS}

        def scaling(measure, contestant, rows):
            return {str(n): partial(measure, contestant, n, rows) for n in (100, 1000)}

        memory = partial(self.sling, "ours", 1, memory=True)
        return {
            "sling-small-tables": everyone(self.sling, 200, 20)
            | {"ours, 4 workers": partial(self.sling, "ours", 200, 20, 4)},
            "sling-large-tables": everyone(self.sling, 12, 100_000),
            "sling-scaling": scaling(self.sling, "ours", 20),
            "dlt-rows": everyone(self.dlt, 5, 20_000),
            "dlt-resources": everyone(self.dlt, 100, 10),
            "define-streams": scaling(self.sling, "define", 20),
            "define-resources": scaling(self.dlt, "define", 1),
            "memory-rows": {str(n): partial(memory, n) for n in (100_000, 1_000_000)},
            "memory-log": {str(n): partial(self.chatter, n) for n in (100_000, 1_000_000)},
        }


def check(query, tables, rows):
    for n in range(tables):
        assert query(f"select count(*), count(distinct id) from raw.t{n}") == [(rows, rows)]


def main():
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("cases", nargs="*", help="prefixes of the cases to run")
    parser.add_argument("--environments", type=Path, required=True)
    parser.add_argument("--rounds", type=int)
    options = parser.parse_args()
    for name, requirements in ENVIRONMENTS.items():
        folder, uv = options.environments / name, [sys.executable, "-m", "uv", "--quiet"]
        subprocess.run([*uv, "venv", "--allow-existing", "-p", sys.executable, folder], check=True)
        install = ["pip", "install", "--compile-bytecode", "-p", folder, *requirements]
        subprocess.run([*uv, *install], check=True)

    print(HEADER)
    with postgres.server(postgres.find_binaries()) as server:
        for case, measures in Bench(options.environments.resolve(), server).cases().items():
            if case.startswith(tuple(options.cases or [""])):
                compare(case, measures, options.rounds or ROUNDS.get(case, 3))


if __name__ == "__main__":
    main()
