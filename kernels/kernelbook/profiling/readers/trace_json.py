"""Splitting a trace's text into events, also where torch has written something that is not JSON.

torch does not escape names, so one quote in a name spoils the file for a JSON parser. Events are therefore
decoded one at a time. From the first fault on, the text is cut wherever an event seems to start, and each
piece is repaired on its own, so that a fault costs no more than its own event.
"""

import json
import math
import re
import warnings
from collections import Counter
from collections.abc import Iterator
from decimal import Decimal
from typing import Any

_DECODER = json.JSONDecoder(parse_float=Decimal, strict=False)  # Decimal keeps every digit of a timestamp
_SPACE = re.compile(r"\s*")
_COMMA = re.compile(r"\s*,\s*")
_COLON = re.compile(r"\s*:\s*")

_EVENT_LIST = re.compile(r'"traceEvents"\s*:\s*\[\s*')
_BASE_TIME = re.compile(r'"baseTimeNanoseconds"\s*:\s*"?([^,"}\s]*)')
_PHASE = re.compile(r'"ph"\s*:\s*"[A-Za-z]"')
# An event gives its phase before any inner brace or, if its keys were sorted, begins with "args".
_BETWEEN_EVENTS = re.compile(
    rf'\}}\s*,\s*(?=\{{\s*(?="\w+"\s*:)(?:[^{{}}]*?{_PHASE.pattern}|"args"\s*:\s*\{{))'
)
_NAME = re.compile(r'"name"\s*:\s*"')
_AFTER_NAME = re.compile(r'",\s*"pid"\s*:')
_KEY = re.compile(r'"(\w[\w ]*)"\s*:\s*')
_AFTER_VALUE = re.compile(r'\s*(,\s*"|\})')
_END_OF_LIST = re.compile(r"\}[\s,]*\]")
_LONGEST_REPAIRED = 2**16  # characters, where an event has a few hundred
_MOST_WARNINGS = 20

NOT_A_TRACE = "this JSON has no traceEvents: pass a file from torch.profiler's export_chrome_trace"


class TraceWarnings:
    """Collects a trace's faults, to give one warning for each kind, with the line of its first case."""

    def __init__(self, text: str) -> None:
        self._text = text
        self._first: dict[str, tuple[int, str]] = {}
        self._counts: Counter[str] = Counter()

    def line(self, offset: int) -> int:
        return self._text.count("\n", 0, offset) + 1

    def add(self, kind: str, offset: int, message: str) -> None:
        self._first.setdefault(kind, (offset, message))
        self._counts[kind] += 1

    def add_minor(self, kind: str, offset: int, message: str) -> None:
        """For kinds that the file itself names. Past a limit they share a warning, and hide no other."""
        has_room = kind in self._first or len(self._first) < _MOST_WARNINGS
        self.add(kind if has_room else "the rest", offset, message)

    def emit(self, stacklevel: int) -> None:
        for kind, (offset, message) in self._first.items():
            more = f" (and {self._counts[kind] - 1:,} more)" if self._counts[kind] > 1 else ""
            warnings.warn(f"line {self.line(offset)}{more}: {message}", stacklevel=stacklevel + 1)


