"""The same truth on one machine, in workers and in pods."""

import time
from concurrent.futures import ThreadPoolExecutor
from pathlib import Path

import dlt
import pytest
import rivers as rs
from rivers._core import DevHost
from rivers.integrations.dlt import dlt_assets

import jobs
from runs import Repo, finish, spawn
from warehouse import Queue, assert_exact, plain, rows, source, upto


@pytest.mark.parametrize("scenario", ["a_failure", "a_slow_output", "kills", "features"])
def test_in_pods(post, scenario):
    finish(spawn("pods", "play()", TEST_ADDRESS=post.address, TEST_SCENARIO=scenario))


@pytest.mark.parametrize("executor", ["kubernetes", "parallel"])
@pytest.mark.parametrize("scenario", ["real_work", "tenants", "windows", "a_lost_table"])
def test_in_pods_and_in_workers(post, scenario, executor):
    post.query("create table kept as select 1 id; create table lost as table kept")
    settings = {"TEST_SCENARIO": scenario, "TEST_EXECUTOR": executor}
    finish(spawn("pods", "play()", TEST_ADDRESS=post.address, **settings))


@pytest.mark.parametrize("count", [140, pytest.param(1000, marks=pytest.mark.long)])
def test_many_outputs(post, count):
    def build():
        return source(*(plain(f"t{n}", lambda n=n: [{"id": n}]) for n in range(count)))

    assert len(post.with_actions(build).run().ok().green) == count
    every = " union all ".join(f"select id from raw.t{n}" for n in range(count))
    assert sorted(post.query(every)) == [(n,) for n in range(count)]


def test_max_workers_holds(post):
    finish(spawn("jobs", f"count_workers(jobs.{post!r})"))
    assert len({pid for name in "abc" for pid in post.ids(name)}) <= 2
    assert len(Path("workers").read_text().split()) == 2


class Cancelling:
    def __init__(self, house, build, monkeypatch):
        self.host = DevHost(str(Path("storage").resolve()))
        monkeypatch.setenv("RIVERS_SURREAL_ENDPOINT", self.host.endpoint)
        self.storage = rs.Storage.connect(self.host.endpoint)
        assets = dlt_assets(build, house.pipeline, retry=rs.RetryPolicy(3))
        self.repo = Repo(assets, storage=self.storage)

    def cancel(self, *_):
        with ThreadPoolExecutor(1) as pool:
            runs = pool.submit(self.storage.get_runs, 1).result()
            pool.submit(self.storage.request_cancellation, runs[0].run_id).result()


@pytest.mark.parametrize("action", [None, "full_refresh"])
@pytest.mark.parametrize("moment", ["extract", "load"])
def test_cancelling(duck, monkeypatch, action, moment):
    pages = [rows(10)]

    @dlt.resource
    def a(cursor=dlt.sources.incremental("id")):
        for number, page in enumerate(pages):
            if number == 1 and moment == "extract":
                run.cancel()
            time.sleep(0.05 * (len(pages) > 1))
            yield page

    run = Cancelling(duck, lambda: source(a), monkeypatch)
    run.repo.run().ok()
    pages[:] = [[row] for row in rows(1000 if moment == "extract" else 12)]
    began = time.monotonic()
    with jobs.after_each_job(run.cancel):
        outcome = run.repo.act(action, "shop_a") if action else run.repo.run()
    assert time.monotonic() - began < 25  # the whole read takes 50 s
    assert not outcome.green
    assert "retrying" not in outcome.log
    assert_exact(duck, 10, "a")
    pages[:] = [rows(20)]
    run.repo.run().ok()
    assert_exact(duck, 20, "a")


def test_rows_that_a_cancelled_run_took_from_a_queue_are_held(duck, monkeypatch):
    queue, pause = Queue(rows(400)), [0.05]

    @dlt.resource
    def q():
        while queue:
            if len(queue) == 395 and pause[0]:
                run.cancel()
            time.sleep(pause[0])
            yield queue.pop(0)

    @dlt.resource
    def a(cursor=dlt.sources.incremental("id")):
        yield from reversed(rows(400))  # so half a read must not move the cursor

    run = Cancelling(duck, lambda: source(a, q), monkeypatch)
    assert not run.repo.run().green
    assert 200 < len(queue) < 400
    assert duck.tables() == set()
    pause[0] = 0
    run.repo.run().ok()
    assert_exact(duck, 400, "aq")


@pytest.mark.parametrize(
    ("fault", "cause"),
    [
        ("source", "/orders answered 503"),
        ("contract", "Contract on `columns`"),
        ("refusal", "refusal_a"),
    ],
)
def test_an_error_in_a_worker_fails_only_its_output(post, fault, cause):
    last = finish(spawn("jobs", f"fail_in_a_worker(jobs.{post!r}, {fault!r})")).split(
        "failed with "
    )
    assert cause in last[-1]
    assert (post.ids("a"), post.ids("b")) == (upto(10), [1, 1])
