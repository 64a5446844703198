"""A throwaway Postgres server. Identical in both packages."""

import glob
import os
import shutil
import socket
import subprocess
import tempfile
import time
import uuid
from contextlib import closing, contextmanager

import psycopg2
import pytest

PASSWORD = "tr0ub4dor-3"
TEMP = tempfile.gettempdir()  # before any test has its own


def find_binaries():
    found = [shutil.which("initdb"), *sorted(glob.glob("/usr/lib/postgresql/*/bin/initdb"))]
    initdb = next(filter(None, found), None)
    return initdb and os.path.dirname(os.path.realpath(initdb))


def free_port():
    with socket.socket() as probe:
        probe.bind(("127.0.0.1", 0))
        return probe.getsockname()[1]


def wait_for(condition, seconds=60):
    deadline = time.monotonic() + seconds
    while not (value := condition()):
        assert time.monotonic() < deadline, "timed out"
        time.sleep(0.02)
    return value


@contextmanager
def server(binaries):
    """Yields the server's first database."""
    folder, port = tempfile.mkdtemp(prefix="postgres-", dir=TEMP), free_port()
    user = "nobody" if os.geteuid() == 0 else None  # Postgres refuses to run as root
    if user:
        shutil.chown(folder, user)

    def run(program, *arguments):
        command = [os.path.join(binaries, program), "-D", f"{folder}/data", *arguments]
        subprocess.run(command, user=user, cwd=folder, check=True, stdout=subprocess.DEVNULL)

    run("initdb", "--auth=trust", "--username=loader", "--encoding=UTF8", "--no-locale", "-N")
    options = f"-p {port} -h 127.0.0.1 -k {folder} -F -c max_connections=300 -c timezone=Asia/Tokyo"
    run("pg_ctl", "start", "-o", options, "-l", f"{folder}/log")
    try:
        yield Database(port, "postgres")
    finally:
        run("pg_ctl", "stop", "-m", "immediate")
        shutil.rmtree(folder)


class Database:
    def __init__(self, port, name):
        self.port, self.name = port, name
        self.url = f"postgresql://loader:{PASSWORD}@127.0.0.1:{port}/{name}?sslmode=disable"

    def connect(self):
        return closing(psycopg2.connect(self.url))

    def query(self, sql):
        with self.connect() as connection, connection.cursor() as cursor:
            connection.autocommit = True
            cursor.execute(sql)
            return cursor.fetchall() if cursor.description else None

    def create(self):
        name = f"test_{uuid.uuid4().hex}"
        self.query(f"create database {name}")
        return Database(self.port, name)

    def cut_connections(self):
        others = f"datname = '{self.name}' and pid <> pg_backend_pid()"
        return self.query(f"select pg_terminate_backend(pid) from pg_stat_activity where {others}")

    def waiting(self, event):
        """How many sessions wait for this kind of event, such as Lock or PgSleep."""
        where = f"datname = '{self.name}' and '{event}' in (wait_event, wait_event_type)"
        return self.query(f"select count(*) from pg_stat_activity where {where}")[0][0]


@pytest.fixture(scope="session")
def postgres_server():
    if not (binaries := find_binaries()):
        stop = pytest.fail if os.environ.get("CI") == "true" else pytest.skip
        stop("Postgres is not installed: initdb is neither on PATH nor in /usr/lib/postgresql")
    with server(binaries) as database:
        yield database


@pytest.fixture
def pg(postgres_server):
    """An empty database."""
    return postgres_server.create()
