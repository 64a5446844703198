"""The bulk path loads what plain dlt loads."""

import copy
import uuid
from datetime import UTC, datetime, timedelta, timezone
from decimal import Decimal
from pathlib import Path

import dlt
import pytest
from hypothesis import HealthCheck, Phase, example, given, settings
from hypothesis import strategies as st

from warehouse import plain, rows, source

AWKWARD = [
    "",
    "NULL",
    "null",
    "\0",
    "a\0b",
    "NU\0LL",
    "'",
    '"',
    ",",
    "),\n(",
    ");",
    ")",
    "(",
    "\r\n",
]
AWKWARD += [
    "\\",
    "\\N",
    "\\.",
    "\\054",
    "\\134054",
    "\t",
    " x ",
    "\u2028",
    "\ufeff",
    "é🙂",
    "%s",
    "{}",
]
TEXT = st.lists(st.sampled_from(AWKWARD) | st.text(max_size=4), max_size=3).map("".join)
ZONES = st.sampled_from([None, UTC, timezone(timedelta(hours=5, minutes=30))])
MOMENTS = st.datetimes(timezones=ZONES).filter(lambda moment: 1 < moment.year < 9999)
DECIMALS = st.decimals(-(10**6), 10**6, places=12)
INTEGERS = st.integers(-(2**63) + 1, 2**63 - 1)
PLAIN = st.sampled_from(["a", "it's", "b,\n\\", 1, -2.5, True, None])
JSON = st.lists(PLAIN, max_size=2) | st.dictionaries(st.sampled_from("ab"), PLAIN)
FIELDS = {
    "word": TEXT,
    "whole": INTEGERS,
    "ratio": st.floats(allow_nan=False, allow_infinity=False) | st.just(-0.0),
    "price": DECIMALS,
    "cents": DECIMALS,
    "blob": st.binary(max_size=6),
    "doc": JSON,
    "at": MOMENTS,
    "iso": MOMENTS.map(lambda moment: moment.isoformat().replace("+00:00", "Z")),
    "naive": MOMENTS | MOMENTS.map(datetime.isoformat),
    "millis": MOMENTS,
    "day": st.dates(),
    "clock": st.times(),
    "ok": st.booleans(),
    "mixed": st.integers(0, 9) | st.just("x") | st.booleans(),
    "tags": st.lists(TEXT, max_size=2),
}
ROWS = st.lists(
    st.fixed_dictionaries(
        {}, optional={name: st.none() | values for name, values in FIELDS.items()}
    ),
    min_size=10,
    max_size=30,
)
COLUMNS = {
    "doc": {"data_type": "json"},
    "word": {"data_type": "text"},
    "cents": {"data_type": "decimal", "precision": 12, "scale": 2},
    "naive": {"data_type": "timestamp", "timezone": False},
    "millis": {"data_type": "timestamp", "precision": 3, "timezone": False},
}
DISPOSITIONS = ["append", "replace", "merge", {"disposition": "merge", "strategy": "scd2"}]
EDGES = [{"word": word, "tags": [word]} for word in AWKWARD]
EDGES += [{"ratio": -0.0, "cents": Decimal("1.005"), "blob": b"\0\\,"}, {"word": "x" * 3_000_000}]
EDGES += [{"cents": Decimal("-7.923E-9"), "price": Decimal("7E-12")}]
CLOCKS = [
    "10:00:00Z",
    "10:00:00.5-03:30",
    "10:00:00.9999999Z",
    "24:00:00Z",
    "23:59:60Z",
    "25:00:00Z",
]
EDGES += [dict.fromkeys(["iso", "naive", "millis"], f"2024-02-29T{clock}") for clock in CLOCKS]
EDGES += [{"iso": "2023-02-29T10:00:00Z"}]


@pytest.fixture(autouse=True)
def _at_any_size(monkeypatch):
    monkeypatch.setattr("rivers_dlt._dlt.bulk.MIN_BYTES", 0)


def contents(house, dataset):
    """Column types and rows, without what differs from load to load."""
    listing = "select table_name, column_name, data_type from information_schema.columns "
    listing += f"where table_schema = '{dataset}' and table_name like 't%' order by 1, 2"
    columns = [row for row in house.query(listing) if not row[1].startswith("_dlt")]
    found = {}
    for table in {table for table, *_ in columns}:
        names = ", ".join(f'cast("{name}" as text)' for t, name, _ in columns if t == table)
        if house.kind == "duckdb":  # it reads a literal as a decimal first, which can cost a bit
            names = names.replace('cast("ratio" as text)', "printf('%.14e', ratio)")
        found[table] = sorted(house.query(f"select {names} from {dataset}.{table}"), key=repr)
    return columns, found


