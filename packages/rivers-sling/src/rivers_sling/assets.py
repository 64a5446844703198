"""`sling_assets`: a multi-asset and its action from a replication."""

import re
from collections.abc import Iterator
from typing import Any

import rivers as rs

from rivers_sling.actions import full_refresh_action
from rivers_sling.replication import (
    AssetDefFunction,
    ReplicationSource,
    SlingReplication,
    definition_of,
    redefined,
)
from rivers_sling.resource import taking_resource


def sling_assets(
    replication: SlingReplication | ReplicationSource,
    *,
    asset_def_fn: AssetDefFunction | None = None,
    resource_key: str = "sling",
    describe: bool = False,
    **kwargs: Any,
) -> rs.MultiAsset:
    """A multi-asset that runs a replication. Each output has the action `full_refresh`.

    Args:
        replication: A `SlingReplication`, or what its constructor takes.
        asset_def_fn: Builds a stream's output. The default is `SlingStream.output_def`.
        resource_key: The name of the `SlingResource` in the repository.
        describe: Add the columns and total rows of a database target to the metadata.
        **kwargs: Arguments of `Asset.from_multi`. The default `name` is `sling_<first output>`.
    """
    if not isinstance(replication, SlingReplication):
        defined = SlingReplication(replication, asset_def_fn)
    else:
        defined = redefined(replication, asset_def_fn=asset_def_fn) if asset_def_fn else replication

    def replicate(context: Any, *args: Any, **named: Any) -> Iterator[rs.Materialization]:
        (sling,) = (*args, *named.values())
        yield from sling.replicate(context, defined, describe=describe)

    action = full_refresh_action(
        definition_of(defined),
        resource_key=resource_key,
        describe=describe,
        has_partitions=kwargs.get("partitions_def") is not None,
    )
    actions = [action, *(kwargs.pop("actions", None) or ())]
    defaults = {"name": re.sub(r"\W", "_", f"sling_{next(iter(defined.streams))}")}
    decorate = defined.assets(actions=actions, **defaults | kwargs)
    return decorate(taking_resource(replicate, rs.AssetExecutionContext, resource_key))
