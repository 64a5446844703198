"""Where dlt's own loader runs, each case goes through plain dlt and through us, side by side."""

import gzip
import json
from contextlib import suppress
from pathlib import Path

import dlt
import pytest
from dlt.common.destination.exceptions import DestinationTerminalException
from dlt.destinations.impl.filesystem.filesystem import FilesystemLoadJob
from dlt.pipeline.exceptions import PipelineStepFailed
from rivers.integrations.dlt import dlt_assets

from runs import Repo
from warehouse import (
    CAN_ABORT,
    Queue,
    Shop,
    assert_exact,
    growing,
    needs_abort,
    plain,
    rows,
    source,
    upto,
)


@pytest.fixture(params=["plain", "ours"])
def run(request):
    """Loads a source, and says whether that was green."""

    def plain_dlt(build, pipeline):
        with suppress(PipelineStepFailed):
            if pipeline().has_pending_data:
                pipeline().run()
            pipeline().run(build())
            return True
        return False

    def ours(build, pipeline):
        return not Repo(dlt_assets(build, pipeline)).run().failed

    return plain_dlt if request.param == "plain" else ours


def flat(count):
    return lambda: source(growing("a", lambda: [{"id": n} for n in upto(count)]))


def in_lake(table):
    files = Path("lake/raw", table).glob("*")
    return sorted(json.loads(line)["id"] for file in files for line in gzip.open(file))


def lake():
    bucket = dlt.destinations.filesystem(str(Path("lake").absolute()))
    return dlt.pipeline("lake", destination=bucket, dataset_name="raw")


def test_a_custom_destination_fails_in_its_third_batch(run):
    got, outage = [], [True]

    @dlt.destination(batch_size=10)
    def sink(items, table):
        if len(got) == 20 and outage:
            raise ConnectionError
        got.extend(item["id"] for item in items)

    def pipeline():
        return dlt.pipeline("sink", destination=sink)

    assert not run(flat(30), pipeline)
    outage.clear()
    assert run(flat(40), pipeline)
    assert got == upto(40)


def test_a_destination_that_loads_each_file_name_once(run):
    loaded, outage = {}, [True]

    @dlt.destination(batch_size=0, loader_file_format="typed-jsonl")
    def sink(path, table):
        if table["name"] == "b" and outage:
            raise ConnectionError
        lines = dlt.common.storages.FileStorage.open_zipsafe_ro(path).readlines()
        ids = [row["id"] for line in lines for row in json.loads(line)]
        loaded.setdefault(tuple(Path(path).name.split(".")[:2]), ids)

    def pipeline():
        return dlt.pipeline("sink", destination=sink)

    assert not run(Shop(), pipeline)
    outage.clear()
    assert run(Shop(), pipeline)
    assert sorted((table, ids) for (table, _), ids in loaded.items()) == [
        ("a", upto(10)),
        ("b", upto(10)),
    ]


def test_a_terminal_error_in_a_custom_destination(run):
    got, outage = [], [True]

    @dlt.destination(batch_size=10)
    def sink(items, table):
        if len(got) == 20 and outage:
            raise DestinationTerminalException
        got.extend(item["id"] for item in items)

    assert not run(flat(30), lambda: dlt.pipeline("sink", destination=sink))
    outage.clear()
    assert run(flat(30), lambda: dlt.pipeline("sink", destination=sink))
    assert got == upto(30 if CAN_ABORT else 20)  # earlier versions of dlt give the rest up


def test_files_after_a_failed_job(run, monkeypatch):
    assert run(Shop(), lake)
    copy = FilesystemLoadJob.run
    with monkeypatch.context() as patch:
        patch.setattr(
            FilesystemLoadJob, "run", lambda job: 1 / 0 if job.load_table_name == "b" else copy(job)
        )
        assert not run(Shop(20), lake)
    assert run(Shop(30), lake)
    assert in_lake("a") == in_lake("b") == upto(30)


def test_a_database_that_refuses_delete(run, post):
    # It passes for another product that speaks Postgres' protocol.
    post.query("""
        create or replace function pg_catalog.version() returns text language sql
            as $$ select 'CockroachDB CCL v23' $$;
        create function public.refuse() returns trigger language plpgsql
            as $$ begin raise 'no DELETE'; end $$
    """)
    assert run(Shop(), post.pipeline)
    post.query("""
        create trigger refuse before delete on raw.a execute function refuse();
        create function outage() returns trigger language plpgsql
            as $$ begin raise serialization_failure; end $$;
        create trigger outage before insert on raw.b execute function outage()
    """)
    assert not run(Shop(20), post.pipeline)
    post.query("drop trigger outage on raw.b")
    assert run(Shop(30), post.pipeline)
    assert_exact(post, 30)
    assert post.query("select to_regnamespace('raw_staging')") == [(None,)]


@needs_abort
def test_a_package_is_aborted_only_if_that_loses_and_repeats_nothing():
    data, queue = rows(10), Queue(rows(10))
    contract = {"schema_contract": {"data_type": "freeze"}}
    repo = Repo(dlt_assets(lambda: source(growing("a", lambda: data, **contract)), lake))
    repo.run().ok()
    data = [{"id": 20, "tags": ["text"]}]
    assert "step=normalize" in repo.run().error
    data = rows(20)
    assert "Aborting load package" in repo.run().ok().log
    assert in_lake("a") == upto(20)

    repo = Repo(dlt_assets(lambda: source(plain("q", queue.drain, **contract)), lake))
    repo.run().ok()
    for action in ("discard_pending", "full_refresh"):
        queue += [{"id": 20, "tags": ["text"]}]
        assert repo.run().failed
        assert "discard_pending" in repo.run().error
        queue += rows(1)
        repo.act(action, "shop_q").ok()
        repo.run().ok()
    assert in_lake("q") == [1]


def test_failed_jobs_fail_only_their_outputs(monkeypatch):
    monkeypatch.setenv("LOAD__RAISE_ON_FAILED_JOBS", "false")

    @dlt.destination
    def sink(items, table):
        if table["name"] == "b":
            raise DestinationTerminalException

    outcome = Repo(dlt_assets(Shop(), lambda: dlt.pipeline("sink", destination=sink))).run()
    assert outcome.each("dlt/rows_loaded") == {"shop_a": 10}
    assert "DestinationHasFailedJobs" in outcome.failed["shop_b"]


def test_without_state_in_the_destination(duck, monkeypatch):
    monkeypatch.setenv("RESTORE_FROM_DESTINATION", "false")
    for count in (10, 20):
        duck.repo(Shop(count)).run().ok()
        assert_exact(duck, count)
    assert not duck.query("from duckdb_tables() where table_name = '_dlt_pipeline_state'")


def test_dev_mode(duck):
    repo = Repo(dlt_assets(Shop(), lambda: duck.pipeline(dev_mode=True)))
    dataset = repo.run().ok().each("dlt/dataset")["shop_a"]
    assert dataset.startswith("raw_2")
    assert duck.ids("a", dataset=dataset) == upto(10)
