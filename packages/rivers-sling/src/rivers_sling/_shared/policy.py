"""What a `RetryPolicy` says, which it has no getters for."""

import json
import random
from collections.abc import Iterator
from dataclasses import dataclass
from typing import Any

import rivers as rs


@dataclass(frozen=True)
class Policy:
    max_retries: int
    retry_on: Any
    backoff: dict[str, Any] | None

    @classmethod
    def of(cls, policy: rs.RetryPolicy) -> "Policy":
        reduced: Any = policy.__reduce__()
        fields = json.loads(reduced[1][0])
        return cls(fields["max_retries"], fields["retry_on"], fields.get("backoff"))

    def covers(self, error: BaseException) -> bool:
        return _matches(self.retry_on, error)

    def delay(self, failures: int) -> float:
        return _delay(self.backoff, failures)


def causes(error: BaseException | None) -> Iterator[BaseException]:
    """The error, then what it was raised from."""
    while error is not None:
        yield error
        error = error.__cause__


def is_interrupt(error: BaseException) -> bool:
    """Whether the error wraps Ctrl-C or a signal."""
    return any(isinstance(cause, KeyboardInterrupt) for cause in causes(error))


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
