"""Words sling's failures, and tells which a retry may cure."""

from collections.abc import Mapping, Sequence

from rivers_sling.errors import RefusedError, SlingError

_MAX_CAUSES = 20
_MAX_LENGTH = 3000


def is_passing(error: BaseException) -> bool:
    return error.may_pass if isinstance(error, SlingError) else not isinstance(error, RefusedError)


def final(message: str) -> SlingError:
    """An error that no retry follows."""
    error = SlingError(message)
    error.may_pass = False
    return error


def list_causes(streams_by_cause: Mapping[str, Sequence[str]]) -> str:
    """A line for each cause, in a few KB however many there are."""
    shown = list(streams_by_cause.items())[:_MAX_CAUSES]
    room = _MAX_LENGTH // len(shown)
    lines = []
    for cause, streams in shown:
        names = shorten(", ".join(streams), room // 3)
        lines.append(f"{names}: {shorten(cause, room - len(names))}")
    if len(streams_by_cause) > len(shown):
        lines.append("The step's log has the other streams' causes.")
    return "\n".join(lines)


def shorten(text: str, length: int) -> str:
    """Keeps the end too, where sling puts the root cause."""
    head = length // 3
    return text if len(text) <= length else f"{text[:head]} … {text[head - length :]}"


def refusal(stream: str, reason: str) -> RefusedError:
    return RefusedError(f"Stream {stream!r} {reason}.")
