"""Times each contestant in its own environment, checks the rows, and prints a table."""

import argparse
import json
import os
import re
import sqlite3
import subprocess
import sys
import tempfile
import time
from contextlib import suppress
from functools import partial
from importlib.resources import files
from itertools import product
from pathlib import Path

import duckdb
from sling_linux_amd64 import SLING_BIN

from cases import FEATURES, GOALS, GROWTH, IMPORTS, WITH_RIVALS
from compare import HEADER, compare

HERE = Path(__file__).resolve().parent
PACKAGES = HERE.parent / "packages"
sys.path.append(str(PACKAGES / "rivers-sling/tests"))

import mariadb  # noqa: E402
import postgres  # noqa: E402

TOOLS = [
    "dlt[duckdb,postgres,parquet,sql_database]==1.31.*",
    "duckdb==1.5.5",
    "psycopg[binary]",
    "pymysql",
    "numpy",
    "sling",
]
ENVIRONMENTS = {
    "bare": TOOLS,
    "ours": [*TOOLS, "--reinstall-package=rivers-dlt", "--reinstall-package=rivers-sling"]
    + [str(package) for package in PACKAGES.iterdir()],
    "bundled": [*TOOLS, "pyyaml", "rivers==0.6.*"],
    "dagster": [*TOOLS, "dagster-dlt", "dagster-sling"],
}
QUIET = {
    "RUNTIME__DLTHUB_TELEMETRY": "false",
    "SLING_DISABLE_TELEMETRY": "true",
    "DAGSTER_DISABLE_TELEMETRY": "true",
    "HTTPS_PROXY": "http://127.0.0.1:9",
    "SLING_BINARY": SLING_BIN,
    "DUCKDB_PATH": str(files("duckdb_cli") / "duckdb"),
}


