"""Kills a run while dlt's own loader has rows that drift keeps from loading."""

import random
from pathlib import Path

import pytest
from rivers.integrations.dlt import dlt_assets

import faults
from runs import Repo
from soak import PRELOADED
from test_other_destinations import in_lake, lake
from warehouse import Queue, needs_abort, plain, source, upto


def load(begin, on_drift, rows=()):
    queue = Queue(rows)
    repo = Repo(dlt_assets(lambda: source(plain("q", queue.drain)), lake, on_drift=on_drift))
    begin()
    return bool(repo.run().failed)


@needs_abort
@pytest.mark.timeout(600)
@pytest.mark.parametrize("rounds", [2, pytest.param(40, marks=pytest.mark.long)])
def test_no_row_is_lost_or_repeated(rounds, monkeypatch):
    faults.preload(*PRELOADED)
    chance = random.Random(rounds)
    monkeypatch.setenv("DLT_DATA_DIR", str(Path("data").absolute()))
    assert not faults.run(load, "fail", [{"id": 1}]).result
    for number in range(2, rounds + 2):
        drifted = faults.run(load, "fail", [{"id": number, f"new_{number}": 1}])
        assert drifted.result
        for on_drift in ("fail", "warn"):
            delay = chance.uniform(0, drifted.seconds)
            faults.run(load, on_drift, strike=faults.send("SIGKILL"), delay=delay)
            assert on_drift == "warn" or number not in in_lake("q")
        assert not faults.run(load, "warn").result
        assert in_lake("q") == upto(number)
