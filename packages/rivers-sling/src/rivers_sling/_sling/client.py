"""The sling binary with a run's connections, and the short commands that ask it something."""

import json
import os
import re
from collections.abc import Iterable, Mapping, Sequence
from contextlib import suppress
from pathlib import Path
from typing import Any

from rivers_sling._shared.masking import Masker, secrets_in
from rivers_sling._sling import yaml
from rivers_sling._sling.binary import find_binary
from rivers_sling._sling.connection import SlingConnection, properties_of, resolve, type_of
from rivers_sling._sling.document import Config
from rivers_sling._sling.failures import shorten
from rivers_sling._sling.lines import parse
from rivers_sling._sling.process import Process
from rivers_sling.errors import SlingError

# On several threads, sling can miss an answer of its DuckDB program, and then waits for ever.
ONE_THREAD = {"GOMAXPROCS": "1"}

_BY_URL = "RIVERS_CONNECTION"
_RARE_COLLECTIONS = {"GOGC": "200"}  # a twentieth less time, for a tenth more memory


class Client:
    def __init__(self, connections: Iterable[SlingConnection]) -> None:
        self._secrets: set[str] = set()
        self._references: set[str] = set()
        own = {}
        for connection in connections:
            resolved = resolve(connection)
            own[connection.name.upper()] = resolved.text
            self._secrets |= resolved.secrets
            self._references |= resolved.references
        self.mask = Masker()  # for the log and errors
        self.mask_name = Masker()  # for metadata, which a user name or a region must not garble
        inherited = {key: value for key, value in os.environ.items() if key.upper() not in own}
        ours = {"SLING_LOGGING": "JSON", "SLING_ASSIST_HINT": "false"}
        self._environment = _RARE_COLLECTIONS | inherited | own | ours
        self._environment.pop("SLING_CONNECTIONS", None)

        home = self._home = _home_file()
        shared = home.get("env") or home.get("variables") or {}
        # What `$NAME` means to sling.
        self.variables = {key: yaml.text(v) for key, v in shared.items()} | self._environment
        self.hide(
            [home, os.environ.get("SLING_CLI_TOKEN") and {"token": os.environ["SLING_CLI_TOKEN"]}]
        )
        self.binary = find_binary()

    def hide(self, value: object) -> None:
        """Mask the secrets in `value` too."""
        self._secrets.update(secrets_in(value))
        self.mask = Masker(self._secrets | self._references)
        self.mask_name = Masker(self._secrets)

    def properties(self, connection: str) -> dict[str, Any]:
        """As far as we can see them, and at least the `type`."""
        given = self.definition(connection)
        self.hide([connection, given])
        if (properties := properties_of(given))["type"]:
            return properties
        if connection.upper() == "LOCAL":
            return {"type": "file"}
        for name, description, *_ in self._ask("list")["rows"]:
            if name.upper() == connection.upper():
                family, _, product = description.lower().partition(" - ")
                kind = type_of(f"{product}://") if family == "db" else family
                return {"type": "file" if product == "local" else kind}
        raise SlingError(
            self.mask(
                f"sling could not find connection {connection!r}. Add it to the SlingResource, or "
                "mend its URL or properties if it is there."
            )
        )

    def definition(self, connection: str) -> dict[str, Any]:
        """The connection as it was given. Empty if it comes from a place that only sling reads."""
        if "://" in connection:
            return {"url": connection}
        if text := _named(self._environment, connection):
            with suppress(ValueError):
                if not type_of(text) and isinstance(given := yaml.load(text.encode()), dict):
                    return given
            return {"url": text}
        if "ENV_YAML" in self._environment or Path(".env.sling").exists():
            return {}  # they win over the home file
        given = _named(self._home.get("connections") or {}, connection)
        return given if isinstance(given, dict) else {"url": given} if given else {}

    def start(
        self, config: Config, locks: Sequence[int], variables: Mapping[str, str], *, debug: bool
    ) -> Process:
        """Start a replication, with `variables` in place of the user's."""
        env = config.get("env") or {}
        env = {key: value for key, value in env.items() if key not in ("SLING_LOGGING", *variables)}
        text = yaml.dump(config | {"env": env, "defaults": config.get("defaults") or {}})
        inherited = {k: v for k, v in self._environment.items() if k.upper() not in variables}
        return Process(
            [self.binary, "run", *["--debug"] * debug], {**inherited, **variables}, text, locks
        )

    def dry_run(self, config: Config, stream_id: str) -> list[str]:
        """The names of the streams that have this id, once wildcards are expanded."""
        env = config.get("env") or {}
        text = yaml.dump(config | {"env": env | {"SLING_DRY_RUN": "true", "SLING_LOGGING": "JSON"}})
        lines = self._output(["run", "--streams", stream_id], {"SLING_DRY_RUN": "true"}, text)
        return [name for raw in lines if (name := parse(raw).started) is not None]

    def test(self, connection: str) -> None:
        self.properties(connection)
        if not (answer := self._ask("test", connection))["success"]:
            raise SlingError(self.mask(f"Connection {connection} failed: {answer['error']}"))

    def columns(self, connection: str, table: str, field: str = "Native Type") -> dict[str, str]:
        answer = self._ask("discover", connection, "--columns", "-p", table)
        rows = (dict(zip(answer["fields"], row, strict=True)) for row in answer["rows"] or ())
        return {row["Column"]: row[field] for row in rows}

    def duckdb_program(self) -> str | None:
        """None until sling has downloaded one."""
        downloaded = max(
            home_folder().glob("bin/duckdb/*/duckdb"), key=os.path.getmtime, default=None
        )
        return self.variables.get("DUCKDB_PATH") or (str(downloaded) if downloaded else None)

    def has_files(self, connection: str, path: str) -> bool:
        return bool(self._ask("discover", connection, "-p", path)["rows"])

    def execute(self, connection: str, sql: str) -> list[Any]:
        return self._ask("exec", connection, sql).get("rows") or []

    def _ask(self, verb: str, *arguments: str) -> dict[str, Any]:
        variables = {"SLING_OUTPUT": "json"}
        if arguments and "://" in arguments[0]:  # a URL must stay off the command line
            variables[_BY_URL], arguments = arguments[0], (_BY_URL, *arguments[1:])
        for raw in self._output(["conns", verb, *arguments], variables):
            if re.match(r'\{"(fields|success|error)"', raw):
                return dict(json.loads(raw))
        return {"fields": [], "rows": []}

    def _output(
        self, arguments: Sequence[str], variables: Mapping[str, str], config: str | None = None
    ) -> list[str]:
        command = [self.binary, *arguments]
        with Process(command, {**self._environment, **ONE_THREAD, **variables}, config) as process:
            lines = list(process.lines())
            exit_code = process.wait()
        if exit_code:
            parsed = [line.text for line in map(parse, lines) if line.level is None]
            errors = [text for text in parsed if text != "fatal:" and not text.startswith('{"')]
            cause = shorten(self.mask("\n".join(errors or parsed)), 2000)
            raise SlingError(f"sling exited with code {exit_code}: {cause}")
        return lines


def _named(values: Mapping[str, Any], name: str) -> Any:
    return next((value for key, value in values.items() if key.upper() == name.upper()), None)


def home_folder() -> Path:
    return Path(os.environ.get("SLING_HOME_DIR") or os.path.expanduser("~/.sling"))


def _home_file() -> Config:
    """sling's env.yaml. sling itself reports one that is malformed."""
    with suppress(OSError, ValueError):
        if isinstance(content := yaml.load((home_folder() / "env.yaml").read_bytes()), dict):
            return content
    return {}
