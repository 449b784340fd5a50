"""What one event of a trace says: its kind, its times and the facts in its arguments."""

import functools
import math
import re
import sys
from dataclasses import dataclass
from decimal import Decimal
from typing import Any, Literal

from kernelbook.profiling.readers.remarks import Remarks
from kernelbook.profiling.summary import arithmetic
from kernelbook.profiling.table import UNKNOWN, Shape, Tensors, bits_of, parse_tensors
from kernelbook.runtime.text import printable

Kind = Literal["work", "launch", "op", "annotation"]

_KINDS: dict[str, Kind] = {
    **dict.fromkeys(("kernel", "gpu_memcpy", "gpu_memset"), "work"),
    "cpu_op": "op",
    "user_annotation": "annotation",
    # The names in torch 1.
    **dict.fromkeys(("memcpy", "memset"), "work"),
    "operator": "op",
}
# These are no work, or repeat the time of other events.
_IGNORED = {"python_function", "gpu_user_annotation", "trace", "overhead", "cuda_sync", "cuda_event"}
_LASTING = ("X", "B", "b")  # the phases of an event with a duration: complete, or begun here
_FAULTS = (ArithmeticError, AttributeError, TypeError, ValueError)
_STEP = re.compile(r"ProfilerStep#([0-9]{1,18})")
_NO_TENSORS = Tensors((), (), (), 0)
_NOT_TENSORS = ("", "Scalar", "ScalarList", "GenericList")
_NUMPY_NAMES = {
    "float": "float32",
    "double": "float64",
    "half": "float16",
    "signed char": "int8",
    "unsigned char": "uint8",
    "short int": "int16",
    "short unsigned int": "uint16",
    "int": "int32",
    "unsigned int": "uint32",
    "long int": "int64",
    "long unsigned int": "uint64",
    "complex<float>": "complex64",
    "complex<double>": "complex128",
}


@dataclass(slots=True)
class Event:
    kind: Kind
    name: str
    thread: str
    start: int  # in nanoseconds
    end: int
    place: int  # in the file's text
    correlation: int | None = None  # shared by a launch and the device work that it queued
    op_type: str | None = None
    reported: bool = False
    replayed: bool = False
    inputs: Tensors = UNKNOWN
    outputs: Tensors = UNKNOWN
    blocks: int | None = None
    device: int | None = None
    stream: int | None = None
    parent: "Event | None" = None
    holds_report: bool = False
    step: int | None = None  # if it is one
    flops: float | None = None


def event_of(fields: Any, place: int, remarks: Remarks) -> Event | None:
    """None for an event of no use. Only device work with no sound time is an error: the total needs it."""
    if not isinstance(fields, dict) or fields.get("ph") not in _LASTING:
        return None
    category, name = str(fields.get("cat", "")).lower(), fields.get("name")
    if category in _IGNORED:
        return None
    kind = "launch" if category.endswith(("runtime", "_driver")) else _KINDS.get(category)  # of any vendor
    if not kind or fields["ph"] != "X":
        remarks.add(
            f"category {category}",
            place,
            f"events of the category {category[:40]!r} are left out, as they are not in the form of torch's "
            "kernels or ops: ui.perfetto.dev shows them",
        )
        return None
    try:
        if not isinstance(name, str):
            raise ValueError("it has no name")
        start, duration = integer(fields.get("ts"), "ts", 1000), integer(fields.get("dur"), "dur", 1000)
    except ValueError as error:
        complaint = f"the event {str(name)[:80]!r} is damaged: {error}"
        if kind == "work":
            raise ValueError(
                f"line {remarks.line(place)}: {complaint}. Delete that event, or profile again"
            ) from None
        remarks.add("times", place, f"{complaint}. It is left out: profile again if you need it")
        return None
    thread = f"{fields.get('pid')} {fields.get('tid')}"
    event = Event(kind, _label(name), sys.intern(thread), start, start + duration, place)
    if marked := _STEP.fullmatch(name):
        event.step = int(marked[1])
    try:
        _add_facts(event, fields.get("args") or {})
    except _FAULTS as error:
        remarks.add(
            "arguments",
            place,
            f"the arguments of {name[:80]!r} are damaged: {printable(str(error))}. Its time counts, "
            "without them: profile again if you need them",
        )
    return event


