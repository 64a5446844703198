"""`DltSourceAssets`: the outputs of a dlt source, and the call that loads them."""

from collections.abc import Callable, Iterator
from typing import Any, Literal

import dlt
import rivers as rs
from dlt.extract import DltResource, DltSource

from rivers_dlt._errors import RefusedError, is_passing
from rivers_dlt._partitions import partitions_of
from rivers_dlt._retry import multi_asset, remember
from rivers_dlt._run import History, Run
from rivers_dlt._secrets import masking

OnPending = Literal["recover", "abort"]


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
        _check_source(source)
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
        **run_kwargs: Any,
    ) -> Iterator[rs.Materialization]:
        """Load the selected outputs, and yield a materialization for each that is complete.

        Args:
            context: The multi-asset's context.
            pipeline: The pipeline to load through.
            source: A source built for this run, in place of the one given at definition.
            on_pending: "abort" gives up an earlier run's package even if that loses rows.
            decompose: Run each connected group of resources on its own.
            **run_kwargs: Arguments of `Pipeline.run`, such as `refresh`.

        Raises:
            TypeError: `pipeline` or `source` is not dlt's.
            ValueError: `source` lacks a selected resource, or the load would lose rows.
            PendingPackageError: An earlier package can be neither finished nor read again.
        """
        names = {output: resource.name for output, resource in self.resources.items()}
        source = self.source if source is None else source
        return load_outputs(
            context,
            names,
            pipeline,
            source,
            on_pending=on_pending,
            decompose=decompose,
            **run_kwargs,
        )


def load_outputs(
    context: rs.AssetExecutionContext[Any],
    names: dict[str, str],
    pipeline: dlt.Pipeline,
    source: DltSource,
    *,
    on_pending: OnPending = "recover",
    decompose: bool = False,
    **options: Any,
) -> Iterator[rs.Materialization]:
    """`names` holds the resource of each output."""
    if on_pending not in ("recover", "abort"):
        raise RefusedError(f'on_pending is {on_pending!r}. Use "recover" or "abort".')
    # A multi-asset may have outputs from elsewhere too.
    selected = {output: names[output] for output in context.output_selection if output in names}
    check_resources(source, selected)
    if not selected:
        return
    run = Run(
        pipeline,
        source,
        outputs=set(names.values()),
        wanted=set(selected.values()),
        log=context.log,
        options=options,
        partitions=partitions_of(context.partition),
        history=remember(context, tuple(names), History()),
    )
    results, error = run.execute(abort=on_pending == "abort", decompose=decompose)
    for output, name in selected.items():
        if result := results.get(name):
            yield rs.Materialization(
                output_name=output, metadata=result.metadata, data_version=result.data_version
            )
    if error:
        raise error


def check_resources(source: DltSource, names: dict[str, str]) -> None:
    _check_source(source)
    for output, name in names.items():
        if name not in source.resources:
            raise RefusedError(
                f"Source {source.name!r} has no resource {name!r} for output {output!r}. "
                "Load a source with the resources that the assets were defined from."
            )


def _check_source(source: object) -> None:
    if not isinstance(source, DltSource):
        raise TypeError(
            f"Expected a dlt source, got {type(source).__name__}. Call the @dlt.source function "
            "and pass what it returns."
        )
