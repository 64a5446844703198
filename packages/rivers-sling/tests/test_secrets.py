import json
import pickle
import subprocess
from pathlib import Path
from urllib.parse import quote

import pytest
from hypothesis import assume, given
from hypothesis import strategies as st
from pydantic import SecretStr, ValidationError
from rivers.integrations.sling import SlingConnection, SlingError, SlingResource

from loads import config, repo_of
from postgres import PASSWORD
from rivers_sling._shared.masking import Masker

# Kept up here, because rivers stores the source lines around each frame of a traceback.
SECRET = "hunter"
KEY = "-----BEGIN KEY-----\nhunterAAAA\nhunterBBBB\n-----END KEY-----"
BAD_URLS = [
    "postgres://loader:hunter2/hunter3@127.0.0.1:1/db",
    "postgres://loader:hunter%2Fhunter@127.0.0.1:port/db",
    'postgres://loader:hunter"<\\hunter@127.0.0.1:1/db',
    "postgres://loader:hunter{2} hunter@127.0.0.1:1/db",
    "postgres//loader:hunter2@127.0.0.1:1/db",
    "postgres://127.0.0.1:1/db?password=hunter2&x=%",
]
PLAIN_TEXT = [
    {"name": "A", "type": "s3", "secret_access_key": "hunter2", "x": {"token": "hunter3"}}
]

SECRETS = st.text(st.characters(min_codepoint=33, exclude_categories=["C", "Z"]), min_size=4)
SPELLINGS = [str, lambda s: quote(s, ""), json.dumps, repr]


@given(st.lists(st.tuples(SECRETS, st.sampled_from(SPELLINGS)), min_size=1, max_size=4), st.text())
def test_no_spelling_of_a_secret_survives(secrets, around):
    assume(not any("*" in secret for secret, _ in secrets))
    text = around.join(spell(secret) for secret, spell in secrets)
    masked = Masker(secret for secret, _ in secrets)(around + text)
    for secret, spell in secrets:
        assert secret not in masked
        assert spell(secret) not in masked


def test_masking_cases():
    assert Masker(["abcd", "abcdefgh"])("abcdefgh abcd") == "*** ***"
    assert Masker(["ab/cd"])("ab%!F(MISSING)cd") == "***"
    assert SECRET not in Masker([KEY])(f"bad line {KEY.split()[2]}")
    assert Masker(["1"])("100 rows, password 1") == "100 rows, password ***"


@pytest.mark.parametrize("url", BAD_URLS, ids=range(len(BAD_URLS)))
@pytest.mark.parametrize("place", ["resource", "reference", "environment", "source"])
def test_a_bad_url(pair, url, place, monkeypatch):
    monkeypatch.setenv("SRC" if place == "environment" else "THE_URL", url)
    own = {"resource": [url], "reference": ["${THE_URL}"]}.get(place, [])
    connections = [pair.sling().connections[1], *(SlingConnection(name="SRC", url=u) for u in own)]
    sling = SlingResource(connections=connections)
    source = url if place == "source" else "SRC"
    outcome = repo_of(config("app.accounts", source=source), sling).run()
    assert outcome.failed
    assert SECRET not in outcome.stored
    with pytest.raises((SlingError, ValueError)) as caught:
        sling.check(source)
    assert SECRET not in str(caught.value)


def test_urls_as_source_and_target_stay_off_logs_and_command_lines(pair, monkeypatch):
    commands, popen = [], subprocess.Popen
    monkeypatch.setattr(subprocess, "Popen", lambda c, **k: commands.append(c) or popen(c, **k))
    given = config("app.*", source=pair.source.url, target=pair.target.url)
    outcome = repo_of(given, SlingResource(), describe=True).run().ok()
    assert outcome.each("sling/total_rows") == {"app._": 8}
    assert PASSWORD not in outcome.stored + str(commands)
    assert not [p for p in Path().rglob("*") if p.is_file() and PASSWORD.encode() in p.read_bytes()]


def test_references_are_masked_unless_they_are_short(pair, monkeypatch):
    monkeypatch.setenv("ONE", "1")
    monkeypatch.setenv("API_TOKEN", SECRET)
    pair.add("hundred", 100)
    source = SlingConnection(name="SRC", url=pair.source.url, note="${ONE}", key=SecretStr(KEY))
    sling = SlingResource(connections=[source, pair.sling().connections[1]])
    streams = {"app.hundred": None, "q": {"object": "raw.q", "sql": "select '{token}'::int"}}
    outcome = repo_of(config(streams, env={"token": "$API_TOKEN"}), sling).run()
    assert "inserted 100 rows" in outcome.log
    assert 'integer: "***"' in outcome.error
    assert SECRET not in outcome.stored


def test_plain_text_from_the_environment(monkeypatch):
    monkeypatch.setenv("SLING_CONNECTIONS", json.dumps(PLAIN_TEXT))
    sling = SlingResource()
    assert SECRET not in repr(sling) + str(sling) + sling.model_dump_json()
    assert pickle.loads(pickle.dumps(sling)) == sling


@pytest.mark.parametrize(
    "connections",
    [
        [{"name": "A", "password": SECRET}],
        [{"url": BAD_URLS[0]}],
        [{"name": "A", "url": BAD_URLS[0]}, {"name": "a", "url": BAD_URLS[0]}],
        *([{"name": name, "url": BAD_URLS[0]}] for name in ("HOME", "path", "SLING_X", "A=B")),
    ],
    ids=range(7),
)
def test_a_refused_connection_shows_no_secret(connections):
    with pytest.raises(ValidationError) as caught:
        SlingResource(connections=connections)
    assert SECRET not in str(caught.value) + repr(caught.value.errors())


def test_the_users_own_dict_is_left_alone():
    given = {"name": "A", "url": BAD_URLS[0]}
    SlingResource(connections=[given])
    assert given == {"name": "A", "url": BAD_URLS[0]}


def test_an_unset_reference():
    sling = SlingResource(connections=[SlingConnection(name="SRC", url="${NOT_SET}")])
    with pytest.raises(ValueError, match=r"'SRC'.*NOT_SET"):
        sling.check("SRC")


@pytest.mark.parametrize("form", ["url", "properties"])
def test_the_name_of_a_database_stays_readable(pair, store, monkeypatch, form):
    target = store("mariadb")
    monkeypatch.setenv("DB", target.schema)
    monkeypatch.setenv("WHO", "loader")
    given = {"url": target.url.replace(target.schema, "${DB}").replace("loader", "${WHO}")}
    if form == "properties":
        given = {"type": "mysql", "host": "127.0.0.1", "port": target.server.port}
        given |= {
            "user": "${WHO}",
            "password": target.url.split(":")[2].split("@")[0],
            "database": "${DB}",
        }
    connections = [pair.sling().connections[0], SlingConnection(name="TGT", **given)]
    streams = {"app.accounts": {"object": f"{target.schema}.loader_accounts"}}
    outcome = repo_of(config(streams), SlingResource(connections=connections)).run().ok()
    assert list(outcome.each("sling/object").values()) == [f"{target.schema}.loader_accounts"]
    assert f"into `{target.schema}`" in outcome.log
    assert target.ids("loader_accounts") == [1, 2, 3]
