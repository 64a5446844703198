import threading
import traceback
from http.server import BaseHTTPRequestHandler, HTTPServer
from pathlib import Path

import dlt
import pytest
import requests
import rivers as rs
from dlt.common.configuration.container import Container
from dlt.common.configuration.specs import PluggableRunContext
from dlt.common.runtime.run_context import RunContext
from dlt.pipeline.exceptions import PipelineStepFailed
from dlt.sources.rest_api import rest_api_source
from rivers.integrations.dlt import DltSourceAssets, dlt_assets

from postgres import free_port
from runs import Repo, finish, spawn
from warehouse import Shop, plain, source

# Kept up here, because rivers stores the source lines around each frame of a traceback.
KEY = "k3y-0f-the+api"
PASSWORD = "hunter"


@pytest.fixture
def forbidden():
    class Handler(BaseHTTPRequestHandler):
        def do_GET(self):
            self.send_error(403)

        def log_message(self, *args):
            pass

    with HTTPServer(("127.0.0.1", 0), Handler) as server:
        threading.Thread(target=server.serve_forever, daemon=True).start()
        yield f"http://127.0.0.1:{server.server_port}"
        server.shutdown()


@pytest.mark.parametrize("name", ["api_key", "appid"])
@pytest.mark.parametrize("reachable", [True, False])
def test_a_key_in_a_query_string(duck, forbidden, name, reachable):
    url = forbidden if reachable else f"http://127.0.0.1:{free_port()}"

    def read():
        requests.get(f"{url}/orders", params={"page": 2, name: KEY}).raise_for_status()

    outcome = duck.repo(lambda: source(plain("a", read)), retry=rs.RetryPolicy(1)).run()
    assert outcome.error.startswith("PipelineStepFailed")
    assert f"/orders?page=2&{name}=***" in outcome.error
    assert KEY[:3] not in outcome.stored


def test_a_key_of_a_rest_api_source(duck, forbidden):
    auth = {"type": "api_key", "name": "k", "api_key": KEY, "location": "query"}
    config = {"client": {"base_url": forbidden, "auth": auth}, "resources": ["orders"]}
    repo = Repo(dlt_assets(lambda: rest_api_source(config), duck.pipeline))
    for outcome in (repo.run(), repo.act("full_refresh", "rest_api_orders")):
        assert "403" in outcome.error
        assert KEY[:3] not in outcome.stored


def test_a_key_in_the_assets_own_code(forbidden):
    @DltSourceAssets(Shop()()).assets()
    def asset(context: rs.AssetExecutionContext):
        yield requests.get(forbidden, params={"token": KEY}).raise_for_status()

    outcome = Repo(asset).run()
    assert outcome.error.startswith("HTTPError: 403")
    assert KEY[:3] not in outcome.stored


@pytest.mark.parametrize("given", ["argument", "environment", "secrets.toml"])
@pytest.mark.parametrize(
    "url",
    [
        "postgresql//loader:hunter2secret@127.0.0.1/db",
        "postgresql:/loader:hunter2secret@127.0.0.1/db",
        "postgresql://loader:hunter2secret@127.0.0.1:port/db",
        "postgresql://loader:hunter2secret/db",
        "postgresql://loader:hunter2/secret#hunter3@127.0.0.1:1/db",
        "postgresql://loader:hunter2@hunter3:x@127.0.0.1:1/db",
        "postgress://loader:hunter2 hunter3@127.0.0.1:1/db",
        "postgress://loader:hunter2%20hunter3@127.0.0.1:1/db",
        "postgress://loader:hunter2='x\thunter3@127.0.0.1:1/db",
        "host=127.0.0.1 port=1 password=hunter2secret",
        "host=127.0.0.1 password='hunter2 hunter3' port=1",
    ],
)
def test_a_password_in_a_malformed_url(url, given, monkeypatch):
    if given == "environment":
        monkeypatch.setenv("DESTINATION__POSTGRES__CREDENTIALS", url)
    if given == "secrets.toml":
        Path(".dlt").mkdir()
        Path(".dlt/secrets.toml").write_text(f"destination.postgres.credentials = {url!r}")
    defined = DltSourceAssets(Shop()())

    @defined.assets()
    def asset(context: rs.AssetExecutionContext):
        destination = dlt.destinations.postgres(url if given == "argument" else None)
        yield from defined.load(context, dlt.pipeline("shop", destination=destination))

    with Container().injectable_context(PluggableRunContext(RunContext(str(Path.cwd())))):
        assert given == "argument" or dlt.secrets["destination.postgres.credentials"] == url
        outcome = Repo(asset).run()
    assert outcome.failed
    assert PASSWORD not in outcome.stored


@pytest.mark.parametrize("password", [f"{PASSWORD}2 {PASSWORD}3", f"qz {PASSWORD}3"])
def test_half_of_a_password_that_was_given_apart(duck, password):
    given = {"drivername": "postgress", "host": "127.0.0.1", "port": 1, "database": "db"}
    postgres = dlt.destinations.postgres(given | {"username": "loader", "password": password})
    outcome = duck.repo(Shop(), load={"destination": postgres}).run()
    assert "invalid dsn" in outcome.error
    assert PASSWORD not in outcome.stored
    assert "loader:qz" not in outcome.stored


def test_what_dlts_logger_prints():
    printed = finish(spawn("jobs", f"fail_in_a_custom_destination({KEY!r})"))
    assert "Terminal exception in job" in printed
    assert "/rows?token=***" in printed
    assert KEY[:3] not in printed


def test_the_error_keeps_its_type_and_attributes(duck):
    def read():
        raise ExceptionGroup("pages", [OSError(5, f"GET /?token={KEY}")])

    defined = DltSourceAssets(source(plain("a", read)))
    context = rs.AssetExecutionContext("shop", output_selection=["shop_a"])
    with pytest.raises(PipelineStepFailed) as caught:
        list(defined.load(context, duck.pipeline()))
    assert caught.value.step == "extract"
    text = "".join(traceback.format_exception(caught.value))
    assert "OSError: [Errno 5] GET /?token=***" in text
    assert KEY[:3] not in text
