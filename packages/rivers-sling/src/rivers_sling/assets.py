"""`sling_assets`: a multi-asset, its action and its inputs from a replication."""

import re
import time
from collections.abc import Iterator
from typing import Any

import rivers as rs

from rivers_sling._shared.signatures import asking_for
from rivers_sling.actions import full_refresh_action
from rivers_sling.io_handler import Resources, TableReader
from rivers_sling.replication import (
    AssetDefFunction,
    ReplicationSource,
    SlingReplication,
    definition_of,
    redefined,
)
from rivers_sling.resource import OnDrift, SlingResource, check_on_drift


def sling_assets(
    replication: SlingReplication | ReplicationSource,
    *,
    asset_def_fn: AssetDefFunction | None = None,
    resource_key: str = "sling",
    describe: bool = False,
    on_drift: OnDrift = "warn",
    **kwargs: Any,
) -> rs.MultiAsset:
    """A multi-asset that runs a replication. Each output has the action `full_refresh`.

    Downstream assets can take an output as a pyarrow table or stream, or a pandas or polars frame.

    Args:
        replication: A `SlingReplication`, or what its constructor takes.
        asset_def_fn: Builds a stream's output. The default is `SlingStream.output_def`.
        resource_key: The name of the `SlingResource` in the repository.
        describe: Add the columns and total rows of a database target to the metadata.
        on_drift: "fail" keeps the rows of a table whose columns have changed from loading.
        **kwargs: Arguments of `Asset.from_multi`. The default `name` is `sling_<first output>`.
    """
    if not isinstance(replication, SlingReplication):
        defined = SlingReplication(replication, asset_def_fn)
    else:
        defined = redefined(replication, asset_def_fn=asset_def_fn) if asset_def_fn else replication

    check_on_drift(on_drift)

    def replicate(values: dict[str, Any]) -> Iterator[rs.Materialization]:
        sling, context = values[resource_key], values["context"]
        yield from sling.replicate(context, defined, describe=describe, on_drift=on_drift)

    action = full_refresh_action(
        defined,
        resource_key=resource_key,
        describe=describe,
        has_partitions=kwargs.get("partitions_def") is not None,
    )
    actions = [action, *(kwargs.pop("actions", None) or ())]
    resources = Resources(time.monotonic_ns())
    defaults = {
        "name": re.sub(r"\W", "_", f"sling_{next(iter(defined.streams))}"),
        "io_handler": TableReader(definition=definition_of(defined), resources=resources),
    }
    decorate = defined.assets(actions=actions, **defaults | kwargs)
    hints = {"context": rs.AssetExecutionContext, resource_key: SlingResource}
    return decorate(asking_for(hints, replicate))
