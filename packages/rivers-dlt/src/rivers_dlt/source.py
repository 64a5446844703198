"""`DltSourceAssets`: the outputs of a dlt source, and the call that loads them."""

from collections.abc import Callable, Iterator
from datetime import datetime
from typing import Any

import dlt
import rivers as rs
from dlt.extract import DltResource, DltSource

from rivers_dlt._dlt.failures import is_passing
from rivers_dlt._dlt.pickling import Portable
from rivers_dlt._dlt.secrets import masking
from rivers_dlt._plan.reads import OnDrift, Rules
from rivers_dlt._run.call import Call, OnPending, check_source
from rivers_dlt._run.loader import Mends
from rivers_dlt._shared.retry import multi_asset

_MENDS = Mends(
    discard='run once with load(..., on_pending="abort")',
    refresh='run once with load(..., refresh="drop_resources")',
)


def output_def(resource: DltResource, **fields: Any) -> rs.AssetDef:
    """The default output of a resource, named `<source>_<resource>`.

    Args:
        resource: A resource of a source.
        **fields: Arguments of `AssetDef`, which replace the defaults.
    """
    defaults: dict[str, Any] = {
        "name": "_".join(filter(None, (resource.source_name, resource.name))),
        "kinds": ["dlt"],
        "metadata": {"dlt/resource": resource.name, "dlt/table": table_of(resource)},
    }
    return rs.AssetDef(**defaults | fields)


def table_of(resource: DltResource) -> str:
    return resource.table_name if isinstance(resource.table_name, str) else resource.name


class DltSourceAssets:
    """A dlt source, with one rivers output for each selected resource.

    Args:
        source: The source that `load` reads unless it gets another.
        asset_def_fn: Builds a resource's output. The default is `output_def`.

    Raises:
        TypeError: `source` is not a dlt source.
        ValueError: No resource is selected, or an output's name is missing or taken.
    """

    def __init__(
        self, source: DltSource, asset_def_fn: Callable[[DltResource], rs.AssetDef] | None = None
    ) -> None:
        check_source(source)
        self.source = source
        self.resources: dict[str, DltResource] = {}
        self.output_defs: list[rs.AssetDef] = []
        for resource in source.selected_resources.values():
            output = (asset_def_fn or output_def)(resource)
            if not output.name:
                raise ValueError(
                    f"The output of {resource.name!r} has no name. Set one in asset_def_fn."
                )
            if other := self.resources.get(output.name):
                raise ValueError(
                    f"Resources {other.name!r} and {resource.name!r} both get the output name "
                    f"{output.name!r}. Name them apart in asset_def_fn."
                )
            self.resources[output.name] = resource
            self.output_defs.append(output)
        if not self.resources:
            raise ValueError(
                f"Source {source.name!r} has no selected resources. Use with_resources()."
            )

    def assets(self, **kwargs: Any) -> Callable[[Callable[..., Any]], rs.MultiAsset]:
        """A decorator that builds the multi-asset. `kwargs` go to `Asset.from_multi`.

        Raises:
            ValueError: `retry` is the name of a policy, not a `RetryPolicy`.
        """
        decorate = multi_asset(self.output_defs, kwargs, is_passing)
        return lambda function: decorate(masking(function))

    def load(
        self,
        context: rs.AssetExecutionContext[Any],
        pipeline: dlt.Pipeline,
        source: DltSource | None = None,
        *,
        on_pending: OnPending = "recover",
        decompose: bool = False,
        cursor_value: Callable[[datetime], Any] | None = None,
        on_drift: OnDrift = "warn",
        **run_kwargs: Any,
    ) -> Iterator[rs.Materialization]:
        """Load the selected outputs, and yield a materialization for each that is complete.

        Args:
            context: The multi-asset's context.
            pipeline: The pipeline to load through.
            source: A source built for this run, in place of the one given at definition.
            on_pending: "abort" gives up the rows that earlier runs read and did not load.
            decompose: Run each connected group of resources on its own.
            cursor_value: Turns a window's bound, a UTC datetime, into a cursor's own type.
            on_drift: "fail" keeps the rows of a table whose columns have changed from loading.
            **run_kwargs: Arguments of `Pipeline.run`, such as `refresh`.

        Raises:
            TypeError: `pipeline` or `source` is not dlt's.
            ValueError: `source` lacks a selected resource, or the load would lose rows.
            PendingPackageError: Held rows can neither be loaded nor be read again.
        """
        names = {output: resource.name for output, resource in self.resources.items()}
        call = Call(
            names=names,
            known=set(self.source.resources),
            mends=_MENDS,
            on_pending=on_pending,
            decompose=decompose,
            options=Portable(run_kwargs),
            rules=Rules(
                cursor_value=cursor_value, on_drift=on_drift, is_built_from_key=source is not None
            ),
        )
        return call.load(context, pipeline, self.source if source is None else source)
