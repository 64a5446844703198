"""`SlingConnection`: a named connection, and the variable that carries it to sling."""

import json
import os
import re
from collections.abc import Callable, Mapping
from contextlib import suppress
from dataclasses import dataclass
from typing import Any, Self
from urllib.parse import parse_qsl, unquote, urlsplit

from pydantic import BaseModel, ConfigDict, SecretStr, field_validator, model_validator

from rivers_sling._shared.masking import MIN_LENGTH, is_secret_name, secrets_in
from rivers_sling.errors import RefusedError

_REFERENCE = re.compile(r"\$\{(\w+)\}")
_PROCESS_VARIABLE = re.compile(
    r"HOME|PATH|PWD|USER|LOGNAME|SHELL|TERM|LANG|TZ|TMP|TEMP|TMPDIR|DEBUG|ENV_YAML"
    r"|(SLING|RIVERS|LC|LD|DYLD|XDG|SSL_CERT)_.*|(HTTPS?|ALL|NO)_PROXY|(SQLITE|DUCKDB)_PATH"
    r"|GO(DEBUG|GC|MAXPROCS|MEMLIMIT)|PG(HOST|PORT|USER|PASSWORD|DATABASE|SSLMODE|TZ|OPTIONS)"
)
_TYPE_OF_SCHEME = {"postgresql": "postgres", "mongodb+srv": "mongodb", "https": "http"}


class SlingConnection(BaseModel):
    """A connection that a replication's `source` or `target` names.

    Further keyword arguments are its properties, such as `host`. Text may hold `${VARIABLE}`,
    which is read in each run. Give secrets as `SecretStr`.

    Attributes:
        name: The connection's name, in any letter case.
        type: sling's type, such as "postgres". The default follows from `url`.
        url: The connection as a URL.
        password: Its password.
    """

    model_config = ConfigDict(extra="allow", hide_input_in_errors=True)

    name: str
    type: str | None = None
    url: SecretStr | None = None
    password: SecretStr | None = None

    @model_validator(mode="before")
    @classmethod
    def _hide_secrets(cls, given: Any) -> Any:
        """In place, because a validation error keeps its input."""
        if isinstance(given, dict):
            given |= {k: _hidden(v, k) for k, v in given.items() if k not in ("name", "type")}
        return given

    @field_validator("name")
    @classmethod
    def _check_name(cls, name: str) -> str:
        if not re.fullmatch(r"\w[\w.-]*", name):
            raise ValueError("A connection's name holds letters, digits and `_`, such as MY_PG.")
        if _PROCESS_VARIABLE.fullmatch(name.upper()):
            raise ValueError(
                f"A connection named {name!r} would replace the environment variable "
                f"{name.upper()} in sling's process. Choose another name."
            )
        return name

    @model_validator(mode="after")
    def _check_type(self) -> Self:
        if not self.type and not self.url:
            raise ValueError(f"Connection {self.name!r} needs a `type` or a `url`.")
        return self


@dataclass(frozen=True, repr=False)
class Resolved:
    text: str  # JSON for sling
    secrets: set[str]
    references: set[str]  # values from the environment, which may be secrets


def resolve(connection: SlingConnection) -> Resolved:
    secrets: set[str] = set()
    references: set[str] = set()

    def variable(found: re.Match[str]) -> str:
        if found[1] not in os.environ:
            raise RefusedError(
                f"Connection {connection.name!r} refers to the environment variable {found[1]}, "
                "which is not set. Set it where the run executes."
            )
        if len(value := os.environ[found[1]]) >= MIN_LENGTH:
            references.add(value)
        return value

    def reveal(value: Any, name: str) -> Any:
        if isinstance(value, SecretStr):
            secrets.add(value := reveal(value.get_secret_value(), name))
            return value
        return _REFERENCE.sub(variable, value) if isinstance(value, str) else value

    given = {key: value for key, value in connection if key != "name" and value is not None}
    properties = _map_leaves(given, "", reveal)
    kind = str(properties.get("type") or "").lower() or type_of(properties["url"])
    if not kind:
        raise RefusedError(
            f"The url of connection {connection.name!r} does not start with a scheme such as "
            "postgres://. Mend it, or give a `type`."
        )
    properties["type"] = _TYPE_OF_SCHEME.get(kind, kind)
    secrets.update(secrets_in(properties))
    # Errors and metadata must be able to say where a table is.
    parts = properties_of(properties)
    references -= {str(parts.get(key)) for key in ("database", "schema", "dataset")}
    return Resolved(json.dumps(properties, ensure_ascii=False, default=str), secrets, references)


def properties_of(given: Mapping[str, Any]) -> dict[str, Any]:
    """A connection's properties in lower case, with those that its URL holds."""
    properties = {str(key).lower(): value for key, value in given.items()}
    properties.setdefault("user", properties.get("username"))
    with suppress(ValueError):  # sling reports a URL that does not parse
        url = urlsplit(str(properties.get("url") or ""))
        parts = {"host": url.hostname, "user": url.username, "password": url.password}
        parts["database"] = url.path.removeprefix("/")
        properties |= dict(parse_qsl(url.query)) | ({"port": url.port} if url.port else {})
        properties |= {key: unquote(value) for key, value in parts.items() if value}
    kind = str(properties.get("type") or "").lower() or type_of(str(properties.get("url")))
    return properties | {"type": _TYPE_OF_SCHEME.get(kind, kind)}


def type_of(url: str) -> str:
    found = re.match(r"([\w+]+)://", url)
    kind = found[1].lower() if found else ""
    return _TYPE_OF_SCHEME.get(kind, kind)


def _hidden(value: Any, name: str) -> Any:
    def hide(leaf: Any, key: str) -> Any:
        is_secret = key == "url" or is_secret_name(key) or any(secrets_in(leaf))
        return SecretStr(str(leaf)) if is_secret and type(leaf) in (str, int) else leaf

    return _map_leaves(value, name, hide)


def _map_leaves(value: Any, name: str, change: Callable[[Any, str], Any]) -> Any:
    if isinstance(value, Mapping):
        return {key: _map_leaves(item, str(key), change) for key, item in value.items()}
    if isinstance(value, list | tuple):
        return [_map_leaves(item, name, change) for item in value]
    return change(value, name)