class TraceJson:
    """Iterating gives each event's offset in the text, and its JSON value.

    Attributes:
        base_time: The trace's `baseTimeNanoseconds` as written, or None. It is known after the iteration.
    """

    def __init__(self, text: str, faults: TraceWarnings) -> None:
        self.base_time: Any = None
        self._text = text
        self._faults = faults
        self._position = 0
        # A quote in a name can make the first half of an event look like a whole one. So an event is held
        # back until it, or a later one, has the "ts" that torch writes after the name.
        self._held: list[tuple[int, Any]] = []
        self._first_held: int | None = None  # where to go on after a fault. None until the list is found

    def __iter__(self) -> Iterator[tuple[int, Any]]:
        try:
            yield from self._valid_document()
        except json.JSONDecodeError:
            if self.base_time is None and (found := _BASE_TIME.search(self._text)):
                self.base_time = found[1]
            yield from self._repaired_events()
            return
        if self._first_held is None:
            raise ValueError(NOT_A_TRACE)
        yield from self._held

    def _valid_document(self) -> Iterator[tuple[int, Any]]:
        """Chrome's format is an object with a list `traceEvents`, or that list alone."""
        self._skip(_SPACE)
        if self._take("["):
            yield from self._valid_events()
        else:
            self._take("{")
            more = not self._take("}")
            while more:
                key = self._next_value()
                self._require(self._skip(_COLON))
                if key == "traceEvents" and self._take("["):
                    self._require(self._first_held is None)
                    yield from self._valid_events()
                elif key == "baseTimeNanoseconds":
                    self.base_time = self._next_value()
                else:
                    self._next_value()
                if not (more := self._skip(_COMMA)):
                    self._require(self._take("}"))
        self._require(self._position == len(self._text))

    def _valid_events(self) -> Iterator[tuple[int, Any]]:
        text, held = self._text, self._held
        self._first_held = start = self._position
        if self._take("]"):
            return
        while True:
            event, end = _decode(text, start)
            if type(event) is dict and "ts" in event:
                yield from held
                held.clear()
                self._first_held = start
            held.append((start, event))
            if not (comma := _COMMA.match(text, end)):
                break
            start = comma.end()
        self._position = end
        self._require(self._take("]"))

    def _next_value(self) -> Any:
        value, self._position = _decode(self._text, self._position)
        return value

    def _skip(self, pattern: re.Pattern[str]) -> bool:
        if found := pattern.match(self._text, self._position):
            self._position = found.end()
        return bool(found)

    def _take(self, bracket: str) -> bool:
        """Move past the bracket and the space around it, if it comes next."""
        self._skip(_SPACE)
        if found := self._text.startswith(bracket, self._position):
            self._position += 1
            self._skip(_SPACE)
        return found

    def _require(self, valid: bool) -> None:
        if not valid:
            raise json.JSONDecodeError("Unexpected text", self._text, self._position)

    def _repaired_events(self) -> Iterator[tuple[int, Any]]:
        """The events not yet given, of a text that is not JSON. The metadata around the list is ignored."""
        text, start = self._text, self._first_held
        if start is None:
            if not (opening := _EVENT_LIST.search(text)):
                raise ValueError(NOT_A_TRACE)
            start = opening.end()
        if second := _EVENT_LIST.search(text, start):
            line = self._faults.line(second.start())
            raise ValueError(f"line {line} starts a second trace: save each on its own")
        while True:
            gap = _BETWEEN_EVENTS.search(text, start)
            try:
                events = _decode_list(self._piece(start, gap), is_last=gap is None)
            except json.JSONDecodeError as error:
                if gap and (end := self._end_of_valid_event(start)) > gap.end():
                    gap = _BETWEEN_EVENTS.search(text, end - 1)  # the first gap was among its arguments
                events = self._repair(self._piece(start, gap), start, error, is_last=gap is None)
            for event in events:
                yield start, event
            if not gap:
                return
            start = gap.end()

    def _piece(self, start: int, gap: re.Match[str] | None) -> str:
        """The text up to the gap, as a list. The last piece has the file's own closing bracket, if any."""
        return f"[{self._text[start : gap.start()]}}}]" if gap else f"[{self._text[start:]}"

    def _end_of_valid_event(self, start: int) -> int:
        try:
            event, length = _decode(self._text[start : start + _LONGEST_REPAIRED], 0)
        except json.JSONDecodeError:
            return start
        return start + length if type(event) is dict and "ts" in event else start

    def _repair(self, piece: str, start: int, error: json.JSONDecodeError, *, is_last: bool) -> list[Any]:
        """The whole event if only its name is at fault, and otherwise the fields that can still be read."""
        escaped, name_end = _escape_name(piece)
        for attempt in piece, escaped:
            try:
                return _decode_list(attempt, is_last=is_last)
            except json.JSONDecodeError:
                continue
        offset = start + max(error.pos - 1, 0)
        complaint = f"is not valid JSON ({error.msg.removesuffix(' at')})"
        if not (closing := _END_OF_LIST.search(escaped, name_end)):
            line = self._faults.line(offset)
            raise ValueError(f"line {line} {complaint}: the file was cut short, so export it again")
        event = escaped[: closing.end()] if is_last else escaped
        is_one_event = len(_PHASE.findall(event)) == 1 and len(event) < _LONGEST_REPAIRED
        if not is_one_event:
            line = self._faults.line(offset)
            raise ValueError(f"line {line} {complaint}: mend that line, or export the trace again")
        fields = _readable_fields(event)
        # torch 2.14 leaves a frame's "CallFrom" unescaped. Frames give no rows, so nothing is lost with it.
        if fields.get("cat") == "python_function":
            return []
        self._faults.add(
            "not JSON",
            offset,
            f"the event {complaint}, so only its sound fields are read: look for a quote in an argument, "
            "or export the trace again",
        )
        return [fields]


def _decode(text: str, start: int) -> tuple[Any, int]:
    """The JSON value at `start`, and where it ends."""
    try:
        return _DECODER.raw_decode(text, start)
    except json.JSONDecodeError:
        raise
    except (ArithmeticError, RecursionError, ValueError):  # Python's limits on digits and on depth
        raise json.JSONDecodeError("A value is too large or too deep", text, start) from None


def _decode_list(piece: str, *, is_last: bool) -> list[Any]:
    """Only the last piece may go on after its list, with the trace's metadata."""
    events, end = _decode(piece, 0)
    if not is_last and end < len(piece):
        raise json.JSONDecodeError("The list of events ends early", piece, end)
    return events


def _escape_name(piece: str) -> tuple[str, int]:
    """The piece with its event's name escaped, and where that name ends. torch writes "pid" after it."""
    name = _NAME.search(piece)
    ends = [each.start() for each in _AFTER_NAME.finditer(piece, name.end())] if name else []
    if not name or not ends or len(_PHASE.findall(piece)) > 1:
        return piece, 0
    head = piece[: name.end()] + json.dumps(piece[name.end() : ends[-1]])[1:-1]
    return head + piece[ends[-1] :], len(head)


def _readable_fields(event: str) -> dict[str, Any]:
    """Every key in a damaged event, both as a field and under "args". A value that cannot be read is NaN."""
    fields: dict[str, Any] = {}
    for key in _KEY.finditer(event):
        try:
            value, end = _decode(event, key.end())
            fields.setdefault(key[1], value if _AFTER_VALUE.match(event, end) else math.nan)
        except json.JSONDecodeError:
            fields.setdefault(key[1], math.nan)
    return fields | {"args": fields}
