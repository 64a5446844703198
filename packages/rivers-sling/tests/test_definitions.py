import copy
import json
import pickle
import re
import subprocess
import time
from pathlib import Path

import pytest
import rivers as rs
from rivers.integrations.sling import (
    RefusedError,
    SlingError,
    SlingReplication,
    SlingStream,
    sling_assets,
)

from loads import config, context, lite
from runs import finish, spawn

HEAD = "source: SRC\ntarget: TGT\n"


def from_text(text):
    Path("r.yaml").write_text(text)
    return SlingReplication("r.yaml")


def test_outputs_follow_the_enabled_streams(monkeypatch):
    monkeypatch.setattr(subprocess, "Popen", None)  # defining starts nothing
    given = config({"b.x": None, "off": {"disabled": True}, "a.y": {"object": "raw.y"}})
    replication = SlingReplication(given)
    assert replication.config == given
    assert replication.streams == {
        "b.x": SlingStream("b.x", {}),
        "raw.y": SlingStream("a.y", {"object": "raw.y"}),
    }
    output = replication.output_defs[1]
    assert (output.name, output.kinds) == ("raw.y", ["sling"])
    assert output.metadata == {"sling/stream": "a.y"}
    assert sling_assets(replication).name == "sling_b_x"


@pytest.mark.parametrize(
    ("name", "target", "expected"),
    [
        ("app.a", '"Raw"."My Table"', "raw.my_table"),
        ("app.*", "raw.{stream_table}", "app._"),
        ("file://in/a-b.csv", None, "file_in_a_b.csv"),
        ("app.Größe", None, "app.größe"),
        ("販売.注文", None, "販売.注文"),
        ("app.ग्राहक", None, "app.ग्राहक"),
        ("app.cafe\u0301", None, "app.caf\u00e9"),
    ],
)
def test_asset_names(name, target, expected):
    assert SlingStream(name, {"object": target}).asset_name == expected


def test_two_streams_into_one_table_must_be_named_apart():
    streams = {"a": {"object": "raw.t"}, "b": {"object": "raw.t"}}
    with pytest.raises(ValueError, match=r"'a' and 'b'.*meta: \{rivers: \{name"):
        SlingReplication(config(streams))
    assert list(SlingReplication(config(streams), lambda s: s.output_def(name=s.name)).streams)
    streams["b"]["meta"] = {"rivers": {"name": "other"}}
    assert list(SlingReplication(config(streams)).streams) == ["raw.t", "other"]


def test_meta_shapes_the_output():
    shared = {"meta": {"rivers": {"group": "raw", "tags": ["x"], "pool": "pg"}, "owner": "me"}}
    own = {"meta": {"rivers": {"name": "n", "deps": ["up"], "tags": "y"}}}
    first, second = SlingReplication(config({"a": own, "b": None}, shared)).output_defs
    assert (first.name, first.group, first.tags, first.pool) == ("n", "raw", ["y"], [("pg", 1)])
    assert [dep.name for dep in first.deps] == ["up"]
    assert (second.name, second.tags, second.deps) == ("b", ["x"], [])
    with pytest.raises(ValueError, match=r"'a' has a wrong meta\.rivers\.grup"):
        SlingReplication(config({"a": {"meta": {"rivers": {"grup": "x"}}}}))


def test_code_version(monkeypatch):
    def version(mode="truncate", other="x", target="TGT"):
        streams = f"streams: {{a: {{mode: {mode}, sql: file://q.sql}}, {other}: }}"
        text = f"source: SRC\ntarget: {target}\nenv: {{k: $K}}\ndefaults: {{where: '{{k}}'}}\n"
        return from_text(text + streams).output_defs[0].code_version

    Path("q.sql").write_text("select 1")
    first = version()
    assert finish(spawn("jobs", "code_version()", K="set")).strip() == first
    assert version(other="y") == first
    assert len({first, version(mode="snapshot"), version(target="OTHER")}) == 3
    Path("q.sql").write_text("select 2")
    assert version() != first
    own = SlingReplication("r.yaml", lambda stream: stream.output_def(code_version="v1"))
    assert own.output_defs[0].code_version == "v1"


