"""CSV and Parquet on the local disk, and a bucket on loopback."""

from pathlib import Path

import pyarrow as pa
import pyarrow.parquet as pq
import pytest
from rivers.integrations.sling import SlingResource

from jobs import DAILY, WINDOWED
from loads import config, repo_of
from rivers_sling._sling.binary import find_binary
from stores import Route
from test_partitions import add_events, ids


def parts(folder="file://out", **settings):
    options = {"format": "parquet", "file_max_rows": 10}
    stream = {"object": folder, "target_options": options, "meta": {"rivers": {"name": "parts"}}}
    return config({"app.big": stream | settings}, target="LOCAL")


@pytest.mark.usefixtures("duckdb_cli")
@pytest.mark.parametrize(
    "target", ["file://out", "file://out/*.parquet", "{stream_schema}/{YYYY}/"]
)
def test_a_folder_of_parquet_parts_shrinks(pair, target):
    pair.add("big", 70)
    repo = pair.repo(parts(target))
    repo.run().ok()
    folder = next(Path().rglob("data_001.parquet")).parent
    (folder / "_notes.txt").write_text("mine")
    for count in (30, 0):
        pair.source.query(f"delete from app.big where id > {count}")
        repo.run().ok()
        assert sorted(pq.read_table(folder)["id"].to_pylist()) == list(range(1, count + 1))
    assert (folder / "_notes.txt").exists()


@pytest.mark.usefixtures("duckdb_cli")
@pytest.mark.parametrize("name", ["mine.parquet", "data_099.parquet"])
def test_a_part_that_sling_did_not_write(pair, name):
    pair.add("big", 20)
    Path("out").mkdir()
    pq.write_table(pa.table({"id": [999]}), f"out/{name}")
    assert f"{name}, which this load did not write" in pair.run(parts()).error
    assert Path("out", name).exists()


@pytest.mark.usefixtures("duckdb_cli")
def test_parquet_as_a_source(store, target):
    pq.write_table(pa.table({"id": [1, 2]}), "rows.parquet")
    route = Route(target, target)
    given = route.config({"file://rows.parquet": {"object": f"{target.schema}.t"}}, source="LOCAL")
    repo_of(given, route.sling()).run().ok()
    assert target.ids("t") == [1, 2]


def test_each_day_needs_a_file_of_its_own(pair):
    def repo(name):
        given = config({"app.events": {"object": name}}, WINDOWED, target="LOCAL")
        return pair.repo(given, partitions_def=DAILY)

    add_events(pair)
    assert "Put {partition_key} in its" in repo("file://all.csv").run(partition="2024-01-02").error
    assert not Path("all.csv").exists()
    repo("file://{partition_key}.csv").backfill("2024-01-02", "2024-01-03").ok()
    for day in (2, 3):
        lines = Path(f"2024-01-0{day}.csv").read_text().splitlines()[1:]
        assert [int(line.split(",")[0]) for line in lines] == ids(day)


def test_files_by_their_load_time(target):
    Path("rows.csv").write_text("id\n1\n2\n")
    route = Route(target, target)
    stream = {
        "object": f"{target.schema}.t",
        "mode": "incremental",
        "update_key": "_sling_loaded_at",
    }

    def run():
        return repo_of(
            route.config({"file://rows.csv": stream}, source="LOCAL"), route.sling()
        ).run()

    if target.kind == "sqlite":
        assert "Add a primary_key" in run().error
        stream["primary_key"] = ["id"]
    for _ in range(2):
        run().ok()
    assert target.ids("t") == [1, 2]


def test_to_a_bucket_and_back(pair, s3):
    def run(streams, **keys):
        sling = SlingResource(connections=[*pair.sling().connections, s3])
        return repo_of(config(streams, **keys), sling).run()

    halves = {"object": "in/parts", "target_options": {"format": "csv", "file_max_rows": 2}}
    run({"app.accounts": {"object": "in/a.csv"}, "app.invoices": halves}, target="S3").ok()
    run({"app.invoices": halves | {"where": "id < 3"}}, target="S3").ok()
    names = {"a": "in/a.csv", "parts": "in/parts/", "missing": "in/b.csv", "late": "in/b*.csv"}
    outcome = run({path: {"object": f"raw.{name}"} for name, path in names.items()}, source="S3")
    assert list(outcome.failed) == ["raw.missing"]
    assert "in/b.csv: the file does not exist" in outcome.error
    assert pair.counts() == {"a": 3, "parts": 2}


@pytest.mark.usefixtures("duckdb_cli")
@pytest.mark.parametrize("name", ["file://in/", "file://in/*"])
def test_a_folder_of_parquet_is_read_on_one_thread(pair, name, monkeypatch):
    """On several, sling hangs now and then."""
    Path("in").mkdir()
    pq.write_table(pa.table({"id": [1, 2]}), "in/rows.parquet")
    wrapper = Path("sling")
    wrapper.write_text(f'#!/bin/sh\necho "$GOMAXPROCS" > threads\nexec {find_binary()} "$@"\n')
    wrapper.chmod(0o755)
    monkeypatch.setenv("SLING_BINARY", str(wrapper.resolve()))
    pair.run(config({name: {"object": "raw.t"}}, source="LOCAL")).ok()
    assert (pair.ids("t"), Path("threads").read_text()) == ([1, 2], "1\n")
