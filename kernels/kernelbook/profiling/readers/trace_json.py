"""The events of a trace as torch writes it, which is JSON only while no name holds a quote.

Events are parsed one at a time, so that a fault costs no more than its own event.
"""

import itertools
import json
import math
import re
from collections.abc import Iterator
from decimal import Decimal
from typing import Any

from kernelbook.profiling.readers.remarks import Remarks

_DECODER = json.JSONDecoder(parse_float=Decimal, strict=False)  # Decimal keeps every digit of a timestamp
_EVENTS = re.compile(r'"traceEvents"\s*:\s*\[\s*')
_ORIGIN = re.compile(r'"baseTimeNanoseconds"\s*:\s*"?([^,"}\s]*)')
_PHASE = re.compile(r'"ph"\s*:\s*"[A-Za-z]"')
# An event names its phase before any inner brace, unless its keys were sorted. No sound string holds a key.
_BETWEEN_EVENTS = re.compile(
    rf'\}}\s*,\s*(?=\{{\s*(?="\w+"\s*:)(?:[^{{}}]*?{_PHASE.pattern}|"args"\s*:\s*\{{))'
)
_NAME = re.compile(r'"name"\s*:\s*"')
_AFTER_NAME = re.compile(r'",\s*"pid"\s*:')
_KEY = re.compile(r'"(\w[\w ]*)"\s*:\s*')
_AFTER_VALUE = re.compile(r'\s*(,\s*"|\})')
_CLOSING = re.compile(r"\}[\s,]*\]")
_MOST_SALVAGED = 2**16  # characters, where an event has a few hundred


def origin(text: str) -> str:
    """The time from which the events count, in nanoseconds."""
    found = _ORIGIN.search(text)
    return found[1] if found else "0"


def events(text: str, remarks: Remarks) -> Iterator[tuple[int, Any]]:
    """Each event, after its place in the text. The metadata around the list is not parsed."""
    if not (opening := _EVENTS.search(text)):
        raise ValueError(
            "this JSON has no traceEvents: pass a file from torch.profiler's export_chrome_trace"
        )
    start = opening.end()
    if second := _EVENTS.search(text, start):
        raise ValueError(f"line {remarks.line(second.start())} starts a second trace: save each on its own")
    for gap in itertools.chain(_BETWEEN_EVENTS.finditer(text, start), [None]):
        # The last piece has the bracket that closes the list, unless the file was cut short.
        piece = f"[{text[start : gap.start()]}}}]" if gap else f"[{text[start:]}"
        try:
            listed = _parse(piece, whole=gap is not None)
        except json.JSONDecodeError as error:
            listed = _mend(piece, gap is not None, error, start, remarks)
        for event in listed:
            yield start, event
        if gap:
            start = gap.end()


def _parse(piece: str, whole: bool) -> list[Any]:
    listed, end = _value(piece, 0)
    if whole and end < len(piece):
        raise json.JSONDecodeError("The list of events ends early", piece, end)
    return listed


def _value(text: str, start: int) -> tuple[Any, int]:
    try:
        return _DECODER.raw_decode(text, start)
    except (ArithmeticError, RecursionError):
        raise json.JSONDecodeError("A value is too large or too deep", text, start) from None


def _mend(piece: str, whole: bool, error: json.JSONDecodeError, start: int, remarks: Remarks) -> list[Any]:
    """An event that is not JSON: whole if only its name is at fault, else what can still be read of it."""
    piece, name_end = _escape_name(piece)
    try:
        return _parse(piece, whole)
    except json.JSONDecodeError:
        place = start + max(error.pos - 1, 0)
    complaint = f"is not valid JSON ({error.msg.removesuffix(' at')})"
    closing = _CLOSING.search(piece, name_end)
    if not closing:
        raise ValueError(
            f"line {remarks.line(place)} {complaint}: the file was cut short, so export it again"
        )
    event = piece if whole else piece[: closing.end()]
    fields = _salvage(event) if len(_PHASE.findall(event)) == 1 and len(event) < _MOST_SALVAGED else {}
    if not fields:
        raise ValueError(f"line {remarks.line(place)} {complaint}: mend that line, or export the trace again")
    remarks.add(
        "not JSON",
        place,
        f"the event {complaint}, so only its sound fields are read: look for a quote in an argument, "
        "or export the trace again",
    )
    return [fields]


def _escape_name(piece: str) -> tuple[str, int]:
    """torch writes a name as it is, and "pid" next. Also gives where the name ends."""
    name = _NAME.search(piece)
    ends = [each.start() for each in _AFTER_NAME.finditer(piece, name.end())] if name else []
    if not name or not ends or len(_PHASE.findall(piece)) > 1:
        return piece, 0
    head = piece[: name.end()] + json.dumps(piece[name.end() : ends[-1]])[1:-1]
    return head + piece[ends[-1] :], len(head)


def _salvage(event: str) -> dict[str, Any]:
    """The event's fields and its arguments, side by side. A value that cannot be read is NaN."""
    fields: dict[str, Any] = {}
    for key in _KEY.finditer(event):
        try:
            value, end = _value(event, key.end())
            fields.setdefault(key[1], value if _AFTER_VALUE.match(event, end) else math.nan)
        except json.JSONDecodeError:
            fields.setdefault(key[1], math.nan)
    return fields | {"args": fields}
