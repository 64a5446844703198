"""Output that sling 1.4.11 cannot give without a paid token, or gives only by chance.

The transcripts are written by us from the message forms of later versions, not recorded.
"""

import json
import sys
from pathlib import Path

import pytest
import rivers as rs
import yaml
from rivers.integrations.sling import SlingConnection, SlingResource

from jobs import DAILY, WINDOWED
from loads import config, repo_of
from runs import finish, spawn

OK, FAILED = "execution succeeded", "execution failed"


def info(*messages):
    return [json.dumps({"lvl": "info", "time": "2026-01-01T00:00:00Z", "msg": m}) for m in messages]


def start(name):
    return f"[1 / 2] running stream {name}"


def inserted(rows, table="t"):
    return f'inserted {rows} rows into "raw"."{table}" in 1 secs [1,000 r/s] [63 kB]'


def fatal(**causes):
    sections = [line for n, c in causes.items() for line in (f"{'-' * 27} {n} {'-' * 27}", c)]
    return ["\x1b[31mfatal:", "~ failure running replication", *sections, "try `sling assist`"]


def fake_sling(lines, exit_code=0, repeat=1):
    Path("transcript").write_text("\n".join(lines) + "\n")
    Path("sling").write_text(
        f"#!{sys.executable} -S\nimport sys\nis_run = 'run' in sys.argv\n"
        "open('calls', 'a').write('.' * is_run)\n"
        f"sys.stdout.writelines([open('transcript').read()] * ({repeat} if is_run else 1))\n"
        f"sys.exit({exit_code})\n"
    )
    Path("sling").chmod(0o755)
    return str(Path("sling").resolve())


def run(streams="a b", defaults=(), **options):
    connections = [SlingConnection(name=name, type="postgres") for name in ("SRC", "TGT")]
    sling = SlingResource(connections=connections)
    return repo_of(config(streams, defaults), sling, **options).run()


@pytest.fixture
def play(monkeypatch):
    def play(lines, exit_code=0, **options):
        monkeypatch.setenv("SLING_BINARY", fake_sling(lines, exit_code))
        outcome = run(**options)
        return outcome.each("sling/rows_written"), outcome

    return play


@pytest.mark.parametrize(
    ("messages", "rows"),
    [
        (["inserted 7 rows in 2 secs [3 r/s]", OK], 7),
        ([inserted(1200), "execution succeeded (with warnings)"], 1200),
        (["wrote 4 rows to s3://b/a in 1 secs.csv in 2 secs [2 r/s]", OK], 4),
        (["no new files found since latest timestamp", OK], 0),
        (['created table definition "raw"."t"', OK], 0),
    ],
)
def test_later_forms(play, messages, rows):
    lines = info("Sling Replication | SRC -> TGT | a", *messages)
    assert play([*lines, "A new version is available"], streams="a")[0] == {"a": rows}


def test_an_interrupt_between_streams(play):
    rows, outcome = play(info(start("a"), inserted(1), OK))
    assert rows == {"a": 1}
    assert "b: it did not start" in outcome.error


def test_a_start_without_an_ending(play):
    rows, outcome = play(info(start("a")), streams="a")
    assert not rows
    assert "did not end" in outcome.error


def test_skipped_by_a_hook(play):
    rows, outcome = play(info(start("a"), "skipping stream", OK, start("b"), inserted(2), OK))
    assert rows == {"b": 2}
    assert "a: a hook skipped it" in outcome.error


def test_a_hook_fails_after_the_load(play):
    lines = info(start("a"), inserted(1), OK, start("b"), FAILED) + fatal(a="hook broke", b="no b")
    rows, outcome = play(lines, 1)
    assert rows == {"a": 1}
    assert "hook broke" in outcome.error
    assert "sling assist" not in outcome.error


@pytest.mark.parametrize(
    ("last", "expected"),
    [([inserted(3), OK], {"b": 9, "s.a": 5}), ([FAILED], {"b": 9})],
)
def test_chunks(play, last, expected):
    lines = info("Sling Replication [3 streams] | SRC -> TGT", start("b"), inserted(9), OK)
    lines += info(start('"s"."a" (part-001)'), inserted(2), OK, start('"s"."a" (part-002)'), *last)
    assert play(lines, streams="b s.a")[0] == expected


def test_chunks_that_never_started(play):
    lines = info(
        "Sling Replication [2 streams] | SRC -> TGT", start("a (part-001)"), inserted(2), OK
    )
    rows, outcome = play(lines, streams="a")
    assert not rows
    assert "before all chunks" in outcome.error


def test_threads_that_label_their_lines(play):
    lines = [
        "a    | 5:04PM INF Sling Replication | SRC -> TGT | a",
        "long | 5:04PM INF Sling Replication | SRC -> TGT | long",
        f"long | 5:04PM \x1b[32mINF\x1b[0m {inserted(9)}",
        f"a    | 5:04PM INF {FAILED}",
        "a    | fatal:",
        f"long | 5:04PM INF {OK}",
        "a    | its own cause",
    ]
    rows, outcome = play(lines, 1, streams="a long")
    assert rows == {"long": 9}
    assert "a: its own cause" in outcome.error


