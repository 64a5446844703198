"""The same truth on one machine, in workers and in pods."""

from pathlib import Path

import pytest

from loads import config
from runs import finish, spawn


@pytest.mark.parametrize("scenario", ["a_failure", "a_slow_output", "kills", "features"])
def test_in_pods(pair, scenario):
    finish(spawn("pods", "play()", TEST_PAIR=repr(pair), TEST_SCENARIO=scenario))


@pytest.mark.parametrize("executor", ["kubernetes", "parallel"])
def test_drift_and_reads(pair, executor):
    settings = {"TEST_SCENARIO": "drift_and_reads", "TEST_EXECUTOR": executor}
    finish(spawn("pods", "play()", TEST_PAIR=repr(pair), **settings))


@pytest.mark.timeout(600)
@pytest.mark.parametrize("count", [140, pytest.param(1000, marks=pytest.mark.long)])
def test_many_outputs(pair, count):
    streams = {f"t{n}": {"sql": f"select {n} id"} for n in range(count)}
    assert len(pair.run(config(streams), max_workers=4).ok().green) == count
    every = " union all ".join(f"select id from raw.t{n}" for n in range(count))
    assert sorted(pair.target.query(every)) == [(n,) for n in range(count)]


def test_max_workers_holds(pair):
    finish(spawn("jobs", f"count_workers(jobs.{pair!r})"))
    assert pair.counts() == dict.fromkeys("abc", 1)
    assert Path("workers").read_text() == "2"
