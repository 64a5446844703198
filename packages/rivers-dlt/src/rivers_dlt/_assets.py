"""`dlt_assets`: a multi-asset, its actions and its inputs from two functions."""

from collections.abc import Callable, Iterator
from dataclasses import dataclass
from typing import Any

import dlt
import rivers as rs
from dlt.common.schema import Schema
from dlt.common.schema.utils import normalize_schema_name
from dlt.extract import DltResource, DltSource
from pydantic import BaseModel, Field

from rivers_dlt import _internals
from rivers_dlt._errors import RefusedError
from rivers_dlt._loader import Loader
from rivers_dlt._pickling import Portable
from rivers_dlt._plan import with_companions
from rivers_dlt._reader import TableReader
from rivers_dlt._run import Run
from rivers_dlt._secrets import masked_errors
from rivers_dlt._session import session
from rivers_dlt._settle import run_empty
from rivers_dlt._source import DltSourceAssets, check_resources, load_outputs, table_of
from rivers_dlt._survey import survey


def dlt_assets(
    source: Callable[[], DltSource | DltResource],
    pipeline: Callable[[], dlt.Pipeline],
    *,
    asset_def_fn: Callable[[DltResource], rs.AssetDef] | None = None,
    **kwargs: Any,
) -> rs.MultiAsset:
    """A multi-asset that builds its source and pipeline afresh in each run.

    Each output has the actions `full_refresh` and `drop`, and downstream assets can take it as a
    pyarrow table, or a pandas or polars frame.

    Args:
        source: Returns a dlt source or a resource. Also called once now, to list the outputs.
        pipeline: Returns the pipeline.
        asset_def_fn: Builds a resource's output. The default is `output_def`.
        **kwargs: Arguments of `Asset.from_multi`. The default `name` is the source's.

    Raises:
        TypeError: `source` or `pipeline` is not a function.
    """
    if isinstance(source, DltSource) or not callable(source) or not callable(pipeline):
        raise TypeError(
            "dlt_assets takes functions, which it calls in each run: "
            "dlt_assets(my_source, lambda: dlt.pipeline(...))."
        )
    with masked_errors():
        defined = DltSourceAssets(_build(source), asset_def_fn)
    # Only this goes to a worker process; a built source does not pickle.
    names = {output: resource.name for output, resource in defined.resources.items()}
    recipe = _Recipe(Portable(source), Portable(pipeline), names)

    def load(context: rs.AssetExecutionContext) -> Iterator[rs.Materialization]:  # type: ignore[type-arg]
        built = recipe.pipeline()  # first, so that the source sees its configuration
        yield from load_outputs(context, recipe.names, built, _build(recipe.source.function))

    tables = {output: table_of(resource) for output, resource in defined.resources.items()}
    defaults = {
        "name": defined.source.name,
        "io_handler": TableReader(
            build_pipeline=recipe.pipeline, source_name=defined.source.name, tables=tables
        ),
    }
    actions = [
        _action(
            "full_refresh",
            recipe.full_refresh,
            rs.Outcome.MayMaterialize,
            "Clear the tables and the cursor, and load again.",
        ),
        _action("drop", recipe.drop, rs.Outcome.Unmaterialize, "Remove the tables and the cursor."),
        *(kwargs.pop("actions", None) or ()),
    ]
    return defined.assets(actions=actions, **defaults | kwargs)(load)


def _build(function: Callable[[], DltSource | DltResource]) -> DltSource:
    built = function()
    if not isinstance(built, DltResource):
        return built
    # Named after its function, as `@dlt.source` would do.
    name = getattr(function, "__name__", "")
    name = normalize_schema_name(name if name.isidentifier() else built.name)
    return DltSource(Schema(name), built.section or name, [built])


def _action(name: str, body: Callable[..., Any], outcome: rs.Outcome, text: str) -> rs.AssetAction:
    return rs.AssetAction(
        name,
        outcome,
        rs.ActionConcurrency.Exclusive,
        description=text,
        partitioning=rs.ActionPartitioning.Keyless,
    )(body)


class ActionConfig(BaseModel):
    include_tied: bool = Field(
        default=False,
        description="Also act on the resources that share a cursor or a table with this one.",
    )


@dataclass(frozen=True)
class _Recipe:
    source: Portable[DltSource | DltResource]
    pipeline: Portable[dlt.Pipeline]
    names: dict[str, str]  # the resource of each output

    def full_refresh(self, context: rs.ActionContext[ActionConfig]) -> rs.ActionResult:
        with masked_errors():
            pipeline, source = self.pipeline(), _build(self.source.function)
            with session(pipeline, context.log, {}):
                wanted = self._cleared(context, pipeline, source)
            options = {"refresh": "drop_resources"}
            run = Run(pipeline, source, set(self.names.values()), wanted, context.log, options)
            results, error = run.execute()
            if error:
                raise error
        result = results[self.names[context.asset_name]]
        return rs.ActionResult.materialized(result.metadata, result.data_version)

    def drop(self, context: rs.ActionContext[ActionConfig]) -> None:
        with masked_errors():
            pipeline, source = self.pipeline(), _build(self.source.function)
            with session(pipeline, context.log, {}):
                names = self._cleared(context, pipeline, source, with_parents=True)
                run_empty(pipeline, source.name, names, "drop_resources")

    def _cleared(
        self,
        context: rs.ActionContext[ActionConfig],
        pipeline: dlt.Pipeline,
        source: DltSource,
        with_parents: bool = False,
    ) -> set[str]:
        """The resources that an action on this output clears."""
        name = self.names[context.asset_name]
        check_resources(source, {context.asset_name: name})
        Loader(pipeline, context.log, {}).recover()
        _internals.sync(pipeline)
        known = survey(pipeline, source, set(self.names.values()), {}, windowed=False)
        tied = with_companions(known, {name}, any_table=True)
        others = ", ".join(resource.name for resource in tied if resource.name != name)
        if others and not (context.config and context.config.include_tied):
            raise RefusedError(
                f"Resource {name!r} shares a cursor or a table with {others}, so clearing it alone "
                f"would lose or repeat rows. To {context.action} them together, set include_tied "
                "in the action's config."
            )
        return {n for r in tied for n in (r.name, *(r.positions if with_parents else ()))}