@pytest.mark.parametrize(
    "rest", [[inserted(1), OK, inserted(2), OK], [inserted(1), OK], [inserted(1), OK, FAILED]]
)
def test_threads_that_do_not_are_not_guessed_at(play, rest):
    rows, outcome = play(info(start("a"), start("b"), *rest))
    assert not rows
    assert "does not show which stream" in outcome.error


def test_an_unknown_stream_is_nobodys(play):
    rows, outcome = play(info(start("a"), inserted(1), OK, start("c"), inserted(2), OK))
    assert rows == {"a": 1}
    assert list(outcome.failed) == ["b"]


def test_a_snapshot_that_may_have_committed_is_not_retried(play):
    options = {"streams": "a", "defaults": {"mode": "snapshot"}, "retry": rs.RetryPolicy(2)}
    assert play(info(start("a"), inserted(1)), 111, **options)[1].failed
    assert Path("calls").read_text() == "."


def peak_memory():
    assert run("a").failed
    # Not getrusage, whose peak starts at the parent's.
    print("peak", Path("/proc/self/status").read_text().partition("VmHWM:")[2].split()[0])


def test_memory_does_not_grow_with_the_log():
    def peak(repeat):
        binary = fake_sling([*info("chatter " * 20), "noise " * 30] * 50, 1, repeat)
        output = finish(spawn("test_transcripts", "peak_memory()", SLING_BINARY=binary))
        return int(output.rpartition("peak ")[2])

    assert peak(3000) < peak(300) * 1.1


def test_an_api_that_answers_without_columns(play):
    lines = info("Sling Replication | SRC -> TGT | a", "inserted 0 rows in 1 secs [0 r/s]", OK)
    columns = {"fields": ["Column", "Native Type"], "rows": [["id", "int"]]}
    rows, outcome = play([*lines, json.dumps(columns)], streams="a")
    assert not rows
    assert "left the target's old rows" in outcome.error


def test_a_snapshot_whose_commit_got_no_answer(play):
    lines = info(start("a"), "writing to target database", FAILED)
    options = {"streams": "a", "defaults": {"mode": "snapshot"}, "retry": rs.RetryPolicy(2)}
    _, outcome = play([*lines, *fatal(a="driver: bad connection")], 1, **options)
    assert outcome.failed
    assert Path("calls").read_text() == "."


UNTESTED = """
import json, sys
arguments = sys.argv[1:]
if arguments[0] == "run":
    open("config", "w").write(open(arguments[-1]).read())
    print(*{lines}, sep="\\n")
elif arguments[1] == "discover":
    fields = ["Column", "Native Type", "General Type"]
    print(json.dumps(dict(fields=fields, rows=[["at", "{native}", "{general}"]])))
elif " as n " in arguments[-1]:  # as SQL Server, which wants a name for each column
    print(json.dumps(dict(fields=["n"], rows=[[7]])))
else:
    sys.exit(1)
"""


@pytest.fixture
def untested(monkeypatch):
    """Runs one day between two databases that cannot run here."""

    def run(source, target="snowflake", native="", general="datetime", **options):
        lines = info("Sling Replication | SRC -> TGT | a", inserted(1), OK)
        script = UNTESTED.format(lines=lines, native=native, general=general)
        Path("sling").write_text(f"#!{sys.executable} -S{script}")
        Path("sling").chmod(0o755)
        monkeypatch.setenv("SLING_BINARY", str(Path("sling").resolve()))
        urls = {"SRC": f"{source}://127.0.0.1/a", "TGT": f"{target}://127.0.0.1/b"}
        sling = SlingResource(connections=[SlingConnection(name=n, url=urls[n]) for n in urls])
        repo = repo_of(config("a", WINDOWED), sling, partitions_def=DAILY, **options)
        return repo.run(partition="2024-01-02")

    return run


@pytest.mark.parametrize(
    ("general", "bounds"),
    [("datetime", "2024-01-02 00:00:00,2024-01-03 00:00:00"), ("date", "2024-01-02,2024-01-02")],
)
def test_a_window_on_a_database_that_we_cannot_run(untested, general, bounds):
    untested("clickhouse", general=general).ok()
    stream = yaml.safe_load(Path("config").read_text())["streams"]["a"]
    assert stream["source_options"]["range"] == bounds
    assert "target_options" not in stream


@pytest.mark.parametrize(
    ("source", "native", "reason"),
    [
        ("mongodb", "", "reads MongoDB"),
        ("sqlserver", "datetimeoffset", "has a datetimeoffset"),
        ("abfss", "", "reads files"),
    ],
)
def test_windows_that_sling_would_get_wrong(untested, source, native, reason):
    assert reason in untested(source, native=native).error
    assert not Path("config").exists()


def test_describe_on_sql_server(untested):
    assert untested("oracle", "sqlserver", describe=True).ok().each("sling/total_rows") == {"a": 7}
