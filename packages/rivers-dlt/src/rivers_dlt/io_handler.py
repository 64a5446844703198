"""Hands a loaded table to a downstream asset."""

import logging
from typing import Any

import dlt
import rivers as rs
from dlt.common.schema import Schema

from rivers_dlt._databases import Database, TransactionalDatabase, database_of
from rivers_dlt._dlt.locks import run_lock_if_free
from rivers_dlt._dlt.pipelines import named_for, reread, retarget, sync
from rivers_dlt._dlt.secrets import masked
from rivers_dlt._dlt.speed import rare_collections
from rivers_dlt._dlt.state import PipelineState, Stamp, source_state, stamp_of
from rivers_dlt._run.call import Call
from rivers_dlt._run.reading import Reading
from rivers_dlt._run.recipe import CONTEXT, Recipe
from rivers_dlt._run.records import Records
from rivers_dlt._shared import frames
from rivers_dlt._shared.partitions import partitions_of

_log = logging.getLogger("rivers_dlt")


class TableReader(rs.BaseIOHandler):
    """The IO handler of `dlt_assets`. It only reads; dlt does the writing."""

    recipe: Any
    call: Any
    tables: dict[str, str]  # by output, at definition

    def handle_output(self, context: rs.OutputContext, obj: Any) -> None:
        raise TypeError(f"dlt writes {context.asset_name!r}; yield a Materialization for it.")

    def load_input(self, context: rs.InputContext) -> Any:
        recipe: Recipe = self.recipe
        call: Call = self.call
        kind, output = frames.kind_of(context), context.asset_name
        asked = dict(context.asset_metadata or {})
        if "dlt/resource" in asked:  # the output's own metadata, so the input has none
            asked.pop("dlt/table", None)
        as_asset: Any = rs.AssetExecutionContext(output, partition=context.partition)
        with masked(), rare_collections():
            pipeline = recipe.pipeline.build_for(f"Reading {output!r}", {CONTEXT: as_asset})
            with masked(pipeline):
                retarget(pipeline, call.options.value)
                database, stamp = _loaded(pipeline, recipe, output)
                reading = Reading(
                    db=database,
                    output=output,
                    resource=recipe.names[output],
                    stamp=stamp if stamp.output else stamp._replace(table=self.tables[output]),
                    rules=call.rules,
                    partitions=partitions_of(context.partition),
                    asked=asked,
                )
                return frames.deliver(kind, reading.rows())


def _loaded(pipeline: dlt.Pipeline, recipe: Recipe, output: str) -> tuple[Database, Stamp]:
    """The destination, with the source's schema as it has been loaded. Waits for no extraction."""
    database = database_of(pipeline, named_for(pipeline, Schema(recipe.source_name)), _log)
    if isinstance(database, TransactionalDatabase) and database.commits_once:
        with database.connected():
            records = Records(database)
            source, stamp = _source_of(records.state(pipeline.pipeline_name), recipe, output)
            schema = records.schema(source)
    else:
        with run_lock_if_free(pipeline.pipelines_dir, pipeline.pipeline_name) as is_free:
            if is_free and not pipeline.has_pending_data:  # syncing could wipe it
                with database.exclusive():
                    reread(pipeline, pipeline.dataset_name)
                    sync(pipeline)
        source, stamp = _source_of(pipeline.state, recipe, output)
        schema = pipeline.schemas.get(source)
    if schema is None:
        raise ValueError(f"Source {source!r} has not been loaded. Materialize its assets first.")
    return database.for_schema(schema), stamp


def _source_of(state: PipelineState, recipe: Recipe, output: str) -> tuple[str, Stamp]:
    """With `resource_names`, only a run learns the source's name."""
    sources = dict.fromkeys([recipe.source_name, *state.get("sources", ())])
    stamps = {name: stamp_of(source_state(state, name), recipe.names[output]) for name in sources}
    found = [name for name, stamp in stamps.items() if stamp.output == output]
    if len(found) > 1 and recipe.source_name not in found:
        raise ValueError(
            f"{output!r} cannot be read, since the sources {', '.join(found)} have all loaded it. "
            "Give the source one name in all runs."
        )
    source = next(iter(found), recipe.source_name)
    return source, stamps[source]