class Bench:
    def __init__(self, environments, servers):
        self.environments, self.servers, self.sources = environments, servers, {}

    def measure(self, tool, contestant, case):
        work = {"tables": 1, "into": "postgres"} | case
        with tempfile.TemporaryDirectory() as folder:
            link_extensions(folder)
            work["target"], work["dataset"], query = self.target(tool, work["into"], folder)
            if tool == "sling" or "backend" in work:
                work["source"] = self.source(work["tables"], work["rows"]).url
            Path(folder, "replication.yaml").write_text(json.dumps(replication(work)))
            start = partial(self.start, tool, contestant, folder)
            if "then" in work:
                write_files(work, folder)
                finish([start(work | {"then": None})], folder)
            write_files(work, folder)  # anew, as a delivery would
            parts = [work]
            if "days" in work and contestant == "ours":
                parts = [work | {"days": work["days"][n::4]} for n in range(4)]
            figures = finish(list(map(start, parts)), folder)
            if work.get("then") == "drop":
                assert not query("select 1 from pg_tables where tablename like 't_'")
                return figures
            for n in range(work["tables"]):
                counts = query(f"select count(*), count(distinct id) from {work['dataset']}.t{n}")
                assert list(counts) == [(work["rows"], work["rows"])]
        return figures if tool == "dlt" else {"run": figures["run"]}

    def start(self, tool, contestant, folder, work):
        command = [
            self.environments / contestant / "bin/python",
            HERE / f"load_{tool}.py",
            contestant,
        ]
        own = {"HOME": folder, "SLING_HOME_DIR": folder, "WORK": json.dumps(work)}
        with Path(folder, "log").open("a") as log:
            return subprocess.Popen(
                command,
                cwd=folder,
                env=os.environ | QUIET | own,
                stdout=subprocess.PIPE,
                stderr=log,
            )

    def target(self, tool, kind, folder):
        """Its address, the dataset, and a way to query it."""
        if kind in self.servers:
            database = self.servers[kind].create()
            if kind == "postgres":
                return database.url, "raw", database.query
            url = (
                database.url.replace("mysql:", "mysql+pymysql:") if tool == "dlt" else database.url
            )
            return url, database.name, database.query
        if kind in ("csv", "files"):
            read = (
                rf"'{folder}/out/\1.csv'" if kind == "csv" else rf"read_json('{folder}/out/\1/*')"
            )
            in_files = partial(re.sub, r"out\.(\w+)", read)
            return f"file://{folder}", "out", lambda sql: duckdb.sql(in_files(sql)).fetchall()
        path = f"{folder}/bench.{kind}"
        connect = (sqlite3 if kind == "sqlite" else duckdb).connect
        addresses = {("dlt", "duckdb"): "bench.duckdb", ("dlt", "sqlite"): f"sqlite:///{path}"}
        address = addresses.get((tool, kind), f"{kind}://{path}")
        return address, "main", lambda sql: connect(path).execute(sql).fetchall()

    def source(self, tables, rows):
        if (tables, rows) not in self.sources:
            source = self.sources[tables, rows] = self.servers["postgres"].create()
            for n in range(tables):
                source.query(
                    f"create table t{n} as select id, md5(id::text) as name, "
                    "(id / 7.0)::numeric(12, 2) as price, now() as at, true as ok "
                    f"from generate_series(1, {rows}) id"
                )
        return self.sources[tables, rows]

    def time_import(self, tool, contestant):
        """Ours without rivers' own."""
        first, module = (
            ("rivers", f"rivers.integrations.{tool}") if contestant == "ours" else ("os", tool)
        )
        code = f"import {first}, time; t = time.time(); import {module}; print(time.time() - t)"
        command = [self.environments / contestant / "bin/python", "-c", code]
        return {"run": float(subprocess.check_output(command, env=os.environ | QUIET))}

    def contestants(self, name, case):
        if name in IMPORTS:
            return {who: partial(self.time_import, case, who) for who in ("bare", "ours")}
        measure = partial(self.measure, "dlt" if "dlt" in name else "sling")
        if name in GROWTH:
            sizes = (case["rows"] // 10, case["rows"])
            return {str(rows): partial(measure, "ours", case | {"rows": rows}) for rows in sizes}
        names = list(ENVIRONMENTS)[: None if name in WITH_RIVALS else 2]
        return {contestant: partial(measure, contestant, case) for contestant in names}


def replication(work):
    defaults = {"mode": "full-refresh", "object": f"{work['dataset']}.{{stream_table}}"}
    if work.get("incremental"):
        defaults |= {"mode": "incremental", "primary_key": ["id"], "update_key": "id"}
    if work["into"] in ("sqlite", "mysql"):  # their bulk loads need further programs
        defaults["target_options"] = {"use_bulk": False}
    if work["into"] == "csv":
        defaults["object"] = "out/{stream_table}.csv"
    names = ["*"] if work.get("wildcard") else [f"t{n}" for n in range(work["tables"])]
    streams = {f"public.{n}": {"sql": f"select * from {n}"} if "sql" in work else {} for n in names}
    if "from" in work:
        streams = {f"file://in/{name}.{work['from']}": {} for name in names}
        if "parts" in work:
            streams = {f"file://in/{name}/": {"object": f"raw.{name}"} for name in names}
        defaults["source_options"] = {"flatten": True} if work["from"] == "jsonl" else {}
        defaults["object"] = defaults["object"].replace("stream_table", "stream_file_name")
    source = "LOCAL" if "from" in work else "SRC"
    target = "LOCAL" if work["into"] == "csv" else "TGT"
    return {"source": source, "target": target, "defaults": defaults, "streams": streams}


def link_extensions(home):
    """Where sling's DuckDB would otherwise download them."""
    (extensions := Path(home, ".duckdb/extensions/v1.5.5/linux_amd64")).mkdir(parents=True)
    for name in ("json", "httpfs"):
        extension = next(Path(str(files(f"duckdb_extension_{name}"))).rglob("*.duckdb_extension"))
        (extensions / extension.name).symlink_to(extension)


def write_files(work, folder):
    for n, part in product(range(work["tables"] * ("from" in work)), range(work.get("parts", 1))):
        path = Path(folder, "in", f"t{n}/p{part}" if "parts" in work else f"t{n}")
        path.parent.mkdir(parents=True, exist_ok=True)
        duckdb.sql(
            "copy (select id, 'row ' || id as name, (id / 7)::decimal(12, 2) as price, "
            f"""'{work.get("at", "2025-01-01 10:00:00")}' as "at" """
            f"from range({part}, {work['rows']}, {work.get('parts', 1)}) t(id)) "
            f"to '{path}.{work['from']}'"
        )


def finish(processes, folder):
    """Seconds, and the peaks of memory and of dlt's working directory in MB."""
    began, disk = time.time(), 0
    while any(process.poll() is None for process in processes):
        disk = max(disk, size_of(Path(folder, "work")))
        with suppress(subprocess.TimeoutExpired):
            next((p for p in processes if p.poll() is None), processes[0]).wait(0.5)
    whole = time.time() - began
    assert not any(p.returncode for p in processes), Path(folder, "log").read_text()[-3000:]
    own = [json.loads(process.stdout.readlines()[-1]) for process in processes]
    return {
        "run": max(part["ended"] for part in own) - min(part["began"] for part in own),
        "process": whole,
        "memory": max(part["memory"] for part in own),
        "disk": max(disk, size_of(Path(folder, "work"))) / 1e6,
    }


def size_of(folder):
    sizes = {}
    for parent, _, names in os.walk(folder):
        for name in names:
            with suppress(OSError):
                status = Path(parent, name).stat()
                sizes[status.st_ino] = status.st_size
    return sum(sizes.values())


def main():
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("cases", nargs="*", help="prefixes of the cases to run")
    parser.add_argument("--environments", type=Path, required=True)
    parser.add_argument("--rounds", type=int, default=2)
    options = parser.parse_args()
    for name, requirements in ENVIRONMENTS.items():
        folder, uv = options.environments / name, [sys.executable, "-m", "uv", "--quiet"]
        subprocess.run([*uv, "venv", "--allow-existing", "-p", sys.executable, folder], check=True)
        install = ["pip", "install", "--compile-bytecode", "-p", folder, *requirements]
        subprocess.run([*uv, *install], check=True)

    print(HEADER)
    with (
        postgres.server(postgres.find_binaries()) as pg,
        mariadb.server(mariadb.find_server()) as my,
    ):
        bench = Bench(options.environments.resolve(), {"postgres": pg, "mysql": my})
        for name, case in (GOALS | FEATURES | IMPORTS | GROWTH).items():
            if name.startswith(tuple(options.cases or [""])):
                rounds = 1 if name in GROWTH else options.rounds
                compare(name, bench.contestants(name, case), rounds)


if __name__ == "__main__":
    main()
