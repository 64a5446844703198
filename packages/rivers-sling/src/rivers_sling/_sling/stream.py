"""`SlingStream`: one entry under `streams`, and its default output."""

import re
import unicodedata
from collections.abc import Collection
from dataclasses import dataclass, field
from pathlib import Path
from typing import Any, Literal

import rivers as rs
from pydantic import BaseModel, ConfigDict, ValidationError

from rivers_sling._shared.masking import Masker

REPLACING_MODES = ("full-refresh", "truncate")
WHERE_CONDITION = "{incremental_where_cond}"


class _Meta(BaseModel):
    """What `meta.rivers` may hold."""

    model_config = ConfigDict(extra="forbid", coerce_numbers_to_str=True)

    name: str | None = None
    group: str | None = None
    deps: list[str] | str | None = None
    tags: list[str] | str | None = None
    pool: list[str] | str | None = None
    kinds: list[str] | str | None = None
    metadata: dict[str, str] = {}
    on_empty: Literal["pass", "fail"] | None = None


@dataclass(frozen=True)
class SlingStream:
    """A stream of a replication.

    Attributes:
        name: Its key under `streams`.
        config: Its own settings, without those under `defaults`.
        defaults: The replication's `defaults`.
    """

    name: str
    config: dict[str, Any] = field(default_factory=dict, repr=False)
    defaults: dict[str, Any] = field(default_factory=dict, repr=False, compare=False)

    @property
    def asset_name(self) -> str:
        """The stream's `object` if that has no `{variable}`, else its name, made plain."""
        target = str(self.config.get("object") or "")
        name = target if target and not re.search(r"\{.*\}", target) else self.name
        name = unicodedata.normalize("NFC", re.sub("[\"'`]", "", Masker()(name)).lower())
        kept = (c if c in "_." or unicodedata.category(c)[0] in "LMN" else " " for c in name)
        return re.sub(" +", "_", "".join(kept))

    def output_def(self, **fields: Any) -> rs.AssetDef:
        """The default output, shaped by `meta.rivers`.

        Args:
            **fields: Arguments of `AssetDef`, which replace the defaults.

        Raises:
            ValueError: `meta.rivers` has an unknown key or a wrong value.
        """
        defaults: dict[str, Any] = {
            "name": self.asset_name,
            "kinds": ["sling"],
        }
        shared, own = _meta(self, self.defaults), _meta(self, self.config)
        metadata = {"sling/stream": Masker()(self.name)} | shared["metadata"] | own["metadata"]
        given = defaults | shared | own | {"metadata": metadata}
        given.pop("on_empty", None)
        return rs.AssetDef(**given | fields)


def fails_when_empty(stream: SlingStream) -> bool:
    meta = _meta(stream, stream.defaults) | _meta(stream, stream.config)
    return meta.get("on_empty") == "fail"


def _meta(stream: SlingStream, config: dict[str, Any]) -> dict[str, Any]:
    try:
        meta = _Meta.model_validate((config.get("meta") or {}).get("rivers") or {})
    except ValidationError as error:
        problem = error.errors()[0]
        where = ".".join(map(str, ("meta.rivers", *problem["loc"][:1])))
        raise ValueError(
            f"Stream {stream.name!r} has a wrong {where}: {problem['msg']}. "
            f"The keys are {', '.join(_Meta.model_fields)}."
        ) from None
    fields = meta.model_dump(exclude_none=True)
    for key in fields.keys() & {"deps", "tags"}:
        names = [fields[key]] if isinstance(fields[key], str) else fields[key]
        fields[key] = list(map(rs.AssetDef.dep, names)) if key == "deps" else names
    return fields


def setting(stream: SlingStream, key: str) -> Any:
    """A stream's own key, even a null one, replaces the default."""
    return stream.config.get(key, stream.defaults.get(key))


def option(stream: SlingStream, block: str, key: str) -> Any:
    """`source_options` and `target_options` merge field by field."""
    own, default = (
        (config.get(block) or {}).get(key) for config in (stream.config, stream.defaults)
    )
    return default if own is None else own


def with_options(stream: SlingStream, block: str, **options: Any) -> SlingStream:
    # A block of the stream's own makes sling forget some defaults, so start from those.
    own = stream.config.get(block)
    inherited = (stream.defaults.get(block) or {}) if own is None else own
    return with_settings(stream, **{block: inherited | options})


def with_settings(stream: SlingStream, **settings: Any) -> SlingStream:
    return SlingStream(stream.name, stream.config | settings, stream.defaults)


def mode_of(stream: SlingStream) -> str:
    has_key = setting(stream, "primary_key") or setting(stream, "update_key")
    return str(setting(stream, "mode") or ("incremental" if has_key else "full-refresh"))


def sql_of(stream: SlingStream) -> str:
    """The stream's query, if it has one, whether inline, in a file, or as its name."""
    sql = str(setting(stream, "sql") or stream.name)
    if path := sql_file(sql):
        return path.read_text("utf-8-sig", "replace") if path.is_file() else sql
    is_query = setting(stream, "sql") or re.match(r"(?i)\s*(select|with)\s", sql)
    return sql if is_query else ""


def rowless_sql(stream: SlingStream) -> str:
    """A query for the columns of the stream's own, which a database answers without running it."""
    sql = sql_of(stream).replace(WHERE_CONDITION, "1 = 1").replace("{incremental_value}", "null")
    return f"select * from ({sql.strip().removesuffix(';')}\n) t where 1 = 0"


def sql_file(text: str) -> Path | None:
    is_file = re.fullmatch(r"file://.*\.sql", text.strip(), re.IGNORECASE)
    return Path(text.strip().removeprefix("file://")) if is_file else None


def is_wildcard(stream: SlingStream) -> bool:
    has_pattern = "*" in stream.name or "?" in stream.name
    return has_pattern and not setting(stream, "single") and sql_of(stream) != stream.name


def match_of(wildcard: SlingStream, name: str) -> SlingStream:
    """A table or file that a wildcard matched, as a stream of its own."""
    # sling gives a match the default wherever the wildcard's own value is empty.
    config = {key: value for key, value in wildcard.config.items() if value or value == {}}
    return SlingStream(name, config | {"single": True, "disabled": False}, wildcard.defaults)


def plain_name(name: str) -> str:
    """The form in which sling compares names."""
    return re.sub('["`]', "", name).strip().lower()


def streams_of(config: dict[str, Any]) -> list[SlingStream]:
    defaults = config.get("defaults") or {}
    streams = config.get("streams") or {}
    return [SlingStream(name, own or {}, defaults) for name, own in streams.items()]


def is_enabled(stream: SlingStream) -> bool:
    # `disabled: false` does not lift a default from the matches of a wildcard.
    inherited = stream.defaults.get("disabled") is True and is_wildcard(stream)
    return setting(stream, "disabled") is not True and not inherited


def keeps_columns(stream: SlingStream, known_options: Collection[str] = ()) -> bool:
    """Whether it has no setting that could change the names or types of its source's columns."""
    blocks = (config.get("source_options") or {} for config in (stream.config, stream.defaults))
    return not (
        {key for block in blocks for key in block} - {"range", *known_options}
        or any(setting(stream, key) for key in ("sql", "select", "columns", "transforms"))
        or any(option(stream, "target_options", key) for key in ("column_casing", "column_typing"))
    )


def has_side_effects(stream: SlingStream) -> bool:
    sql = (option(stream, "target_options", key) for key in ("pre_sql", "post_sql"))
    return bool(setting(stream, "hooks") or any(sql))
