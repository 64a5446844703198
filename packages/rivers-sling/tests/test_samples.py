"""Drift checks that need no sample, since the source tells its columns."""

import csv
import gzip
import json
import random
from pathlib import Path

import duckdb
import pytest
from rivers.integrations.sling import SlingResource

from loads import config, repo_of
from rivers_sling._databases import formats
from rivers_sling._sling.binary import find_binary
from rivers_sling._sling.guesses import EMPTY, TIME_OR_TEXT, as_in_sqlite, kind_of
from rivers_sling._sling.shapes import shape_of
from stores import Route

TIMES = [
    f"{day}{clock}{zone}"
    for day in ("2024-01-02", "2024-02-30", "0000-00-00")
    for clock in ("", " 00:00:00", "T00:00:00.001", " 01:00:00", "T10:00:00.5", " 24:00:00")
    for zone in ("", "Z", "+01:00", "+00")
]
OTHERS = [
    "",
    "NULL",
    "null",
    " ",
    "0",
    "1",
    "-5",
    "+5",
    "007",
    "-007",
    "01020304",
    "20240102",
    "0.5",
    "00.5",
    ".5",
    "5.",
    "1e5",
    "99999999999999999999",
    "NaN",
    "inf",
    "0x10",
    "1_000",
    " 1",
    "1,5",
    "1,234.50",
    "true",
    "FALSE",
    "tRue",
    "t",
    "yes",
    "01/02/2024",
    "13/02/2024",
    "02-Jan-06",
    "10:00:00",
    "Mon, 02 Jan 2006 15:04:05 MST",
    "May",
    '{"a":1}',
    "[1]",
    "row 1",
    "$5",
    "5%",
    "+1 555",
    "-",
    "1.2.3.4",
    "12 Main St",
    "é",
    '"',
    "a\nb",
]


def write(name, rows):
    """Of dicts, in the format that the name gives."""
    Path(name).parent.mkdir(exist_ok=True)
    if name.endswith(".parquet"):
        Path("rows.json").write_text(json.dumps(rows))
        duckdb.sql(f"copy (from 'rows.json') to '{name}'")
        return
    with (gzip.open if name.endswith(".gz") else open)(name, "wt", newline="") as file:
        if name.endswith(".jsonl"):
            file.writelines(f"{json.dumps(row)}\n" for row in rows)
        else:
            csv.writer(file).writerows([rows[0], *(row.values() for row in rows)])


@pytest.fixture
def starts(monkeypatch):
    """Counts the loads and samples that sling has begun since the last call."""
    Path("sling").write_text(f'#!/bin/sh\necho "$1" >> starts\nexec "{find_binary()}" "$@"\n')
    Path("sling").chmod(0o755)
    monkeypatch.setenv("SLING_BINARY", str(Path("sling").resolve()))

    def count():
        verbs = Path("starts").read_text().split()
        Path("starts").unlink()
        return verbs.count("run")

    return count


def from_files(target, name, on_drift="fail", **settings):
    route = Route(target, target)
    streams = {f"file://{name}": {"object": f"{target.schema}.t", **settings}}
    return repo_of(route.config(streams, source="LOCAL"), route.sling(), on_drift=on_drift)


def into_file(name, on_drift="warn", **settings):
    streams = {f"file://{name}": {"object": "out.csv", **settings}}
    given = config(streams, source="LOCAL", target="LOCAL")
    return repo_of(given, SlingResource(), on_drift=on_drift)


