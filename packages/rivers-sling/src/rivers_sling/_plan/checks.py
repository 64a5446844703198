"""Refuses a replication that sling would run to a wrong result."""

from collections.abc import Collection, Mapping, Sequence

from rivers_sling._databases import Database
from rivers_sling._plan.definition import Definition
from rivers_sling._sling.document import PARTITION_VARIABLES, unset_variables
from rivers_sling._sling.objects import intended_object_of, object_of, unquoted
from rivers_sling._sling.stream import REPLACING_MODES, SlingStream, mode_of, sql_of
from rivers_sling.errors import RefusedError


def check_variables(
    definition: Definition, outputs: Collection[str], environment: Mapping[str, str]
) -> None:
    """sling puts nothing in place of a variable that is not set, and so filters by that."""
    config = definition.config
    shared = {key: config[key] for key in config if key not in ("streams", "defaults", "env")}
    for key, value in (config.get("env") or {}).items():
        unset = unset_variables(value, environment)
        for output in outputs if unset and key not in PARTITION_VARIABLES else ():
            stream = definition.outputs[output].stream
            text = repr([shared, stream.name, _settings(stream), sql_of(stream)])
            if f"{{{key}}}" in text or f"{{env.{key}}}" in text:
                raise RefusedError(
                    f"Stream {stream.name!r} uses {{{key}}}, which comes from the environment "
                    f"variable {unset[0]}. That is not set; set it where the run executes."
                )


def check_collisions(
    target: Database, selected: Sequence[tuple[str, SlingStream]], others: Sequence[SlingStream]
) -> None:
    """Streams may share a target on purpose, but not because sling has garbled their names.

    `selected` holds each stream with its output.
    """
    writers: dict[str, list[tuple[str | None, SlingStream]]] = {}
    for output, stream in [*selected, *((None, other) for other in others)]:
        name = unquoted(object_of(stream))
        if "{stream_" not in name:
            writers.setdefault(name.lower() if target.ignores_case else name, []).append(
                (output, stream)
            )
    for name, ((first_output, first), *rest) in writers.items():
        for output, stream in rest if first_output else ():
            intended = (unquoted(intended_object_of(one)) for one in (first, stream))
            is_garbled = len(set(map(str.lower, intended))) > 1
            replaces = output == first_output and mode_of(stream) in REPLACING_MODES
            if stream.name != first.name and (is_garbled or replaces):
                raise RefusedError(
                    f"Streams {first.name!r} and {stream.name!r} would both be written to {name}. "
                    "List one of them as a stream of its own, with another `object`."
                )


def _settings(stream: SlingStream) -> list[object]:
    """The stream's own, and those of the defaults that reach it."""
    inherited = [
        value
        for key, value in stream.defaults.items()
        if key not in stream.config or isinstance(value, dict)
    ]
    return [stream.config, inherited]
