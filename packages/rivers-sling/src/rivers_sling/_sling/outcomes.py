"""Decides from one sling process's log what became of each stream. An exit code proves nothing."""

import logging
import re
from collections import deque
from collections.abc import Iterator, Sequence
from dataclasses import dataclass, field

from rivers_sling._sling.lines import Line, parse
from rivers_sling._sling.shapes import Shape, columns_in
from rivers_sling._sling.stream import plain_name

_CHUNK = re.compile(r" \(part-\d+\)$")
_SECTION = re.compile(r"-{10,} (.*) -{10,}")
# Stack frames, banners, the indented body of a statement, and what follows from the real error.
_NOISE = re.compile(
    r"--- \S+\.go:\d+|~ failure running replication|.*sling assist|\t|\s*$"
    r"|pq: current transaction is aborted"
)
# The answer to a COMMIT may have been lost.
_CUT = re.compile(r"(bad|invalid) connection|EOF|broken pipe|reset by peer|terminating|was killed")
_CONFUSED = (
    "sling's log does not show which stream each result belongs to, so the result is unknown"
)


@dataclass(frozen=True)
class Load:
    """A stream that succeeded."""

    rows: int
    object: str | None  # as sling quotes it
    seconds: float
    has_count: bool = True  # without one, sling found nothing to read
    has_written: bool = True  # sling leaves the target alone for a source without rows or columns
    columns: Shape = field(default_factory=dict)  # empty without the debug log
    version: str = ""  # of its table, where that is tracked
    drift: Sequence[str] = ()


@dataclass(frozen=True)
class Failure:
    cause: str
    is_certain: bool = True  # that nothing was committed
    was_writing: bool = False


def _tail() -> deque[str]:
    return deque(maxlen=20)


@dataclass
class _Part:
    """A stream, or one chunk of it, from its start line on."""

    stream: int | None
    started: float
    is_chunk: bool
    count: tuple[int, str | None] | None = None
    ending: str | None = None
    ended: float = 0.0
    temp_table: str | None = None
    was_writing: bool = False
    is_left_alone: bool = False
    errors: deque[str] = field(default_factory=_tail)
    columns: dict[str, Shape] = field(default_factory=dict)  # by table, the temp table first