@pytest.mark.parametrize(
    ("kind", "file"), [("postgres", "a.csv"), ("postgres", "a.jsonl"), ("sqlite", "a.csv")]
)
def test_we_guess_a_type_as_sling_does_or_not_at_all(store, kind, file):
    pick = random.Random(1)
    columns = [[value] for value in TIMES + OTHERS]
    columns += [pick.sample(pick.choice([TIMES[:24], OTHERS]), 2) for _ in range(300)]
    columns = {f"c{n}": values for n, values in enumerate(columns) if kind_of(values)}
    write(file, [{name: values[n] for name, values in columns.items()} for n in (0, -1)])
    options = {"flatten": True} if file == "a.jsonl" else {}
    from_files(target := store(kind), file, source_options=options).run().ok()
    assert target.query("select count(*) from S.t") == [(2,)]

    ours = {name: kind_of(values) for name, values in columns.items()}
    if kind == "sqlite":
        ours, catalog = as_in_sqlite(ours), "select name, type from pragma_table_info('t')"
    else:
        ours = {n: "text" if k == EMPTY else k for n, k in ours.items() if k != TIME_OR_TEXT}
        catalog = "select attname, format_type(atttypid, null) from pg_attribute "
        catalog += "where attrelid = 't'::regclass"
    slings = shape_of(dict(target.query(catalog)))
    assert len(ours) > 100
    assert ours == {name: slings[name].replace("integer", "bigint") for name in ours}


@pytest.mark.usefixtures("duckdb_cli")
@pytest.mark.parametrize(
    ("stream", "file"),
    [
        *((name, name) for name in ("a.csv", "a.csv.gz", "a.jsonl", "a.parquet")),
        ("in/", "in/a.csv"),
        ("in/*.jsonl", "in/a.jsonl"),
    ],
)
def test_fail_takes_no_sample_of_new_rows_with_the_same_columns(store, starts, stream, file):
    options = {"flatten": True} if file.endswith(".jsonl") else {}
    repo = from_files(target := store("postgres"), stream, source_options=options)
    for number in (1, 2):
        write(file, [{"id": number, "name": f"n{number}", "day": f"2024-01-0{number}"}])
        repo.run().ok()
        assert starts() == 1
    changes = {"retyped column t.day": {"day": "2024-01-32"}, "new column t.city": {"city": "Oslo"}}
    for line, change in changes.items():
        write(file, [{"id": 3, "name": "n3", "day": "2024-01-03"} | change])
        assert line in repo.run().error
    assert target.ids("t") == [2]


@pytest.mark.parametrize(
    ("before", "after", "settings"),
    [
        ("01/02/2024", "13/02/2024", {}),
        ("2024-01-02 00:00:00", "2024-01-02 10:00:00", {}),
        ("1e5", "1", {}),
        ("none", "some", {"source_options": {"null_if": "none"}}),
    ],
)
def test_fail_sees_a_type_that_only_sling_can_tell(store, before, after, settings):
    repo = from_files(target := store("postgres"), "a.csv", **settings)
    rows = [{"id": 1, "n": 1}] if settings else []
    write("a.csv", [*rows, {"id": 1, "n": before}])
    repo.run().ok()
    write("a.csv", [*rows, {"id": 2, "n": after}])
    assert "retyped column t.n" in repo.run().error
    assert set(target.ids("t")) == {1}


@pytest.mark.parametrize("file", ["in/b.csv", "in/deep/b.csv"])
@pytest.mark.parametrize("stream", ["in/", "in/*.csv"])
def test_fail_sees_one_odd_file_among_others(store, stream, file):
    repo = from_files(target := store("postgres"), stream)
    write("in/a.csv", [{"id": 1}])
    repo.run().ok()
    write(file, [{"id": 2, "city": "Oslo"}])
    assert "new column t.city" in repo.run().error
    assert target.ids("t") == [1]


def test_fail_sees_a_field_that_comes_late_in_a_json_file(store):
    repo = from_files(target := store("sqlite"), "a.jsonl", source_options={"flatten": True})
    rows = [{"id": n, "place": {"zip": "x"}} for n in range(2000)]
    write("a.jsonl", rows)
    repo.run().ok()
    write("a.jsonl", [*rows, {"id": 2000, "place": {"city": "Oslo"}}])
    assert "new column t.place__city" in repo.run().error
    assert len(target.ids("t")) == 2000


def test_fail_obeys_slings_own_sample_size(store, monkeypatch):
    monkeypatch.setenv("SAMPLE_SIZE", "5")
    repo = from_files(target := store("postgres"), "a.csv")
    write("a.csv", [{"id": n, "n": 1} for n in range(10)])
    repo.run().ok()
    write("a.csv", [{"id": n, "n": 1 if n > 7 else ""} for n in range(11)])
    assert "retyped column t.n" in repo.run().error
    assert len(target.ids("t")) == 10


