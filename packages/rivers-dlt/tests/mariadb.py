"""A throwaway MariaDB server. Identical in both packages."""

import os
import shutil
import subprocess
import tempfile
import uuid
from contextlib import closing, contextmanager, suppress
from urllib.parse import urlsplit

import pymysql
import pytest
from pymysql.constants import CLIENT

from postgres import PASSWORD, TEMP, free_port, wait_for


def find_server():
    return shutil.which("mariadbd", path=f"{os.environ['PATH']}:/usr/sbin")


@contextmanager
def server(binary):
    """Yields the server's first database."""
    folder, port = tempfile.mkdtemp(prefix="mariadb-", dir=TEMP), free_port()
    common = [
        "--no-defaults",
        f"--datadir={folder}/data",
        f"--tmpdir={folder}",
        "--innodb-log-file-size=8M",
    ]
    common += ["--user=root"] if os.geteuid() == 0 else []
    quiet = {"stdout": subprocess.DEVNULL, "stderr": subprocess.DEVNULL}
    subprocess.run(["mariadb-install-db", *common, "--skip-test-db"], check=True, **quiet)
    with open(f"{folder}/init.sql", "w") as file:
        file.write(f"grant all on *.* to loader@'127.0.0.1' identified by '{PASSWORD}';\n")
    options = (
        f"--port={port} --bind-address=127.0.0.1 --socket={folder}/socket --skip-name-resolve "
        f"--init-file={folder}/init.sql --default-time-zone=-05:00 --character-set-server=utf8mb4 "
        "--innodb-flush-log-at-trx-commit=0 --debug-no-sync --max-connections=300"
    )
    with subprocess.Popen([binary, *common, *options.split()], **quiet) as process:
        try:
            database = MariaDatabase(port, "mysql")
            wait_for(database.answers)
            yield database
        finally:
            process.kill()
    shutil.rmtree(folder)


class MariaDatabase:
    def __init__(self, port, name):
        self.port, self.name = port, name
        self.url = f"mysql://loader:{PASSWORD}@127.0.0.1:{port}/{name}"

    @classmethod
    def at(cls, url):
        return cls(urlsplit(url).port, urlsplit(url).path[1:])

    def connect(self):
        login = {"user": "loader", "password": PASSWORD, "database": self.name}
        flags = {"autocommit": True, "client_flag": CLIENT.MULTI_STATEMENTS, "ssl_disabled": True}
        return closing(pymysql.connect(host="127.0.0.1", port=self.port, **login, **flags))

    def answers(self):
        with suppress(pymysql.OperationalError):
            return self.query("select 1")

    def query(self, sql):
        with self.connect() as connection, connection.cursor() as cursor:
            cursor.execute(sql)
            rows = list(cursor.fetchall()) if cursor.description else None
            while cursor.nextset():
                pass
            return rows

    def create(self):
        name = f"test_{uuid.uuid4().hex[:16]}"
        self.query(f"create database {name}")
        return MariaDatabase(self.port, name)

    def sessions(self, condition="true"):
        others = f"db = '{self.name}' and id <> connection_id() and {condition}"
        listed = self.query(f"select id from information_schema.processlist where {others}")
        return [number for (number,) in listed]

    def cut_connections(self):
        cut = []
        for number in self.sessions():
            with suppress(pymysql.MySQLError):  # it has just ended
                cut.append(self.query(f"kill {number}"))
        return cut


@pytest.fixture(scope="session")
def mariadb_server():
    if not (binary := find_server()):
        stop = pytest.fail if os.environ.get("CI") == "true" else pytest.skip
        stop("MariaDB is not installed: mariadbd is neither on PATH nor in /usr/sbin")
    with server(binary) as database:
        yield database


@pytest.fixture
def maria(mariadb_server):
    """An empty database."""
    return mariadb_server.create()