@pytest.mark.parametrize(
    ("text", "cause"),
    [
        ("", "empty"),
        ("# nothing\n", "empty"),
        ("- a\n", "not a mapping"),
        (HEAD + "streams: [a, b]", "`streams` is a list"),
        (HEAD + "streams: {a: [b]}", "`a` is a list"),
        (HEAD + "streams: {a: {target_options: x}}", "`target_options` of `a`"),
        ("target: T\nstreams: {a: }", "`source` is missing"),
        (HEAD + "streams: {a: ", "not valid YAML.*line"),
        (HEAD + "streams: &a {b: *a}", "no anchor"),
        (HEAD + "streams:", "no enabled streams"),
        (HEAD + "streams: {a: {disabled: y}}", "no enabled streams"),
        ("[" * 100_000, "nest"),
        ("#" * 10_000_001, "10 MB"),
        (
            "a0: &a0 [lol]\n"
            + "".join(f"a{n + 1}: &a{n + 1} [{f'*a{n}, ' * 9}]\n" for n in range(20)),
            "10 MB",
        ),
    ],
    ids=lambda value: value[:20],
)
def test_a_bad_file_is_refused_quickly_by_name(text, cause):
    began = time.process_time()
    with pytest.raises(ValueError, match=rf"r\.yaml.*{cause}"):
        from_text(text)
    assert time.process_time() - began < 1


def test_json_as_python_writes_it():
    given = config({"app.🚀": {"description": "a\\ud83d\\ude80"}})
    Path("r.json").write_text(json.dumps(given, indent="\t"))
    assert SlingReplication(Path("r.json")).config == given


def test_defining_a_thousand_streams_is_quick():
    columns = [f"column_{n}" for n in range(10)]
    settings = {"mode": "incremental", "primary_key": "id", "update_key": "at", "select": columns}
    given = config({f"app.t{n}": settings | {"object": f"raw.t{n}"} for n in range(1000)})
    began = time.process_time()
    assert len(sling_assets(given).output_defs) == 1000
    assert time.process_time() - began < 1


def test_other_mistakes():
    with pytest.raises(ValueError, match="has no name"):
        SlingReplication(config("a"), lambda stream: rs.AssetDef())
    with pytest.raises(ValueError, match="holds a set"):
        SlingReplication(config({"a": {"select": {"id"}}}))
    with pytest.raises(ValueError, match=re.escape("retry=rs.RetryPolicy")):
        SlingReplication(config("a")).assets(retry="standard")
    with pytest.raises(TypeError, match="Expected a SlingReplication"):
        next(lite().replicate(context("a"), "r.yaml"))
    given = SlingReplication(config("a", source="LITE", target="LITE"))
    with pytest.raises(ValueError, match="mode is 'refresh'"):
        next(lite().replicate(context("a"), given, mode="refresh"))


@pytest.mark.parametrize(
    "copier", [copy.copy, copy.deepcopy, lambda r: pickle.loads(pickle.dumps(r))]
)
def test_a_copy_keeps_its_outputs(copier):
    original = SlingReplication(config("app.a"), lambda stream: stream.output_def(name="own"))
    (output,) = copier(original).output_defs
    assert (output.name, output.code_version) == ("own", original.output_defs[0].code_version)


def test_sling_assets_takes_asset_def_fn():
    for given in (config("app.a"), SlingReplication(config("app.a"))):
        assets = sling_assets(given, asset_def_fn=lambda stream: stream.output_def(name="own"))
        assert [output.name for output in assets.output_defs] == ["own"]


def test_a_cycle_of_deps_is_refused():
    streams = {one: {"meta": {"rivers": {"deps": other}}} for one, other in ("ab", "ba")}
    with pytest.raises(RefusedError, match="a -> b -> a form a cycle"):
        SlingReplication(config(streams))
    assert "._" not in RefusedError.__module__ + SlingError.__module__