def test_a_csv_file_into_a_file_needs_no_sample(starts):
    header = "\ufeffOrder ID;net-price;day\r\n"
    options = {"source_options": {"delimiter": ";"}}
    Path("a.csv").write_text(f"{header}1;1.5;01/02/2024\r\n\r\n")
    into_file("a.csv", **options).run().ok()
    assert starts() == 1
    # `select` makes it take a sample, which must agree.
    assert not into_file("a.csv", select=["*"], **options).run().ok().each("sling/drift")
    assert starts() == 2
    Path("a.csv").write_text(f"{header}2;free;01/02/2024\r\n")
    assert "out.csv.net_price (float to text)" in into_file("a.csv", "fail", **options).run().error
    (drift,) = into_file("a.csv", **options).run().ok().each("sling/drift").values()
    assert drift == "retyped column out.csv.net_price (float to text)"
    assert starts() == 1
    assert Path("out.csv").read_text().splitlines()[1].startswith("2,free,")


@pytest.mark.parametrize(
    ("kind", "types", "samples"),
    [
        ("postgres", "int2 int8 numeric(9) real float8 bool uuid json jsonb bytea timestamptz", 0),
        ("mariadb", "smallint mediumint bigint decimal float double json datetime", 0),
        ("mariadb", "blob", 1),
    ],
    ids=["postgres", "mariadb", "blob"],
)
def test_a_table_into_a_file_needs_no_sample(store, starts, kind, types, samples):
    types = [*types.split(), "char", "text", "varchar(9)", "date", "timestamp null"]
    columns = ", ".join(f"c{n} {name}" for n, name in enumerate(types))
    source = store(kind)
    source.query(f"create table S.t (id int, {columns})", "insert into S.t (id) values (7)")
    route = Route(source, source)

    def run(**settings):
        streams = {"S.t": {"object": "t.csv", **settings}}
        return repo_of(route.config(streams, target="LOCAL"), route.sling()).run().ok()

    run()
    assert starts() == 1 + samples
    assert not run(select=["*"]).each("sling/drift")
    assert starts() == 2
    assert Path("t.csv").read_text().splitlines()[1].startswith("7,")


def test_fail_sees_a_column_become_unsigned(store):
    route = Route(store("mariadb"), store("postgres"))
    route.source.fill("t", 1)
    repo = route.repo("S.t", on_drift="fail")
    repo.run().ok()
    route.source.fill("t", 2)
    route.source.query("alter table S.t modify n int unsigned")
    assert "retyped column t.n (integer to bigint)" in repo.run().error
    assert route.target.ids("t") == [1]


def test_drift_in_a_later_file_of_a_folder_into_a_file():
    write("in/a.csv", [{"id": 1}])
    into_file("in/").run().ok()
    write("in/b.csv", [{"id": 2, "city": "Oslo"}])
    assert "new column out.csv.city" in into_file("in/", "fail").run().error
    assert Path("out.csv").read_text().split() == ["id", "1"]


def test_fail_lets_a_first_load_read_a_file_that_an_earlier_stream_writes():
    write("a.csv", [{"id": 1}])
    streams = {"file://a.csv": {"object": "b.csv"}, "file://b.csv": {"object": "c.csv"}}
    given = config(streams, source="LOCAL", target="LOCAL")
    repo_of(given, SlingResource(), on_drift="fail").run().ok()
    assert Path("c.csv").read_text().split() == ["id", "1"]


def test_fail_reads_no_file_that_is_untouched(store, starts, monkeypatch):
    reads, real = [], formats._open
    monkeypatch.setattr(formats, "_open", lambda path: reads.append(path) or real(path))
    repo = from_files(target := store("postgres"), "a.jsonl", source_options={"flatten": True})
    for number in (1, 2):
        write("a.jsonl", [{"id": number}])
        for _ in range(3):
            repo.run().ok()
        assert (len(reads), starts(), target.ids("t")) == (number, 3, [number])
    write("a.jsonl", [{"id": 3, "city": "Oslo"}])
    for _ in range(2):
        assert "new column t.city" in repo.run().error
    assert target.ids("t") == [2]
