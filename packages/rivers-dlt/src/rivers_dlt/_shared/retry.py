"""Retries for generator assets, alike under every executor.

On one machine rivers runs a generator only once. On Kubernetes it runs all of it again in a new
pod, which must then go on from where the last one ended.
"""

import functools
import inspect
import os
import time
from collections import deque
from collections.abc import Callable, Generator, Iterator
from contextlib import closing
from dataclasses import dataclass
from typing import Any

import rivers as rs

from . import pod
from .policy import Policy, is_interrupt

AssetFunction = Callable[..., Any]
IsPassing = Callable[[BaseException], bool]

# A context takes neither a mark nor a weak reference.
_recent_calls: deque[tuple[object, object]] = deque(maxlen=1000)


def multi_asset(
    output_defs: list[rs.AssetDef], options: dict[str, Any], is_passing: IsPassing
) -> Callable[[AssetFunction], rs.MultiAsset]:
    """Like `Asset.from_multi`, with a `retry` that takes effect on errors that may pass."""
    given = options.get("retry")
    if isinstance(given, str):
        raise ValueError(
            f"retry={given!r} names a policy of the repository, which an asset cannot read. "
            "Pass the policy itself: retry=rs.RetryPolicy(...)."
        )

    def decorate(function: AssetFunction) -> rs.MultiAsset:
        if given is not None and inspect.isasyncgenfunction(function):
            raise TypeError("retry= needs a plain generator function. Remove `async`.")
        if inspect.isgeneratorfunction(function):
            function = _retried(function, given and Policy.of(given), is_passing)
        return rs.Asset.from_multi(function, output_defs=output_defs, **options)

    return decorate


class Attempt:
    """A step's context, narrowed to the outputs that are still missing."""

    def __init__(self, context: Any, done: set[str], notes: pod.Notes) -> None:
        self._context = context
        self.output_selection = [name for name in context.output_selection if name not in done]
        self.notes = notes

    def __getattr__(self, name: str) -> Any:
        return getattr(self._context, name)


def calls_before(context: object, key: object) -> int:
    """How often this attempt has asked with the same key."""
    count = sum(seen is context and asked == key for seen, asked in list(_recent_calls))
    _recent_calls.append((context, key))
    return count


def notes_of(context: Any, outputs: list[str]) -> pod.Notes:
    """The notes of one call that loads these outputs, and of that call in earlier attempts."""
    notes = context.notes if isinstance(context, Attempt) else _step_notes(context)
    return notes.within(outputs[0], calls_before(context, outputs[0]))


def in_order(context: Any, results: Generator[Any, None, None]) -> Iterator[Any]:
    """For a multi-asset that was not built by `multi_asset`, which sees to this itself."""
    return results if isinstance(context, Attempt) else pod.first_output_last(context, results)


def _step_notes(context: Any) -> pod.Notes:
    return pod.Notes(context.run_id, context.asset_name, os.environ.get("RIVERS_MAPPING_KEY"))


def _retried(function: AssetFunction, policy: Policy | None, is_passing: IsPassing) -> Any:
    @functools.wraps(function)
    def run(*args: Any, **kwargs: Any) -> Iterator[Any]:
        context = next((arg for arg in args if isinstance(arg, rs.AssetExecutionContext)), None)
        if context is None and policy:
            raise TypeError("retry= needs a `context: rs.AssetExecutionContext` parameter.")
        if context is None or not (policy or pod.is_pod()):
            yield from function(*args, **kwargs)
            return

        def call(attempt: Attempt) -> Any:
            return function(*[attempt if arg is context else arg for arg in args], **kwargs)

        attempts = _Attempts(context, call, policy, is_passing, _step_notes(context))
        yield from pod.first_output_last(context, attempts.results())

    return run


@dataclass(frozen=True)
class _Attempts:
    context: Any
    call: Callable[[Attempt], Generator[Any, None, None]]
    policy: Policy | None
    is_passing: IsPassing
    notes: pod.Notes

    def results(self) -> Generator[Any, None, None]:
        notes, selection = self.notes, self.context.output_selection
        number = notes.get("attempts") or 0
        done: set[str] = set()
        for output in selection if number else ():
            if stored := notes.get(f"output {output}"):
                done.add(output)
                yield pod.restore(output, stored)
        if last_error := notes.get("last error"):
            raise RuntimeError(f"An earlier pod made this step's last attempt. {last_error}")
        while not done.issuperset(selection):
            number += 1
            notes.set("attempts", number)
            if self.policy and number > self.policy.max_retries + 1:
                raise RuntimeError("An earlier pod died during this step's last attempt.")
            try:
                yield from self._attempt(done)
                return
            except Exception as error:
                if not self._may_retry(error, number, done):
                    # Without a policy of ours, rivers may know one, and a new pod may try.
                    if self.policy and not is_interrupt(error):
                        notes.set("last error", f"{type(error).__name__}: {error}")
                    raise
                assert self.policy
                delay = self.policy.delay(number)
                self.context.log.warning(
                    "Attempt %d failed; retrying in %.1f s. %s: %s",
                    *(number, delay, type(error).__name__, error),
                )
            time.sleep(delay)

    def _attempt(self, done: set[str]) -> Iterator[Any]:
        with closing(self.call(Attempt(self.context, done, self.notes))) as results:
            for result in results:
                if result.output_name not in done:
                    done.add(result.output_name)
                    if pod.is_pod() and isinstance(result, rs.Materialization):
                        self.notes.set(f"output {result.output_name}", pod.dump(result))
                    yield result

    def _may_retry(self, error: Exception, number: int, done: set[str]) -> bool:
        return bool(
            self.policy
            and number <= self.policy.max_retries
            and not is_interrupt(error)
            and not done.issuperset(self.context.output_selection)
            and self.policy.covers(error)
            and self.is_passing(error)
        )
