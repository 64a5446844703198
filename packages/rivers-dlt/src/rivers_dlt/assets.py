"""`dlt_assets`: a multi-asset, its actions and its inputs from two functions."""

from collections.abc import Callable, Iterator
from typing import Any

import dlt
import rivers as rs
from dlt.extract import DltResource, DltSource

from rivers_dlt._dlt.pickling import Portable
from rivers_dlt._dlt.secrets import masked
from rivers_dlt._run.call import Call
from rivers_dlt._run.recipe import MENDS, Recipe, build_source
from rivers_dlt.actions import Actions
from rivers_dlt.io_handler import TableReader
from rivers_dlt.source import DltSourceAssets, table_of


def dlt_assets(
    source: Callable[[], DltSource | DltResource],
    pipeline: Callable[[], dlt.Pipeline],
    *,
    asset_def_fn: Callable[[DltResource], rs.AssetDef] | None = None,
    **kwargs: Any,
) -> rs.MultiAsset:
    """A multi-asset that builds its source and pipeline afresh in each run.

    Each output has the actions `full_refresh`, `drop` and `discard_pending`. Downstream assets
    can take it as a pyarrow table, or a pandas or polars frame.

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
    with masked():
        defined = DltSourceAssets(build_source(source), asset_def_fn)
    recipe = Recipe(
        source=Portable(source),
        pipeline=Portable(pipeline),
        names={output: resource.name for output, resource in defined.resources.items()},
        has_windows=isinstance(kwargs.get("partitions_def"), rs.PartitionsDefinition.TimeWindow),
    )
    call = Call(names=recipe.names, mends=MENDS, on_pending="recover", decompose=False, options={})

    def load(context: rs.AssetExecutionContext) -> Iterator[rs.Materialization]:  # type: ignore[type-arg]
        yield from call.load(context, *recipe.build())

    tables = {output: table_of(resource) for output, resource in defined.resources.items()}
    defaults = {
        "name": defined.source.name,
        "io_handler": TableReader(
            build_pipeline=recipe.pipeline, source_name=defined.source.name, tables=tables
        ),
    }
    actions = [*Actions(recipe).all(), *(kwargs.pop("actions", None) or ())]
    return defined.assets(actions=actions, **defaults | kwargs)(load)
