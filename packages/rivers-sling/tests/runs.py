"""Runs assets through rivers and reads back what it stored. Identical in both packages."""

import json
import os
import subprocess
import sys
from pathlib import Path

import rivers as rs
from rivers.testing import memory_storage


class Repo:
    def __init__(self, *assets, executor=None, storage=None, **options):
        executor = executor or rs.Executor.in_process()
        self.repo = rs.CodeRepository(assets=assets, default_executor=executor, **options)
        self.repo.resolve(storage or memory_storage())

    def run(self, *selection, partition=None, **options):
        key = partition and rs.PartitionKey.single(partition)
        result = self.repo.materialize(
            list(selection) or None, key, raise_on_error=False, **options
        )
        return Outcome(self.repo, result.run_id, result.failed_assets)

    def act(self, action, *selection, **options):
        result = self.repo.run_action(action, list(selection), raise_on_error=False, **options)
        return Outcome(self.repo, result.run_id, result.failed_assets)

    def backfill(self, *keys):
        """All keys in one run."""
        keys = [rs.PartitionKey.single(key) for key in keys]
        result = self.repo.backfill(partition_keys=keys, strategy=rs.BackfillStrategy.single_run())
        (run_id,) = result.run_ids
        events = self.repo.storage.get_events_for_run(run_id)
        failures = [(e.asset_key, str(e.metadata)) for e in events if e.event_type == "StepFailure"]
        return Outcome(self.repo, run_id, failures)

    def status(self, asset):
        return self.repo.storage.compute_staleness()[asset][0]


class Outcome:
    def __init__(self, repo, run_id, failures):
        events = repo.storage.get_events_for_run(run_id)
        logs = repo.storage.get_run_logs(run_id)
        done = [event for event in events if event.event_type == "Materialization"]
        self.failed = dict(failures)
        self.error = "\n".join(self.failed.values())
        self.green = {e.asset_key: {k: _plain(v) for k, v in e.metadata} for e in done}
        self.versions = {event.asset_key: event.data_version for event in done}
        self.log = "".join(log.logs or "" for log in logs)
        self.stored = repr(
            [self.failed, [event.metadata for event in events]]
            + [(log.logs, log.stdout, log.stderr, log.traceback) for log in logs]
        )

    def ok(self):
        assert not self.failed, self.error
        return self

    def each(self, key):
        return {name: metadata[key] for name, metadata in self.green.items() if key in metadata}


def _plain(stored):
    ((kind, content),) = json.loads(stored).items()
    return json.loads(content["value"]) if kind == "Json" else content["value"]


def spawn(module, call, **environment):
    """Start `module.call` of the tests' folder in a process of its own."""
    environment = {**os.environ, "PYTHONPATH": str(Path(__file__).parent), **environment}
    command = [sys.executable, "-c", f"import {module}; {module}.{call}"]
    pipes = {"stdout": subprocess.PIPE, "stderr": subprocess.STDOUT, "text": True}
    return subprocess.Popen(command, env=environment, **pipes)


def finish(process, status=0):
    output = process.communicate()[0]
    assert process.returncode == status, output
    return output