@functools.lru_cache(maxsize=4096)
def _label(name: str) -> str:
    """One name for all steps, as in torch's tables. A lone surrogate could not be printed or stored."""
    return "ProfilerStep*" if name.startswith("ProfilerStep#") else name.encode(errors="replace").decode()


def _add_facts(event: Event, args: dict[str, Any]) -> None:
    if event.kind == "launch":
        event.start = event.end = (event.start + event.end) // 2  # its clock is not quite that of the ranges
        event.replayed = "GraphLaunch" in event.name
        event.correlation = _optional(args, "correlation")
    elif event.kind == "work":
        event.replayed = bool(args.get("graph id"))
        event.correlation = _optional(args, "correlation")
        event.device, event.stream = _optional(args, "device"), _optional(args, "stream")
        if grid := args.get("grid"):
            event.blocks = _blocks(*grid)
    elif "OP Type" in args:
        event.reported, event.op_type = True, _label(str(args["OP Type"]))
        event.blocks, event.stream = _optional(args, "Block Num"), _optional(args, "Stream")
        event.inputs = _reported(*map(args.get, ("Input Shapes", "Input Data Types", "Input Formats")))
        event.outputs = _reported(*map(args.get, ("Output Shapes", "Output Data Types", "Output Formats")))
    elif event.kind == "op":
        event.op_type = event.name
        dims = args.get("Input Dims", args.get("Input dims"))  # torch 1.8 has the second
        if dims and "Input type" in args:
            event.inputs = _arguments(dims, args["Input type"], args.get("Input Strides") or [()] * len(dims))
            event.flops = arithmetic.of_torch(event.name, dims, args.get("Concrete Inputs", ()))


@functools.lru_cache(maxsize=4096)
def _blocks(*grid: Any) -> int:
    return integer(math.prod(integer(side, "grid") for side in grid), "grid")


@functools.lru_cache(maxsize=4096)
def _reported(shapes: str | None, dtypes: str | None, formats: str | None) -> Tensors:
    """torch leaves out empty text, which is the shape of one scalar and the dtypes of no tensors."""
    return parse_tensors(shapes or "", dtypes, formats) if dtypes else _NO_TENSORS


def _arguments(dims: list[Any], types: list[str], strides: list[Any]) -> Tensors:
    """The tensors among a torch op's arguments. What it returns is not recorded."""
    shapes: list[Any] = []
    dtypes: list[str | None] = []
    stored: list[Any] = []
    for extents, kind, steps in zip(dims, types, strides, strict=True):
        if kind == "TensorList":
            if not extents:  # torch leaves a long list out
                return UNKNOWN
            shapes += extents
            dtypes += [None] * len(extents)
        elif kind not in _NOT_TENSORS:
            shapes.append(extents)
            dtypes.append(_dtype(kind))
            stored.append(_stored(extents, steps) if steps else extents)
    return _sized(tuple(map(tuple, shapes)), tuple(dtypes), tuple(map(tuple, stored)))


def _stored(extents: list[Any], strides: list[Any]) -> list[int]:
    """An expanded tensor holds one element along each axis whose stride is 0."""
    return [
        extent if int(stride) else min(int(extent), 1)
        for extent, stride in zip(extents, strides, strict=True)
    ]


@functools.lru_cache(maxsize=4096)
def _sized(shapes: tuple[Shape, ...], dtypes: tuple[str | None, ...], stored: tuple[Shape, ...]) -> Tensors:
    shapes, stored = (tuple(tuple(map(int, shape)) for shape in each) for each in (shapes, stored))
    return Tensors(shapes, dtypes, bits=bits_of(stored, dtypes))


@functools.lru_cache(maxsize=256)
def _dtype(kind: str) -> str:
    name = printable(kind.removeprefix("c10::").lower())
    return _NUMPY_NAMES.get(name, name)


def integer(value: Any, key: str, scale: int = 1) -> int:
    """Decimal keeps every digit of a timestamp, and takes a number that was written as text."""
    try:
        if 0 <= (number := (value if type(value) in (int, Decimal) else Decimal(value)) * scale) < 2**62:
            return round(number)
    except (ArithmeticError, TypeError, ValueError):
        pass
    raise ValueError(f"{key} is {str(value)[:40]!r}, not a count or a time")


def _optional(args: dict[str, Any], key: str) -> int | None:
    value = args.get(key)
    return None if value in (None, -1) else integer(value, key)
