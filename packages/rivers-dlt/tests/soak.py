"""Random faults against a source that grows and changes. Each green output must be exact.

A seed fixes the selections, the faults and their delays, but not where a delay lands.
"""

import json
import random
from collections import Counter
from concurrent.futures import ThreadPoolExecutor
from contextlib import suppress
from dataclasses import dataclass
from pathlib import Path
from unittest import mock

import dlt
import pyarrow as pa
from rivers.integrations.dlt import dlt_assets

import faults
import jobs
from runs import Repo
from warehouse import source

PRELOADED = ("rivers_dlt", "soak", "pandas", "sqlalchemy", "dlt.destinations.impl.duckdb.duck")
MODES = ["one disk", "fresh disks", "in turn", "at once"]
TABLES = ["events", "details", "frames", "users", "prices", "stock", "history", "queue"]
CURSORS = {"events": "id", "details": "id", "frames": "id", "users": "v"}


def content(table, now):
    """The source's rows in round `now`. `v` is the round in which a row last changed."""
    if table in ("events", "details", "frames", "queue"):
        return [{"id": n, "v": n // 2} for n in range(2, 2 * now + 2)]
    if table in ("stock", "history"):  # they shrink too
        return [{"id": n, "v": now - (now + n) % 2} for n in range(3 + now % 3)]
    return [{"id": n, "v": max(now - (now + n) % 3, 5 * n - 10)} for n in range(3 + now // 5)]


def take_from_queue(folder, taken):
    for message in sorted(Path(folder).glob("*.waiting")):
        with suppress(FileNotFoundError):  # the other machine was quicker
            message.rename(message.with_suffix(".taken"))
            taken.append(int(message.stem))
    return [{"id": n, "v": n // 2} for n in taken]


def build(now, queue, taken, broken):
    def pages(table):
        found = take_from_queue(queue, taken) if table == "queue" else content(table, now)
        for page in (found[:3], found[3:]):
            if table == "frames":
                yield pa.Table.from_pylist(page) if page else []
            else:
                new_column = {f"extra_{now // 7}": 1} if table != "history" else {}
                yield [row | {"tags": [row["v"]]} | _if_new(row, now, new_column) for row in page]
            if table == broken:
                raise ConnectionError("the source broke")

    def resource(table, disposition="append", key="id"):
        cursor = dlt.sources.incremental(CURSORS[table]) if table in CURSORS else None
        hints = {"write_disposition": disposition, "primary_key": key, "incremental": cursor}
        return dlt.resource(lambda: pages(table), name=table, **hints)

    events = resource("events")

    @dlt.transformer(data_from=events)
    def details(page):
        yield page

    return source(
        events,
        details,
        resource("frames"),
        resource("users", "merge"),
        resource("prices", "merge"),
        resource("stock", "replace"),
        resource("history", {"disposition": "merge", "strategy": "scd2"}, key=None),
        resource("queue"),
    )


def _if_new(row, now, columns):
    return columns if row["v"] == now else {}


def load(begin, machine, now, selection, queue, broken):
    taken = []

    def note_as_safe(original, *args, **named):
        batch = original(*args, **named)
        with open(f"{machine.folder}/safe", "a") as file:
            file.write("".join(f"{n}\n" for n in taken))
        return batch

    repo = Repo(dlt_assets(lambda: build(now, queue, taken, broken), machine.pipeline))
    # No load can save rows that were taken from a queue by an extraction that did not end.
    with (
        jobs.patch("rivers_dlt._run.held:HeldRows.add", note_as_safe),
        mock.patch("rivers_dlt._dlt.bulk.MIN_BYTES", now % 2 * 10**9),  # every other one in bulk
    ):
        begin()
        outcome = repo.run(*(f"shop_{table}" for table in selection))
    return outcome.versions, outcome.each("dlt/cursor"), outcome.error


@dataclass(frozen=True)
class Turn:
    machine: object
    selection: list
    fault: str
    table: str
    delay: float


class Soak:
    def __init__(self, house, server, mode, seed):
        self.house, self.server, self.mode = house, server, mode
        self.random = random.Random(f"{seed} {house.kind} {mode}")
        self.queue = Path(f"{house.folder}-queue")
        self.queue.mkdir(parents=True)
        self.now, self.seconds = 0, 0.5
        self.struck, self.checked = Counter(), 0
        self.seen = {}  # the rows of each output and data version
        faults.preload(*PRELOADED)

    def run(self, count):
        while self.struck.total() < count:
            self.round()
        for machine in (self.house, self.house.elsewhere()):
            self.round(Turn(machine, TABLES, "none", "", 0))

    def round(self, *turns):
        self.now += 1
        for row in content("queue", self.now)[-2:]:
            (self.queue / f"{row['id']}.waiting").touch()
        turns = turns or self.choose_turns()
        existing = self.house.tables()
        refused = {t.table for t in turns if t.fault == "refusal" and t.table in existing}
        for table in refused:
            self.house.refuse(table, f"{'value' if '__' in table else 'v'} = {self.now}")
        with ThreadPoolExecutor(2) as pool:
            endings = list(pool.map(self.play, turns))
        for table in refused:
            self.house.mend(table)
        for turn, ending in zip(turns, endings, strict=True):
            self.judge(turn, ending, is_calm=all(t.fault == "none" for t in turns))

    def choose_turns(self):
        machines = [self.house, self.house.elsewhere()]
        if self.mode == "fresh disks":
            self.house.lose_disk()
        if self.mode != "at once":
            machines = [self.random.choice(machines) if self.mode == "in turn" else self.house]
        kinds = ["SIGKILL"] * 3 + ["SIGTERM", "refusal", "refusal", "source", "none", "none"]
        turns = []
        for machine in machines:
            selection = self.random.sample(TABLES, self.random.randint(1, len(TABLES)))
            fault = self.random.choice(kinds + ["cut"] * 2 * bool(self.server))
            table = self.random.choice(selection)
            if fault == "refusal" and table != "frames":
                table += self.random.choice(["", "__tags"])
            # Most of the ways to go wrong lie late in a run.
            turns.append(Turn(machine, selection, fault, table, self.random.random() ** 0.6))
        return turns

    def play(self, turn):
        strike = None
        if turn.fault.startswith("SIG"):
            strike = faults.send(turn.fault)
        elif turn.fault == "cut":
            strike = lambda _: self.server.cut_connections()  # noqa: E731
        broken = turn.table if turn.fault == "source" else None
        arguments = (turn.machine, self.now, turn.selection, self.queue, broken)
        ending = faults.run(load, *arguments, strike=strike, delay=turn.delay * self.seconds)
        if ending.result and not ending.result[2]:
            self.seconds = (self.seconds + ending.seconds) / 2
        return ending

    def judge(self, turn, ending, *, is_calm):
        versions, cursors, error = ending.result or ({}, {}, "")
        where = f"round {self.now}, {turn}"
        signs = {"refusal": "refusal", "source": "the source broke"}
        if ending.was_struck or signs.get(turn.fault, "\0") in error:
            self.struck[turn.fault] += 1
        if is_calm:
            assert len(versions) == len(turn.selection), f"{where}: {error}"
        for output, version in versions.items():
            table = output.removeprefix("shop_")
            rows = self.check_rows(table, turn.machine, where)
            if table in CURSORS:
                last = max(row[CURSORS[table]] for row in content(table, self.now))
                assert cursors[output] == last, where
            if not (table == "queue" and self.mode == "at once"):  # the other may have added rows
                assert self.seen.setdefault((table, version), rows) == rows, where
            self.checked += 1

    def check_rows(self, table, machine, where):
        if table not in self.house.tables():
            assert table == "queue", where
            return []
        active = "where _dlt_valid_to is null" if table == "history" else ""
        rows = self.house.query(f"select id, v from raw.{table} {active} order by 1, 2")
        if table == "queue":
            ids, safe = [n for n, _ in rows], Path(machine.folder, "safe").read_text().split()
            assert len(set(ids)) == len(ids), where
            assert set(map(int, safe)) <= set(ids), where
        else:
            assert rows == [(row["id"], row["v"]) for row in content(table, self.now)], where
        if table == "history":
            assert not self.house.query("""
                select 1 from raw.history a join raw.history b on a.id = b.id and a.v < b.v
                where a._dlt_valid_to is null or a._dlt_valid_to > b._dlt_valid_from
            """), where
        if table != "frames":
            parents = self.house.query(f"select distinct _dlt_id, v from raw.{table}")
            children = self.house.query(f"select _dlt_parent_id, value from raw.{table}__tags")
            assert sorted(children) == sorted(parents), where
        return rows

    def summary(self):
        return json.dumps({"faults": self.struck, "green outputs checked": self.checked})