@pytest.mark.parametrize("disposition", DISPOSITIONS, ids=["append", "replace", "merge", "scd2"])
@pytest.mark.parametrize("house", ["duck", "post"], indirect=True)
@settings(
    max_examples=3,
    phases=[Phase.explicit, Phase.generate],  # shrinking would take minutes
    derandomize=True,
    deadline=None,
    database=None,
    suppress_health_check=list(HealthCheck),
)
@given(generated=ROWS)
@example(generated=EDGES)
def test_generated_values(house, disposition, generated, monkeypatch):
    monkeypatch.setattr("rivers_dlt._run.commit.BulkFailed", AssertionError)
    name, page = f"d{uuid.uuid4().hex}", []

    def build():
        hints = {"write_disposition": disposition, "columns": COLUMNS, "primary_key": "id"}
        return source(plain("t", lambda: copy.deepcopy(page), **hints))

    repo = house.with_actions(build, run_kwargs={"dataset_name": f"{name}_ours"})
    for first, part in ((0, generated), (5 if disposition != "append" else 100, generated[:8])):
        page[:] = [row | {"id": number} for number, row in enumerate(part, first)]
        house.pipeline(name, dataset_name=name).run(build())
        repo.run().ok()
    (our_types, ours), (types, theirs) = contents(house, f"{name}_ours"), contents(house, name)
    assert our_types == types
    for table, expected in theirs.items():
        pairs = (zip(*rows, strict=True) for rows in zip(ours[table], expected, strict=True))
        assert [(one, other) for row in pairs for one, other in row if one != other] == []


def loaded_files(house):
    return list(Path(house.folder).glob("*/load/loaded/*/completed_jobs/*"))


@pytest.mark.parametrize("chosen", ["parquet", "jsonl", "insert_values"])
def test_a_chosen_format_and_compression_win(duck, chosen, monkeypatch):
    monkeypatch.setenv("NORMALIZE__DATA_WRITER__DISABLE_COMPRESSION", "false")
    build = lambda: source(plain("t", lambda: [{"id": 1, "word": "a,b"}]))  # noqa: E731
    duck.with_actions(build, run_kwargs={"loader_file_format": chosen}).run().ok()
    (path,) = loaded_files(duck)
    assert path.name.endswith(chosen if chosen == "parquet" else f"{chosen}.gz")
    assert duck.ids("t", "word") == ["a,b"]


@pytest.mark.parametrize("house", ["duck", "post"], indirect=True)
@pytest.mark.parametrize("start", ["spawn", "fork"])
def test_chosen_workers_and_compression_load_in_bulk_too(house, start, monkeypatch):
    monkeypatch.setattr("rivers_dlt._run.commit.BulkFailed", AssertionError)
    monkeypatch.setenv("DATA_WRITER__DISABLE_COMPRESSION", "false")
    monkeypatch.setenv("NORMALIZE__WORKERS", "2")
    monkeypatch.setenv("NORMALIZE__START_METHOD", start)
    house.with_actions(lambda: source(*(plain(n, lambda: rows(3)) for n in "ab"))).run().ok()
    assert house.ids("a") == house.ids("b") == [1, 2, 3]
    assert len({*house.ids("a", "_dlt_id"), *house.ids("b", "_dlt_id")}) == 6


def test_plain_dlt_still_compresses_afterwards(duck):
    duck.with_actions(lambda: source(plain("t", lambda: [{"id": 1}]))).run().ok()
    assert [path.suffix for path in loaded_files(duck)] == [".insert_values"]
    duck.pipeline("plain").run(dlt.resource([{"id": 1}], name="u"))
    assert any(path.suffix == ".gz" for path in loaded_files(duck))


@pytest.mark.parametrize(
    ("change", "expected"),
    [
        ("alter table raw.t alter ratio type int", [2, 2]),
        ("create rule r as on insert to raw.t do instead nothing", [1.6]),
    ],
)
def test_what_copy_would_treat_differently_is_inserted(post, change, expected):
    repo = post.with_actions(lambda: source(plain("t", lambda: [{"ratio": 1.6}])))
    repo.run().ok()
    post.query(change)
    repo.run().ok()
    assert post.ids("t", "ratio") == expected
