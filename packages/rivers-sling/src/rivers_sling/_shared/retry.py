"""Retries for generator assets, which rivers runs only once."""

import functools
import inspect
import json
import random
import time
from collections import Counter
from collections.abc import Callable, Generator, Hashable, Iterator
from contextlib import closing
from itertools import count
from typing import Any, TypeVar

import rivers as rs

T = TypeVar("T")
AssetFunction = Callable[..., Any]


def multi_asset(
    output_defs: list[rs.AssetDef],
    options: dict[str, Any],
    is_passing: Callable[[BaseException], bool],
) -> Callable[[AssetFunction], rs.MultiAsset]:
    """Like `Asset.from_multi`, with a `retry` that takes effect on errors that may pass."""
    policy = options.get("retry")
    if isinstance(policy, str):
        raise ValueError(
            f"retry={policy!r} names a policy of the repository, which an asset cannot read. "
            "Pass the policy itself: retry=rs.RetryPolicy(...)."
        )

    def decorate(function: AssetFunction) -> rs.MultiAsset:
        if policy is not None and inspect.isasyncgenfunction(function):
            raise TypeError("retry= needs a plain generator function. Remove `async`.")
        if policy is not None and inspect.isgeneratorfunction(function):
            # A policy has no getters; its pickled form is JSON.
            function = _retried(function, json.loads(policy.__reduce__()[1][0]), is_passing)
        return rs.Asset.from_multi(function, output_defs=output_defs, **options)

    return decorate


class Attempt:
    """A step's context, narrowed to the outputs that are still missing."""

    def __init__(self, context: Any, done: set[str], memories: dict[Hashable, Any]) -> None:
        self._context = context
        self.output_selection = [name for name in context.output_selection if name not in done]
        self.memories = memories
        self.calls: Counter[Hashable] = Counter()

    def __getattr__(self, name: str) -> Any:
        return getattr(self._context, name)


def remember(context: object, key: Hashable, fresh: T) -> T:
    """What the same call kept in an earlier attempt of this step, else `fresh`."""
    if not isinstance(context, Attempt):
        return fresh
    context.calls[key] += 1
    kept: T = context.memories.setdefault((key, context.calls[key]), fresh)
    return kept


def causes(error: BaseException | None) -> Iterator[BaseException]:
    """The error, then what it was raised from."""
    while error is not None:
        yield error
        error = error.__cause__


def is_interrupt(error: BaseException) -> bool:
    """Whether the error wraps Ctrl-C or a signal."""
    return any(isinstance(cause, KeyboardInterrupt) for cause in causes(error))


def _retried(
    function: AssetFunction, policy: dict[str, Any], is_passing: Callable[[BaseException], bool]
) -> AssetFunction:
    @functools.wraps(function)
    def run(*args: Any, **kwargs: Any) -> Generator[Any, None, None]:
        context = next((arg for arg in args if isinstance(arg, rs.AssetExecutionContext)), None)
        if context is None:
            raise TypeError("retry= needs a `context: rs.AssetExecutionContext` parameter.")
        done: set[str] = set()
        memories: dict[Hashable, Any] = {}
        for number in count(1):
            attempt = Attempt(context, done, memories)
            narrowed = [attempt if arg is context else arg for arg in args]
            try:
                with closing(function(*narrowed, **kwargs)) as results:
                    for result in results:
                        if result.output_name not in done:
                            done.add(result.output_name)
                            yield result
                return
            except Exception as error:
                if (
                    number > policy["max_retries"]
                    or is_interrupt(error)
                    or done.issuperset(context.output_selection)
                    or not (_matches(policy["retry_on"], error) and is_passing(error))
                ):
                    raise
                delay = _delay(policy.get("backoff"), number)
                context.log.warning(
                    "Attempt %d failed; retrying in %.1f s. %s: %s",
                    *(number, delay, type(error).__name__, error),
                )
            time.sleep(delay)

    return run


def _matches(retry_on: Any, error: BaseException) -> bool:
    # dlt wraps what a source raises, so the causes count too.
    chain = list(causes(error))
    if retry_on == "all":
        return True
    names = {f"{cls.__module__}.{cls.__qualname__}" for e in chain for cls in type(e).__mro__}
    kinds = {"builtins.MemoryError": "out_of_memory", "builtins.TimeoutError": "timeout"}
    reasons = {reason for name, reason in kinds.items() if name in names}
    if retry_on == "transient":
        return bool(reasons)
    wanted = retry_on["match"]
    return bool(names & set(wanted["exceptions"]) or (reasons or {"error"}) & {*wanted["reasons"]})


def _delay(backoff: dict[str, Any] | None, failures: int) -> float:
    if backoff is None:
        return 0.0
    shape = backoff["shape"]
    match shape["kind"]:
        case "constant":
            delay = _seconds(shape["delay"])
        case "linear":
            delay = _seconds(shape["initial"]) + _seconds(shape["step"]) * failures
        case "exponential":
            delay = _seconds(shape["initial"]) * shape["factor"] ** (failures - 1)
        case _:
            delay = _seconds(shape["schedule"][:failures][-1])
    delay *= 1 + random.uniform(-1, 1) * backoff["jitter"]
    return min(delay, _seconds(backoff["max_delay"])) if backoff.get("max_delay") else delay


def _seconds(duration: dict[str, int]) -> float:
    return duration["secs"] + duration["nanos"] / 1e9
