"""A replication as the user wrote it, and what sling would make of it."""

import json
import os
import re
from collections.abc import Callable, Mapping
from dataclasses import dataclass
from typing import Any

from rivers_sling._sling import yaml
from rivers_sling.errors import RefusedError

Config = dict[str, Any]
PARTITION_VARIABLES = ("partition_key", "partition_start", "partition_end")

_ENVIRONMENT_VARIABLE = re.compile(r"\$(?:\{([^}]*)\}|([*#$@!?\d-]|\w+))", re.ASCII)
_STAND_IN = re.compile(r"RIVERS_LATER_([\da-f]*)_")


@dataclass(frozen=True, repr=False)
class Document:
    label: str
    content: bytes | Config

    @classmethod
    def of(cls, config: str | os.PathLike[str] | Mapping[str, Any]) -> "Document":
        if isinstance(config, Mapping):
            return cls("The replication", dict(config))
        with open(os.fspath(config), "rb") as file:
            return cls(f"Replication {config}", file.read(yaml.MAX_BYTES + 1))

    def read(self, environment: Mapping[str, str] | None = None) -> Config:
        """The replication, with each `{key}` of its `env` block replaced.

        Without an `environment`, a `{key}` whose value depends on one is left as it is.
        """
        try:
            config = self._parse(lambda text: text)
            env = _mapping(config.get("env"), "`env`")
            values = {key: _value(key, value, environment) for key, value in env.items()}
            if values:
                config = self._parse(lambda text: _substitute(text, values))
                config = map_text(config, _restore) | {"env": env}
            _check(config)
        except ValueError as error:
            raise RefusedError(f"{self.label} cannot be used: {error}.") from None
        return config

    def _parse(self, change: Callable[[str], str]) -> Config:
        if isinstance(self.content, dict):
            config = map_text(yaml.plain(self.content), change)
        elif len(self.content) > yaml.MAX_BYTES:
            raise ValueError(yaml.TOO_LARGE)
        else:
            # As in sling, the raw text changes, so a value can be a key, a flag or a number.
            text = change(self.content.decode(errors="surrogateescape"))
            config = yaml.load(_join_surrogates(text).encode(errors="surrogateescape"))
        if not config or not isinstance(config, dict):
            raise ValueError("it is empty or not a mapping. Give it source, target and streams")
        return config


def expand_variables(value: object, environment: Mapping[str, str]) -> str:
    """An `env` value as sling reads it: `$NAME` and `${NAME}` come from the environment."""
    return _ENVIRONMENT_VARIABLE.sub(
        lambda found: environment.get(found[1] or found[2] or "", ""), yaml.text(value)
    )


def unset_variables(value: object, environment: Mapping[str, str]) -> list[str]:
    """Those that an `env` value refers to, and that sling would replace with nothing."""
    names = (found[1] or found[2] or "" for found in _ENVIRONMENT_VARIABLE.finditer(str(value)))
    return [name for name in names if name[:1].isidentifier() and name not in environment]


def map_text(value: Any, change: Callable[[str], str]) -> Any:
    if isinstance(value, dict):
        return {change(key): map_text(item, change) for key, item in value.items()}
    if isinstance(value, list):
        return [map_text(item, change) for item in value]
    return change(value) if isinstance(value, str) else value


def _value(key: str, value: object, environment: Mapping[str, str] | None) -> str:
    if isinstance(value, dict | list):
        return json.dumps(value, ensure_ascii=False, separators=(",", ":"), sort_keys=True)
    is_unknown = environment is None and _ENVIRONMENT_VARIABLE.search(yaml.text(value))
    if is_unknown or key in PARTITION_VARIABLES:
        return f"RIVERS_LATER_{key.encode().hex()}_"  # a bare `{key}` would parse as a mapping
    return expand_variables(value, environment or {})


def _substitute(text: str, values: Mapping[str, str]) -> str:
    return re.sub(r"\{([^{}]+)\}", lambda found: values.get(found[1], found[0]), text)


def _restore(text: str) -> str:
    return _STAND_IN.sub(lambda found: f"{{{bytes.fromhex(found[1]).decode()}}}", text)


def _join_surrogates(text: str) -> str:
    """JSON writers spell an emoji as two escapes, which YAML refuses."""
    if not text.lstrip("\ufeff \r\n").startswith("{"):
        return text
    pair = r"\\\\|\\ud[89ab][\da-f]{2}\\ud[c-f][\da-f]{2}"
    return re.sub(pair, lambda f: f[0] if len(f[0]) == 2 else json.loads(f'"{f[0]}"'), text)


def _check(config: Config) -> None:
    for key in ("source", "target"):
        if not config.get(key) or isinstance(config[key], dict | list):
            raise ValueError(f"`{key}` is missing. Set it to the name of a connection")
    streams = _mapping(config.get("streams"), "`streams`")
    for name, stream in [("defaults", config.get("defaults")), *streams.items()]:
        stream = _mapping(stream, f"`{name}`")
        for key in ("source_options", "target_options", "meta"):
            _mapping(stream.get(key), f"`{key}` of `{name}`")


def _mapping(value: object, what: str) -> Config:
    if value is not None and not isinstance(value, dict):
        kind = "a list" if isinstance(value, list) else "a single value"
        raise ValueError(f"{what} is {kind}. Write it as a mapping, with `name: value` entries")
    return value or {}
