"""`dlt_assets`: a multi-asset, its actions and its inputs from two functions."""

from collections.abc import Callable, Iterator, Mapping, Sequence
from datetime import datetime
from typing import Any

import dlt
import rivers as rs
from dlt.extract import DltResource, DltSource

from rivers_dlt._dlt.pickling import Portable
from rivers_dlt._dlt.reflection import despite_lost_tables
from rivers_dlt._dlt.secrets import masked
from rivers_dlt._plan.reads import OnDrift, Rules
from rivers_dlt._run.call import Call, OnPending
from rivers_dlt._run.recipe import CONTEXT, MENDS, Builder, Recipe, as_source, name_of, stand_in
from rivers_dlt._shared.signatures import asking_for
from rivers_dlt.actions import Actions
from rivers_dlt.io_handler import TableReader
from rivers_dlt.source import DltSourceAssets, table_of


def dlt_assets(
    source: Callable[..., DltSource | DltResource],
    pipeline: Callable[..., dlt.Pipeline],
    *,
    asset_def_fn: Callable[[DltResource], rs.AssetDef] | None = None,
    resource_names: Sequence[str] | None = None,
    cursor_value: Callable[[datetime], Any] | None = None,
    on_drift: OnDrift = "warn",
    decompose: bool = False,
    on_pending: OnPending = "recover",
    run_kwargs: Mapping[str, Any] | None = None,
    **kwargs: Any,
) -> rs.MultiAsset:
    """A multi-asset that builds its source and pipeline afresh in each run.

    Their parameters without a default are filled as an asset's would be. Each output has the
    actions `full_refresh`, `drop` and `discard_pending`. Downstream assets can take it as a
    pyarrow table or stream, or a pandas or polars frame.

    Args:
        source: Returns a dlt source or a resource. Also called once now, to list the outputs.
        pipeline: Returns the pipeline.
        asset_def_fn: Builds a resource's output. The default is `output_def`.
        resource_names: The source's resources, so that it is not called now.
        cursor_value: Turns a window's bound, a UTC datetime, into a cursor's own type.
        on_drift: "fail" keeps the rows of a table whose columns have changed from loading.
        decompose: Run each connected group of resources on its own.
        on_pending: "abort" gives up the rows that earlier runs read and did not load.
        run_kwargs: Arguments of `Pipeline.run`, such as `schema_contract`.
        **kwargs: Arguments of `Asset.from_multi`. The default `name` is the source's.

    Raises:
        TypeError: `source` or `pipeline` is not a function, or the outputs cannot be listed.
        ValueError: An option has an unknown value, or no parameter takes an input in `deps`.
    """
    if isinstance(source, DltSource) or not callable(source) or not callable(pipeline):
        raise TypeError(
            "dlt_assets takes functions, which it calls in each run: "
            "dlt_assets(my_source, lambda: dlt.pipeline(...))."
        )
    builder = Builder.of("source", source)
    with masked():
        listed = _listed(builder, resource_names, kwargs.get("name"))
        defined = DltSourceAssets(listed, asset_def_fn)
    partitions = kwargs.get("partitions_def")
    has_windows = isinstance(partitions, rs.PartitionsDefinition.TimeWindow)
    builders = builder, Builder.of("pipeline", pipeline)
    sees_keys = any(each.context_hint is not None for each in builders)
    recipe = Recipe(
        source=builders[0],
        pipeline=builders[1],
        source_name=listed.name,
        names={output: resource.name for output, resource in defined.resources.items()},
        has_windows=has_windows,
        has_keys=partitions is not None and not has_windows and sees_keys,
    )
    _check_inputs(recipe, kwargs.get("deps") or ())
    call = Call(
        names=recipe.names,
        known=set(listed.resources),
        mends=MENDS,
        on_pending=on_pending,
        decompose=decompose,
        options=Portable(dict(run_kwargs or {})),
        rules=Rules(
            cursor_value=cursor_value,
            on_drift=on_drift,
            is_built_from_key=builder.needs != builder.resources,
            outputs={resource: output for output, resource in recipe.names.items()},
        ),
    )

    def load(values: dict[str, Any]) -> Iterator[rs.Materialization]:
        yield from call.load(values[CONTEXT], *recipe.build(values))

    tables = {output: table_of(resource) for output, resource in defined.resources.items()}
    reader = TableReader(recipe=recipe, call=call, tables=tables)
    defaults = {"name": listed.name, "io_handler": reader}
    actions = [
        *Actions(recipe, call, defined.output_defs).all(),
        *(kwargs.pop("actions", None) or ()),
    ]
    return defined.assets(actions=actions, **defaults | kwargs)(asking_for(recipe.needs, load))


def _listed(source: Builder, names: Sequence[str] | None, asset_name: str | None) -> DltSource:
    if names is None and source.needs:
        raise TypeError(
            f"`source` takes {', '.join(source.needs)}, so it cannot be called before a run. "
            "List its resources in resource_names."
        )
    if names is None:
        # A worker defines its assets anew, so a lost table must keep its output.
        return despite_lost_tables(lambda: as_source(source.build({}), source))[0]
    if isinstance(names, str):
        raise TypeError(f"resource_names takes a list: [{names!r}].")
    if not (name := asset_name or name_of(source.function.value)):
        raise TypeError("With resource_names, a lambda cannot name the outputs. Pass name=.")
    return stand_in(getattr(source.function.value, "name", None) or name, names)


def _check_inputs(recipe: Recipe, deps: Sequence[Any]) -> None:
    for dep in deps:
        if getattr(dep, "is_input", False) and dep.name not in recipe.needs:
            raise ValueError(
                f"Nothing takes the input {dep.name!r}. Give `source` or `pipeline` a parameter "
                "of that name, or use AssetDef.dep."
            )