class Outcomes:
    """Streams are known by their position in `names`."""

    def __init__(self, names: Sequence[str]) -> None:
        self._positions = {plain_name(name): position for position, name in enumerate(names)}
        self._parts: list[_Part] = []
        # With sling's own threads, each stream's lines carry its name and form a lane.
        self._current: dict[str, _Part] = {}
        self._sections: dict[str, deque[str]] = {}  # where each lane's closing error is going
        self._causes: dict[int | None, deque[str]] = {None: _tail()}
        self._announced = 0
        self._has_no_failures = False
        self._reported: set[int] = set()
        self._unended: list[_Part] = []
        self._is_confused = False

    def feed(self, raw: str, now: float) -> tuple[Line, tuple[int, Load] | None]:
        """The parsed line, and the stream that it proves to be loaded."""
        lane, line = "", parse(raw)
        if line.level is None:
            prefix, bar, rest = line.text.partition(" |")
            if bar and plain_name(_CHUNK.sub("", prefix.strip())) in self._positions:
                lane, line = prefix.strip(), parse(rest.removeprefix(" "))
        if line.level is None or line.level >= logging.ERROR:
            self._note_error(lane, line.text)
        elif line.level > logging.DEBUG and lane not in self._sections:
            return line, self._note_event(lane, line, now)
        elif (part := self._current.get(lane)) and (found := columns_in(line.text)):
            part.columns[found[0]] = {**part.columns.get(found[0], {}), **found[1]}
        return line, None

    @property
    def running(self) -> list[int]:
        parts = list(self._current.values())  # at once, since another thread feeds us
        return [part.stream for part in parts if part.stream is not None and not part.ending]

    @property
    def is_complete(self) -> bool:
        """Every stream is loaded, and sling has said its last."""
        has_ended = self._has_no_failures or not self._announced
        return has_ended and len(self._reported) == len(self._positions)

    @property
    def unfinished_tables(self) -> list[str]:
        """The temp tables of streams that did not succeed."""
        return [p.temp_table for p in self._parts if p.temp_table and p.ending != "succeeded"]

    def finish(self, exit_code: int) -> Iterator[tuple[int, Load | Failure]]:
        """What became of the streams that `feed` did not report."""
        # A start without an ending is sound only if the closing error accounts for it.
        is_sound = not self._is_confused and all(p.stream in self._causes for p in self._unended)
        for position in self._positions.values():
            if position not in self._reported:
                result = self._result(position, exit_code, is_sound)
                self._reported.update([position] if isinstance(result, Load) else [])
                yield position, result

    def late_error(self, exit_code: int) -> str | None:
        """After `finish`: an error beside loaded streams, such as a failed hook."""
        late = [text for key in self._reported for text in self._causes.get(key, ())]
        if exit_code and (late or len(self._reported) == len(self._positions)):
            return _cause(exit_code, late or self._causes[None], "it printed no error")
        return None

    def _note_event(self, lane: str, line: Line, now: float) -> tuple[int, Load] | None:
        part = self._current.get(lane)
        if found := re.match(r"Sling Replication \[(\d+) streams\]", line.text):
            self._announced = int(found[1])
        elif re.match(r"Sling Replication Completed .*\| 0 Failures", line.text):
            self._has_no_failures = True
        elif (name := line.started) is not None:
            if part and not part.ending:
                self._unended.append(part)
            part = _Part(self._position(lane or name), now, bool(_CHUNK.search(lane or name)))
            self._parts.append(part)
            self._current[lane] = part
        elif part and not part.temp_table and line.text.startswith("created table "):
            part.temp_table = line.text.removeprefix("created table ")
        elif part and line.text.startswith("writing to target"):
            part.was_writing = True
        elif part and line.text.startswith("no data or records found in stream"):
            part.is_left_alone = True
        elif count := line.count:
            if part and not part.ending and not part.count:
                part.count = count
            else:
                self._is_confused = True
        elif found := re.match(r"skipping stream$|execution (succeeded|failed)", line.text):
            if part and part.ending == "skipped":
                return None
            if not part or part.ending:
                self._is_confused = True
                return None
            part.ending, part.ended = found[1] or "skipped", now
            is_plain = not (part.is_chunk or self._unended or self._is_confused)
            if part.ending == "succeeded" and is_plain and part.stream is not None:
                self._reported.add(part.stream)
                return part.stream, _load([part])
        return None

    def _note_error(self, lane: str, text: str) -> None:
        if text == "fatal:":
            self._sections[lane] = self._causes.setdefault(self._position(lane, True), _tail())
            self._sections[lane].clear()
        elif lane in self._sections and (found := _SECTION.fullmatch(text)):
            self._sections[lane] = self._causes.setdefault(self._position(found[1]), _tail())
        elif not _NOISE.match(text):
            part = self._current.get(lane)
            errors = self._sections.get(lane, part.errors if part else self._causes[None])
            errors.append(text.removeprefix("~ "))

    def _position(self, name: str, exactly: bool = False) -> int | None:
        if len(self._positions) == 1 and not exactly:
            return 0  # however sling spells the name
        names = (plain_name(name), plain_name(_CHUNK.sub("", name)))
        return next((self._positions[n] for n in names if n in self._positions), None)

    def _result(self, position: int, exit_code: int, is_sound: bool) -> Load | Failure:
        parts = [part for part in self._parts if part.stream == position]
        endings = {part.ending for part in parts}
        general = self._causes[None]
        if not parts:
            earlier = [text for texts in self._causes.values() for text in texts]
            return Failure(_cause(exit_code, general or earlier[-5:], "", "it did not start. "))
        if not is_sound and endings != {None}:
            return Failure(_CONFUSED, is_certain=False)
        if endings == {"skipped"}:
            return Failure("a hook skipped it")
        own = self._causes.get(position)
        if endings <= {"succeeded", "skipped"} and not (own and len(parts) > 1):
            if len(self._parts) >= self._announced or not parts[0].is_chunk:
                return _load(parts)
            return Failure("sling stopped before all chunks had started", is_certain=False)
        errors = own or [text for part in parts for text in part.errors] or general
        cause = _cause(exit_code, errors, "it started and did not end, as after an interrupt")
        # An interrupt can make sling report a committed stream as failed.
        is_certain = bool(own) and len(parts) == 1 and not parts[0].count
        was_writing = any(part.was_writing for part in parts)
        is_cut = re.search("cancel|interrupt", cause) or (was_writing and _CUT.search(cause))
        return Failure(cause, is_certain and not is_cut, was_writing)


def _load(parts: Sequence[_Part]) -> Load:
    counts = [part.count for part in parts if part.count]
    target = next((target for _, target in counts if target), None)
    rows = sum(rows for rows, _ in counts)
    return Load(
        rows=rows,
        object=target,
        seconds=parts[-1].ended - parts[0].started,
        columns=next(iter(parts[0].columns.values()), {}),
        has_count=bool(counts),
        has_written=bool(rows or (target and not any(part.is_left_alone for part in parts))),
    )


def _cause(exit_code: int, lines: Sequence[str], otherwise: str, prefix: str = "") -> str:
    text = "\n".join(dict.fromkeys(lines)) or otherwise
    return f"{prefix}{text} (sling exited with code {exit_code})".replace("  (", " (")
