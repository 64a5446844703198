import time
from concurrent.futures import ThreadPoolExecutor
from dataclasses import replace
from pathlib import Path

import pytest
import rivers as rs
from rivers.integrations.dlt import DltSourceAssets

import jobs
from postgres import wait_for
from runs import Repo, finish, spawn
from warehouse import Shop, growing, plain, rows, source, upto


def test_overlapping_processes_on_a_cold_start(house):
    runs = [spawn("jobs", f"slow_load(jobs.{house!r}, 3, 1, 20, 'append')") for _ in range(3)]
    assert "Waiting for another run that uses pipeline shop" in "".join(map(finish, runs))
    assert house.ids("a") == upto(20)


def test_two_sources_share_a_pipeline_name_in_threads(house):
    def slowly():
        time.sleep(0.3)
        return rows(20)

    repos = [house.repo(lambda n=n: source(growing(n, slowly), name=n)) for n in "abab"]
    with ThreadPoolExecutor(4) as pool:
        logs = [outcome.ok().log for outcome in pool.map(Repo.run, repos)]
    assert house.ids("a") == house.ids("b") == upto(20)
    assert any("Waiting for another run" in log for log in logs)


@pytest.mark.parametrize("kind", ["append", "merge"])
def test_separate_working_directories(house, kind):
    runs = []
    for n in range(4):
        first, last = (1, 400) if kind == "append" else (n * 100 + 1, n * 100 + 100)
        own = house.elsewhere(n)
        runs.append(spawn("jobs", f"slow_load(jobs.{own!r}, 4, {first}, {last}, {kind!r})"))
    for run in runs:
        finish(run)
    assert house.ids("a") == upto(400)


@pytest.mark.parametrize("folder", ["", "-elsewhere"])
def test_a_pipeline_object_that_outlives_another_process(house, folder):
    shop, pipeline = Shop(1, write_disposition="append", primary_key="id"), house.pipeline()
    defined = DltSourceAssets(shop())

    @defined.assets()
    def asset(context: rs.AssetExecutionContext):
        yield from defined.load(context, pipeline)

    repo = Repo(asset)
    repo.run().ok()
    finish(
        spawn("jobs", f"load(jobs.{replace(house, folder=house.folder + folder)!r}, 'append', 2)")
    )
    shop.count = 2
    assert repo.run().ok().each("dlt/rows_loaded") == {"shop_a": 0, "shop_b": 0}
    assert house.ids("a") == [1, 2]


def test_one_pipeline_name_for_two_datasets(post):
    def read():
        with ThreadPoolExecutor(1) as pool:  # as another run would, while this one is under way
            pool.submit(post.pipeline, dataset_name="two").result()
        return rows(10)

    one = post.repo(lambda: source(growing("a", read)), load={"dataset_name": "one"})
    two = post.repo(lambda: source(plain("b", lambda: rows(1))), load={"dataset_name": "two"})
    for repo in (one, two, two, two, one):
        repo.run().ok()
    assert post.ids("a", dataset="one") == upto(10)
    assert post.ids("b", dataset="two") == [1, 1, 1]


def test_locks_die_with_their_holder(post):
    holder = spawn("jobs", f"hold(jobs.{post!r})")
    wait_for(Path("holding").exists)
    with ThreadPoolExecutor(1) as pool:
        waiter = pool.submit(jobs.load, post, "append", 10)
        time.sleep(0.5)
        assert not waiter.done()
        holder.kill()
        waiter.result()
    finish(holder, -9)
    assert post.ids("a") == upto(10)


def test_eight_partitions_from_four_processes(house):
    runs = [spawn("jobs", f"load_days(jobs.{house!r}, {n}, {n + 4})") for n in upto(4)]
    for run in runs:
        finish(run)
    assert house.ids("events") == [day * 100 + hour for day in upto(8) for hour in (0, 23)]


def test_in_the_parallel_executors_workers(duck):
    finish(spawn("jobs", "run_in_workers()", TEST_ADDRESS=duck.address, TEST_FOLDER=duck.folder))
    assert len(duck.ids("events")) == 16
    assert duck.ids("pid", dataset="decorated") == [1]
    assert duck.ids("events", dataset="daily") == [200, 223]


def test_decompose_and_drop_under_the_parallel_executor(post):
    finish(spawn("jobs", f"decompose_and_drop_in_workers(jobs.{post!r})"))


def test_a_new_column_frames_and_progress_under_the_parallel_executor(post):
    post.query("create table people (id int); insert into people values (1)")
    url = post.address.replace("postgresql", "postgresql+psycopg2")
    finish(spawn("jobs", f"new_column_frames_and_progress_in_workers(jobs.{post!r}, {url!r})"))
    assert post.query("select id, name from raw.people") == [(1, "Ada")]


def test_partitions_extract_side_by_side_and_keep_each_others_columns(house):
    days = [spawn("jobs", f"day_beside(jobs.{house!r}, {day})") for day in (1, 2, 3)]
    list(map(finish, days))
    assert house.ids("a") == [1, 2, 3]
    pipeline = house.elsewhere().pipeline()
    pipeline.sync_destination()
    tables = pipeline.default_schema.tables
    for day in (1, 2, 3):
        assert f"column{day}" in tables["a"]["columns"]
        assert f"a__list{day}" in tables
        assert house.ids(f"a__list{day}", "value") == [day]
