"""Random faults against a source that grows and changes. Each green output must be exact.

A seed fixes the selections, the faults and their delays, but not where a delay lands.
"""

import json
import os
import random
import signal
import tempfile
from collections import Counter
from concurrent.futures import ThreadPoolExecutor
from contextlib import suppress
from dataclasses import dataclass
from pathlib import Path

import rivers as rs

import faults
from postgres import wait_for
from test_safety import slings

KEY = {"primary_key": ["id"]}
STREAMS = {
    "refreshed": {"mode": "full-refresh"},
    "truncated": {"mode": "truncate"},
    "upserted": {"mode": "incremental", "update_key": "v", **KEY},
    "appended": {"mode": "incremental", "update_key": "id"},
    "ranged": {"mode": "backfill", "update_key": "id", "source_options": {"range": "0,999"}, **KEY},
    "snapshots": {"mode": "snapshot"},
}


def content(table, now):
    """The source's rows in round `now`. `v` is the round in which a row last changed."""
    if table == "appended":
        return [(n, n // 2) for n in range(2, 2 * now + 2)]
    if table in ("upserted", "ranged"):
        return [(n, max(now - (now + n) % 3, 5 * n - 10)) for n in range(3 + now // 5)]
    return [(n, now) for n in range(2 + now % 3)]


def load(begin, route, machine, selection):
    tempfile.tempdir = machine
    streams = {f"S.{name}": settings for name, settings in STREAMS.items()}
    repo = route.repo(streams, retry=rs.RetryPolicy(1))
    begin()
    outcome = repo.run(*(f"public.{table}" for table in selection))
    return [name.removeprefix("public.") for name in outcome.green], outcome.error, outcome.log


def kill_slings(worker, *, with_worker):
    """Only those of this worker, and only if it has one."""
    guards = {pid for pid in slings() if parent_of(pid) == worker}
    victims = [pid for pid in slings() if parent_of(pid) in guards]
    for pid in [*victims, *guards, worker] if with_worker and victims else victims:
        with suppress(ProcessLookupError):
            os.kill(pid, signal.SIGKILL)
    return victims


def parent_of(pid):
    with suppress(OSError):
        return int(Path(f"/proc/{pid}/stat").read_text().rpartition(")")[2].split()[1])


@dataclass(frozen=True)
class Turn:
    machine: str
    selection: list
    fault: str
    table: str
    delay: float


class Soak:
    def __init__(self, route, at_once, seed):
        self.route, self.at_once = route, at_once
        self.random = random.Random(f"{seed} {route.target.kind} {at_once}")
        self.machines = [tempfile.mkdtemp(), tempfile.mkdtemp()]
        self.now, self.seconds = 0, 1.0
        self.struck, self.checked = Counter(), 0
        route.source.query("create table data (name text, id int, v int, divisor int)")
        for name in STREAMS:
            view = f"select id, v / divisor as v from data where name = '{name}'"
            route.source.query(f"create view {name} as {view}")
        faults.preload("soak", "test_locks")

    def run(self, count):
        while self.struck.total() < count:
            self.round(self.choose_turns())
        self.round([Turn(self.machines[0], list(STREAMS), "none", "", 0)])
        if self.route.target.server:  # each load sweeps up after those before it
            assert self.route.target.tables() == set(STREAMS)

    def choose_turns(self):
        kinds = ["SIGKILL", "SIGTERM", "kill all", "kill all", "kill sling", "source", "none"]
        kinds += ["cut", "cut"] * bool(self.route.target.server)
        return [
            Turn(
                machine,
                selection := self.random.sample(list(STREAMS), self.random.randint(1, 4)),
                self.random.choice(kinds),
                self.random.choice(selection),
                self.random.random(),
            )
            for machine in (self.machines if self.at_once else [self.random.choice(self.machines)])
        ]

    def round(self, turns):
        self.now += 1
        broken = {turn.table for turn in turns if turn.fault == "source"}
        rows = [
            (name, *row, int(name not in broken))
            for name in STREAMS
            for row in content(name, self.now)
        ]
        self.route.source.query(f"truncate data; insert into data values {str(rows)[1:-1]}")
        with ThreadPoolExecutor(2) as pool:
            endings = list(pool.map(self.play, turns))
        wait_for(lambda: not slings())
        greens = Counter(table for ending in endings for table in (ending.result or [[]])[0])
        for turn, ending in zip(turns, endings, strict=True):
            green, error, _ = ending.result or ([], "", "")
            if ending.was_struck or (turn.fault == "source" and "division by zero" in error):
                self.struck[turn.fault] += 1
            if all(other.fault == "none" for other in turns):
                assert len(green) == len(turn.selection), f"round {self.now}: {error}"
        for table, count in greens.items():
            self.check(table, count, sum(table in turn.selection for turn in turns), turns)

    def play(self, turn):
        strikes = {
            "SIGKILL": faults.send("SIGKILL"),
            "SIGTERM": faults.send("SIGTERM"),
            "kill all": lambda pid: kill_slings(pid, with_worker=True),
            "kill sling": lambda pid: kill_slings(pid, with_worker=False),
            "cut": lambda _: self.route.target.server.cut_connections(),
        }
        arguments, strike = (self.route, turn.machine, turn.selection), strikes.get(turn.fault)
        ending = faults.run(load, *arguments, strike=strike, delay=turn.delay * self.seconds)
        if ending.result and not ending.result[1]:
            self.seconds = (self.seconds + ending.seconds) / 2
        return ending

    def check(self, table, greens, runs, turns):
        where, expected = f"round {self.now}, {table}, {turns}", content(table, self.now)
        is_replaced = table in ("refreshed", "truncated")
        if is_replaced and greens < runs and self.route.target.kind == "mariadb":
            return  # a later run that failed may have emptied it, since DDL commits there
        condition = f"where v = {self.now}" if table == "snapshots" else ""
        rows = self.route.target.query(f"select id, v from S.{table} {condition} order by 1, 2")
        copies = range(greens, runs + 1) if table == "snapshots" else [1]
        assert rows in [sorted(expected * n) for n in copies], where
        self.checked += greens

    def summary(self):
        return json.dumps({"faults": self.struck, "green outputs checked": self.checked})
