"""Keeps runs apart. The system or the database frees each lock when its holder dies."""

import hashlib
import logging
import os
from collections.abc import Iterator
from contextlib import AbstractContextManager, ExitStack, contextmanager
from typing import Any

import dlt
from dlt.pipeline.exceptions import PipelineStepFailed
from filelock import BaseFileLock, FileLock, Timeout


def run_lock_path(pipelines_dir: str, name: str) -> str:
    # Beside the working directory, which dlt may wipe.
    return os.path.join(pipelines_dir, f"{name}.run.lock")


def folder_lock(pipelines_dir: str, name: str) -> BaseFileLock:
    """Held for the moments in which a working directory may be wiped or created."""
    return FileLock(os.path.join(pipelines_dir, f"{name}.folder.lock"))


def run_lock(pipeline: dlt.Pipeline, log: logging.Logger) -> AbstractContextManager[None]:
    """Hold the working directory."""
    path = run_lock_path(pipeline.pipelines_dir, pipeline.pipeline_name)
    return _file(path, f"pipeline {pipeline.pipeline_name}", log)


@contextmanager
def destination_lock(pipeline: dlt.Pipeline, log: logging.Logger) -> Iterator[None]:
    """Hold the Postgres dataset or the DuckDB file. Other destinations have no lock."""
    with ExitStack() as locks:
        try:
            client: Any = pipeline.destination_client()
            if client.config.destination_type == "postgres":
                locks.enter_context(_dataset(client.sql_client, log))
            elif client.config.destination_type == "duckdb":
                database = client.config.credentials.database
                if os.path.isdir(os.path.dirname(database or "")):
                    locks.enter_context(_file(f"{database}.lock", database, log))
        except Exception as error:
            # As from `Pipeline.run`, whose first contact with the destination is the sync.
            raise PipelineStepFailed(pipeline, "sync", None, error) from error  # type: ignore[arg-type]
        yield


@contextmanager
def _file(path: str, what: str, log: logging.Logger) -> Iterator[None]:
    lock = FileLock(path)
    try:
        held = lock.acquire(timeout=0)
    except Timeout:
        log.info("Waiting for another run that uses %s.", what)
        held = lock.acquire()
    with held:
        yield


@contextmanager
def _dataset(sql: Any, log: logging.Logger) -> Iterator[None]:
    digest = hashlib.sha256(f"rivers-dlt {sql.dataset_name}".encode()).digest()
    key = int.from_bytes(digest[:8], signed=True)
    with sql:
        # A transaction's lock, unlike a session's, also works through a connection pooler.
        sql.execute_sql(
            "BEGIN ISOLATION LEVEL READ COMMITTED; SET LOCAL lock_timeout = 0;"
            "SET LOCAL statement_timeout = 0; SET LOCAL idle_in_transaction_session_timeout = 0"
        )
        if not sql.execute_sql("SELECT pg_try_advisory_xact_lock(%s)", key)[0][0]:
            log.info("Waiting for another run that uses dataset %s.", sql.dataset_name)
            sql.execute_sql("SELECT pg_advisory_xact_lock(%s)", key)
        yield
