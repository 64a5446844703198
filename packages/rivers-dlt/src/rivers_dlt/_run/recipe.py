"""The user's two functions, which build a source and a pipeline wherever they are needed."""

from collections.abc import Callable, Mapping
from dataclasses import dataclass

import dlt
from dlt.common.schema import Schema
from dlt.common.schema.utils import normalize_schema_name
from dlt.extract import DltResource, DltSource

from rivers_dlt._dlt.pickling import Portable
from rivers_dlt._run.call import check_pipeline, check_source
from rivers_dlt._run.loader import Mends

MENDS = Mends(discard="run the action discard_pending", refresh="run the action full_refresh")


@dataclass(frozen=True, kw_only=True)
class Recipe:
    """Only this goes to a worker process; a built source does not pickle."""

    source: Portable[DltSource | DltResource]
    pipeline: Portable[dlt.Pipeline]
    names: Mapping[str, str]  # the resource of each output
    has_windows: bool

    def build(self) -> tuple[dlt.Pipeline, DltSource]:
        pipeline = self.pipeline()  # first, so that the source sees its configuration
        check_pipeline(pipeline)
        return pipeline, build_source(self.source.function)


def build_source(function: Callable[[], DltSource | DltResource]) -> DltSource:
    built = function()
    if not isinstance(built, DltResource):
        check_source(built)
        return built
    # Named after its function, as `@dlt.source` would do.
    name = getattr(function, "__name__", "")
    name = normalize_schema_name(name if name.isidentifier() else built.name)
    return DltSource(Schema(name), built.section or name, [built])
