"""The user's two functions, which build a source and a pipeline wherever they are needed."""

import inspect
from collections.abc import Callable, Mapping
from contextlib import suppress
from dataclasses import dataclass
from typing import Any, get_args, get_origin

import dlt
import rivers as rs
from dlt.common.schema import Schema
from dlt.common.schema.utils import normalize_schema_name
from dlt.extract import DltResource, DltSource
from pydantic import ValidationError

from rivers_dlt._dlt.pickling import Portable
from rivers_dlt._dlt.reflection import despite_lost_tables
from rivers_dlt._dlt.resources import remove
from rivers_dlt._dlt.speed import rare_collections
from rivers_dlt._run.call import check_pipeline, check_source
from rivers_dlt._run.loader import Mends
from rivers_dlt._shared.signatures import Hints
from rivers_dlt.errors import RefusedError

MENDS = Mends(discard="run the action discard_pending", refresh="run the action full_refresh")
CONTEXT = "context"

Values = Mapping[str, Any]  # by parameter, with the context under CONTEXT


@dataclass(frozen=True)
class Builder:
    """One of the two functions. Only this goes to a worker; what it builds does not pickle."""

    role: str
    function: Portable[Callable[..., Any]]
    needs: Hints  # its parameters without a default

    @classmethod
    def of(cls, role: str, function: Callable[..., Any]) -> "Builder":
        needs = {
            name: _evaluated(parameter.annotation, function)
            for name, parameter in inspect.signature(function).parameters.items()
            if parameter.default is parameter.empty
            and parameter.kind not in (parameter.VAR_POSITIONAL, parameter.VAR_KEYWORD)
        }
        return cls(role, Portable(function), needs)

    @property
    def context_hint(self) -> Any:
        """None if it takes no context."""
        return next((hint for name, hint in self.needs.items() if _is_context(name, hint)), None)

    @property
    def others(self) -> Hints:
        return {name: hint for name, hint in self.needs.items() if not _is_context(name, hint)}

    @property
    def resources(self) -> Hints:
        classes = {name: hint for name, hint in self.others.items() if isinstance(hint, type)}
        return {name: hint for name, hint in classes.items() if issubclass(hint, rs.Resource)}

    def build(self, values: Values) -> Any:
        given = {name: values[name if name in self.others else CONTEXT] for name in self.needs}
        with rare_collections():  # dlt imports its drivers here
            return self.function.value(**given)

    def build_for(self, purpose: str, values: Values) -> Any:
        """Outside a run of the asset, where not every value is at hand."""
        cannot = f"{purpose} is refused, because the function `{self.role}`"
        if missing := [name for name in self.others if name not in values]:
            kind = "resource" if missing[0] in self.resources else "upstream asset"
            raise RefusedError(f"{cannot} takes the {kind} {missing[0]!r}, which is not at hand.")
        try:
            return self.build(values)
        except Exception as error:
            if self.context_hint is None:
                raise
            raise RefusedError(
                f"{cannot} fails without the partition key or the config of a run. "
                f"{type(error).__name__}: {error}"
            ) from error


@dataclass(frozen=True, kw_only=True)
class Recipe:
    source: Builder
    pipeline: Builder
    source_name: str  # at definition
    names: Mapping[str, str]  # the resource of each output
    has_windows: bool
    has_keys: bool  # static or dynamic ones, which a function can see

    @property
    def needs(self) -> Hints:
        given = [self.pipeline.context_hint, self.source.context_hint]
        context = next(filter(get_args, given), rs.AssetExecutionContext)
        return {CONTEXT: context, **self.pipeline.others, **self.source.others}

    def build(self, values: Values) -> tuple[dlt.Pipeline, DltSource]:
        pipeline = self.pipeline.build(values)  # first, so that the source sees its configuration
        check_pipeline(pipeline)
        return pipeline, self.source_from(lambda: self.source.build(values))

    def source_from(self, build: Callable[[], Any]) -> DltSource:
        """Without the resources whose table is gone."""
        source, lost = despite_lost_tables(
            lambda: as_source(build(), self.source), self.names.values()
        )
        for name in lost:
            remove(source, name)
        return source

    def default_config(self) -> Any:
        for config in get_args(self.needs[CONTEXT]):
            with suppress(ValidationError, TypeError):
                return config()
        return None


def as_source(built: Any, builder: Builder) -> DltSource:
    if isinstance(built, DltResource):
        name = name_of(builder.function.value) or normalize_schema_name(built.name)
        return DltSource(Schema(name), built.section or name, [built])
    check_source(built)
    return built  # type: ignore[no-any-return]


def name_of(function: Callable[..., Any]) -> str:
    """As `@dlt.source` would name the source. Empty for a lambda."""
    name = getattr(function, "name", None) or getattr(function, "__name__", "")
    return normalize_schema_name(name) if name.isidentifier() else ""


def stand_in(name: str, resources: Any) -> DltSource:
    """A source whose resources have these names and no rows."""
    empty = [dlt.resource([], name=resource) for resource in resources]
    return DltSource(Schema(normalize_schema_name(name)), name, empty)


def _is_context(name: str, hint: Any) -> bool:
    return name == CONTEXT or (get_origin(hint) or hint) is rs.AssetExecutionContext


def _evaluated(hint: Any, function: Callable[..., Any]) -> Any:
    if not isinstance(hint, str):
        return hint
    names = getattr(inspect.unwrap(getattr(function, "func", function)), "__globals__", {})
    return eval(hint, names)  # as `inspect` does, but for this parameter alone
