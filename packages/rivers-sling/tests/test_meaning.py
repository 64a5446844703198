"""A file gives the same rows through us as through the sling binary, which is the oracle."""

from pathlib import Path

import pytest
from hypothesis import given
from hypothesis import strategies as st
from rivers.integrations.sling import SlingReplication

from loads import Pair, config
from rivers_sling._sling import yaml

CONNECTIONS = "source: SRC\ntarget: TGT\n"
HEAD = CONNECTIONS + "defaults:\n  mode: full-refresh\n  object: raw.{stream_table}\n"
PLAIN = HEAD + "streams:\n  app.accounts:\n"
SCALARS = """
    12:30 2024-01-02T00:00:00Z 2024-01-02 y n Off 1e1 1.50 010 08 0x1F 0o17 0b11 1_000 -0 +5 .5
    1e21 123456789012345678901234 0.00001 ~ 1.2.3 TrUe
"""


def probe(env, sql):
    return f"{HEAD}env:\n{env}\nstreams:\n  probe:\n    object: raw.probe\n    sql: {sql}\n"


FILES = {
    "scalars": probe(
        "\n".join(f"  k{n}: {value}" for n, value in enumerate(SCALARS.split())),
        "select 'at " + "|".join(f"{{k{n}}}" for n in range(len(SCALARS.split()))) + "' a",
    ),
    "quotes in a value": probe("""  w: 'select ''a"b\\c'' "A"'""", "{w}"),
    "variables": probe(
        "  a: $ONE-${TWO}-$EMPTY\n  unused: $UNSET\n  b: $FROM_HOME", "select 'x{a} {b} { a }' a"
    ),
    "sql file": probe("  k: 7", "file://query.sql"),
    "templated flag": HEAD
    + "env: {paused: false, stop: true}\nstreams:\n  app.accounts:\n    disabled: {paused}\n"
    + "  app.invoices:\n    disabled: {stop}\n",
    "templated key": HEAD + 'env: {schema: app}\nstreams:\n  "{schema}.accounts":\n',
    "key from the environment": HEAD + 'env: {s: $SCHEMA}\nstreams:\n  "{s}.acc*":\n',
    "templated number": HEAD
    + "env: {most: $ONE}\nstreams:\n  app.invoices:\n    source_options:\n      limit: {most}\n",
    "templated object": HEAD + "env: {t: raw.x}\nstreams:\n  app.accounts:\n    object: {t}\n",
    "odd keys": HEAD
    + "streams:\n  no: {object: raw.a, sql: select 1 a}\n  2024: {object: raw.b, sql: select 2 a}\n"
    + "  1e1: {object: raw.c, sql: select 3 a}\n",
    "emoji": probe("  k: 1", "select '🚀 é\u00a0' a") + "    description: Paying 🚀\n",
    "long key": HEAD + f"streams:\n  ? select 1 a /* {'x' * 1500} */\n  : {{object: raw.long}}\n",
    "percent": HEAD + "streams:\n  select '5%d' a: {object: raw.a}\n  app.invoices:\n",
    "trailing document": PLAIN + "---\n",
    "trailing tab": PLAIN + "    mode: truncate\t\n",
    "bom and crlf": "\ufeff" + PLAIN.replace("\n", "\r\n"),
    "disabled by default": HEAD
    + "  disabled: true\nstreams:\n  app.accounts: {disabled: false}\n  app.invoices:\n"
    + "  app.*: {disabled: false}\n",
    "anchors": HEAD
    + "streams:\n  app.accounts: &few {where: id < 3, object: raw.a}\n"
    + "  app.invoices: {<<: *few, object: raw.b}\n",
    "explicit beats wildcard": HEAD + "streams:\n  app.*:\n  app.invoices: {object: raw.other}\n",
    "disabled beats wildcard": HEAD + "streams:\n  app.*:\n  APP.invoices: {disabled: true}\n",
    "earlier wildcard": HEAD + "streams:\n  app.acc*: {disabled: true}\n  app.*:\n",
    "null over a default": HEAD
    + "  where: id < 3\nstreams:\n  app.accounts: {where: }\n  app.inv*: {where: }\n",
    "inherited options": HEAD
    + "  source_options: {limit: 2}\n  target_options: {column_casing: upper}\n"
    + "streams:\n  app.accounts:\n  app.invoices: {target_options: {add_new_columns: true}}\n",
    "files": "source: LOCAL\ntarget: TGT\nenv: {SLING_LOADED_AT_COLUMN: false}\n"
    + "defaults: {mode: full-refresh, object: 'raw.{stream_file_name}'}\n"
    + "streams:\n  file://in/*.csv:\n  in/?.csv: {object: raw.both}\n",
    "json": '{"source": "SRC",\n\t"target": "TGT", "streams": {"app.accounts": '
    '{"object": "raw.a", "mode": "full-refresh"}}}',
}


@pytest.mark.parametrize("kind", FILES)
def test_the_same_rows_as_the_binary(pair, kind, monkeypatch):
    Path("r.yaml").write_bytes(FILES[kind].encode())
    Path("query.sql").write_text("select {k} a")
    for folder in ("in", "sling-home"):
        Path(folder).mkdir()
    Path("sling-home/env.yaml").write_text("variables: {FROM_HOME: home}")
    Path("in/a.csv").write_text("id\n1\n")
    Path("in/b.csv").write_text("id\n2\n3\n")
    replication = SlingReplication("r.yaml")
    for name, value in {"ONE": "1", "TWO": "two", "SCHEMA": "app", "EMPTY": ""}.items():
        monkeypatch.setenv(name, value)

    oracle = Pair(pair.source, pair.target.create())
    oracle.run_cli("r.yaml")
    outcome = pair.run(replication).ok()
    assert pair.tables() == oracle.tables() != {}
    assert sum(outcome.each("sling/rows_written").values()) == sum(pair.counts().values())


def test_an_empty_defaults(pair):
    Path("r.yaml").write_text(
        f"{CONNECTIONS}defaults:\nstreams:\n  app.accounts: {{object: raw.a}}"
    )
    pair.run("r.yaml").ok()
    assert pair.counts() == {"a": 3}


def test_a_dict_is_templated_too(pair):
    stream = {"object": "raw.{name}", "sql": "select {value} a"}
    pair.run(config({"q": stream}, env={"name": "t", "value": "'say \"hi\"'"})).ok()
    assert pair.tables() == {"raw.t": [('say "hi"',)]}


SCALAR = st.none() | st.booleans() | st.integers(-(2**63), 2**63) | st.text()
SCALAR |= st.floats(allow_nan=False, allow_infinity=False)


@given(st.recursive(SCALAR, lambda inner: st.lists(inner) | st.dictionaries(st.text(), inner)))
def test_what_we_write_reads_back(value):
    assert yaml.load(yaml.dump(value).encode()) == value
