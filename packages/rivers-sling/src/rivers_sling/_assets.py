"""`sling_assets`: a multi-asset and its action from a replication."""

import inspect
import re
from collections.abc import Callable, Iterator
from typing import Any, TypeVar

import rivers as rs

from rivers_sling._batches import target_of
from rivers_sling._cli import Cli
from rivers_sling._errors import RefusedError
from rivers_sling._plan import Planner
from rivers_sling._replication import ReplicationSource, SlingReplication
from rivers_sling._resource import SlingResource
from rivers_sling._run import Run
from rivers_sling._stream import mode_of
from rivers_sling._windows import uses_partition

T = TypeVar("T", bound=Callable[..., Any])


def sling_assets(
    replication: SlingReplication | ReplicationSource,
    *,
    resource_key: str = "sling",
    describe: bool = False,
    **kwargs: Any,
) -> rs.MultiAsset:
    """A multi-asset that runs a replication. Each output has the action `full_refresh`.

    Args:
        replication: A `SlingReplication`, or what its constructor takes.
        resource_key: The name of the `SlingResource` in the repository.
        describe: Add the columns and total rows of a database target to the metadata.
        **kwargs: Arguments of `Asset.from_multi`. The default `name` is `sling_<first output>`.
    """
    defined = (
        replication if isinstance(replication, SlingReplication) else SlingReplication(replication)
    )

    def replicate(context: Any, *args: Any, **named: Any) -> Iterator[rs.Materialization]:
        (sling,) = (*args, *named.values())
        yield from sling.replicate(context, defined, describe=describe)

    def full_refresh(context: Any, *args: Any, **named: Any) -> rs.ActionResult:
        (sling,) = (*args, *named.values())
        planner, output = Planner(Cli(sling.connections), defined), context.asset_name
        _check_refresh(planner, defined, output)
        run = Run(
            planner,
            [output],
            context.log,
            context.run_id,
            sling.max_workers,
            describe,
            "full-refresh",
        )
        ((_, metadata),) = run.execute()
        return rs.ActionResult.materialized(metadata)

    action = rs.AssetAction(
        "full_refresh",
        rs.Outcome.MayMaterialize,
        rs.ActionConcurrency.Exclusive,
        description="Replace the target with all that the source holds now.",
        partitioning=rs.ActionPartitioning.Keyless,
    )(_taking(full_refresh, rs.ActionContext, resource_key))
    actions = [action, *(kwargs.pop("actions", None) or ())]
    defaults = {"name": re.sub(r"\W", "_", f"sling_{next(iter(defined.streams))}")}
    decorate = defined.assets(actions=actions, **defaults | kwargs)
    return decorate(_taking(replicate, rs.AssetExecutionContext, resource_key))


def _taking(function: T, context: type, resource_key: str) -> T:
    """rivers finds a resource by a parameter's name."""
    hints = {"context": context, resource_key: SlingResource}
    kind = inspect.Parameter.POSITIONAL_OR_KEYWORD
    parameters = [inspect.Parameter(name, kind, annotation=hint) for name, hint in hints.items()]
    function.__signature__ = inspect.Signature(parameters)  # type: ignore[attr-defined]
    function.__annotations__ = hints
    return function


def _check_refresh(planner: Planner, replication: SlingReplication, output: str) -> None:
    stream = planner.stream_of(output)
    others = (planner.stream_of(other) for other in replication.streams if other != output)
    if mode_of(stream) == "snapshot":
        reason = "is a snapshot: its target keeps history that the source lacks"
    elif uses_partition(stream):
        reason = "loads one partition at a time. Run a backfill instead"
    elif sharer := next((s for s in others if target_of(s) == target_of(stream)), None):
        reason = f"shares its target with {sharer.name!r}, whose rows would be lost"
    else:
        return
    raise RefusedError(f"full_refresh is refused, because stream {stream.name!r} {reason}.")
