"""One event of a torch.profiler trace, from its JSON: its kind, its times and what its arguments say."""

import functools
import math
import re
import sys
from dataclasses import dataclass
from decimal import Decimal
from typing import Any, Literal

from kernelbook.profiling.readers import flops, torch_inputs
from kernelbook.profiling.readers.trace_json import TraceWarnings
from kernelbook.profiling.task_table import LONGEST_TASK_NS
from kernelbook.profiling.tensors import UNKNOWN, Tensors, parse_tensors
from kernelbook.runtime.text import printable

#: Work on the device, the host's call into CUDA that queues it, a torch op, or a `record_function` range.
EventKind = Literal["kernel", "copy_or_fill", "api_call", "op", "annotation"]
ON_DEVICE = ("kernel", "copy_or_fill")
#: A torch op's inputs, the bytes that it moves at least, and its FLOPs.
OpWork = tuple[Tensors, int | None, float | None]

_KIND_OF_CATEGORY: dict[str, EventKind] = {
    "kernel": "kernel",
    **dict.fromkeys(("gpu_memcpy", "gpu_memset"), "copy_or_fill"),
    "cpu_op": "op",
    "user_annotation": "annotation",
    # The names in torch 1.
    **dict.fromkeys(("memcpy", "memset"), "copy_or_fill"),
    "operator": "op",
}
# These are no work, or repeat the time of other events.
_IGNORED = {"python_function", "gpu_user_annotation", "trace", "overhead", "cuda_sync", "cuda_event"}
_PHASES_THAT_LAST = ("X", "B", "b")  # a complete event, and the beginning of one whose end is written apart
_STEP = re.compile(r"ProfilerStep#([0-9]{1,18})")
_NO_TENSORS = Tensors((), (), (), 0)
_LARGEST_INTEGER = 4 * 10**18  # so that the base time, a start and a duration add up within an int64


@dataclass(slots=True, eq=False)
class TraceEvent:
    """Times are nanoseconds from the trace's base time. `end` is `start` if the duration is unknown."""

    kind: EventKind
    name: str
    thread: str
    start: int
    end: int
    offset: int  # in the file's text, to name the line in a warning
    has_start: bool = True
    has_duration: bool = True
    correlation: int | None = None  # shared by a launch and the device work that it queued
    external_id: int | None = None  # shared by an op and the device work that it launched
    op_type: str | None = None
    is_report: bool = False  # a range of `kb.profiling.report`
    replayed: bool = False  # from a CUDA graph
    lost: bool = False  # not in the file: it stands in for work that was launched and not recorded
    inputs: Tensors = UNKNOWN
    outputs: Tensors = UNKNOWN
    flops: float | None = None
    at_least_bytes: int | None = None
    blocks: int | None = None
    device: int | None = None
    stream: int | None = None
    step: int | None = None  # the number of a ProfilerStep range
    parent: "TraceEvent | None" = None  # the innermost range around it on its thread
    holds_report: bool = False

    def forget_duration(self) -> None:
        self.has_duration, self.end = False, self.start


def parse_event(
    fields: Any, offset: int, faults: TraceWarnings, op_cache: dict[str, OpWork]
) -> TraceEvent | None:
    """None for an event of no use. One with a damaged time is kept, so that it can be counted as untimed.

    A model repeats its ops, so `op_cache` keeps what follows from each distinct set of arguments.
    """
    if not isinstance(fields, dict):
        return None
    if (phase := fields.get("ph")) not in _PHASES_THAT_LAST:
        if phase == "M" and fields.get("args") == {"name": "Ascend Hardware"}:
            raise ValueError(
                "an Ascend timeline has no shapes: pass the kernel_details.csv or op_summary beside it"
            )
        return None
    category, name = str(fields.get("cat", "")).lower(), fields.get("name")
    if category in _IGNORED:
        return None
    # By the ending, so that any vendor's calls are read: cuda_runtime, xpu_runtime, privateuse1_driver.
    kind = "api_call" if category.endswith(("runtime", "_driver")) else _KIND_OF_CATEGORY.get(category)
    if not kind:
        faults.add_minor(
            f"category {category}",
            offset,
            f"events of the category {category[:40]!r} are left out, as they are not in the form of torch's "
            "kernels or ops: ui.perfetto.dev shows them",
        )
        return None
    if not isinstance(name, str):
        name = "(unnamed)"
        faults.add("name", offset, f"an event has no name, and is called {name}")
    start, duration = exact_integer(fields.get("ts"), 1000), exact_integer(fields.get("dur"), 1000)
    thread = sys.intern(f"{fields.get('pid')} {fields.get('tid')}")
    event = TraceEvent(kind, _label(name), thread, start=start or 0, end=start or 0, offset=offset)
    event.has_start = start is not None
    if duration is None or phase != "X" or duration > LONGEST_TASK_NS:
        event.has_duration = False
    else:
        event.end += duration
    if marked := _STEP.fullmatch(name):
        event.step = int(marked[1])
    try:
        _read_arguments(event, fields.get("args") or {}, op_cache)
    except (ArithmeticError, AttributeError, LookupError, TypeError, ValueError) as error:
        faults.add(
            "arguments",
            offset,
            f"the arguments of {name[:80]!r} are damaged: {printable(str(error))}. Its time counts, "
            "without them: profile again if you need them",
        )
    return event


@functools.lru_cache(maxsize=4096)
def _label(name: str) -> str:
    """One name for all steps, as in torch's tables. A lone surrogate could not be printed or stored."""
    return "ProfilerStep*" if name.startswith("ProfilerStep#") else name.encode(errors="replace").decode()


def _read_arguments(event: TraceEvent, args: dict[str, Any], op_cache: dict[str, OpWork]) -> None:
    if event.kind == "api_call":
        event.replayed = "GraphLaunch" in event.name
        event.correlation = _optional_count(args, "correlation")
        return
    if type(external_id := args.get("External id")) is int:
        event.external_id = external_id or None
    if event.kind in ON_DEVICE:
        event.replayed = bool(args.get("graph id"))
        event.correlation = _optional_count(args, "correlation")
        event.device, event.stream = _optional_count(args, "device"), _optional_count(args, "stream")
        if grid := args.get("grid"):
            event.blocks = _blocks(*grid)
    elif "OP Type" in args:
        event.is_report, event.op_type = True, _label(str(args["OP Type"]))
        event.blocks, event.stream = _optional_count(args, "Block Num"), _optional_count(args, "Stream")
        inputs = _reported(*map(args.get, ("Input Shapes", "Input Data Types", "Input Formats")))
        outputs = _reported(*map(args.get, ("Output Shapes", "Output Data Types", "Output Formats")))
        if (inputs, outputs) != (_NO_TENSORS, _NO_TENSORS):  # a report has a tensor, so these were lost
            event.inputs, event.outputs = inputs, outputs
    elif event.kind == "op":
        event.op_type = event.name
        dims = args.get("Input Dims", args.get("Input dims"))  # torch 1.8 has the second
        if dims and "Input type" in args:
            recorded = dims, args["Input type"], args.get("Input Strides"), args.get("Concrete Inputs", ())
            if (key := f"{event.name}{recorded}") not in op_cache:
                op_cache[key] = _op_work(event.name, *recorded)
            event.inputs, event.at_least_bytes, event.flops = op_cache[key]


def _op_work(
    op: str, dims: list[Any], types: list[str], strides: list[Any] | None, values: list[str]
) -> OpWork:
    inputs = torch_inputs.input_tensors(dims, types, strides)
    countable = op in flops.TORCH_OPS and torch_inputs.all_dense(dims, strides)
    return (
        inputs,
        torch_inputs.at_least_bytes(op, inputs, values),
        flops.of_torch(op, dims, values) if countable else None,
    )


@functools.lru_cache(maxsize=4096)
def _blocks(*grid: Any) -> int:
    return _count(math.prod(_count(side, "grid") for side in grid), "grid")


@functools.lru_cache(maxsize=4096)
def _reported(shapes: str | None, dtypes: str | None, formats: str | None) -> Tensors:
    """torch leaves out empty text, which is the shape of one scalar and the dtypes of no tensors."""
    return parse_tensors(shapes or "", dtypes, formats) if shapes or dtypes else _NO_TENSORS


def exact_integer(value: Any, scale: int = 1) -> int | None:
    """A JSON number, or one written as text, times `scale`. None if it is no number, or is negative."""
    try:
        number = (value if type(value) in (int, Decimal) else Decimal(str(value))) * scale
        return round(number) if 0 <= number < _LARGEST_INTEGER else None
    except ArithmeticError:
        return None


def _count(value: Any, key: str) -> int:
    if (number := exact_integer(value)) is None:
        raise ValueError(f"{key} is {str(value)[:40]!r}, not a count")
    return number


def _optional_count(args: dict[str, Any], key: str) -> int | None:
    value = args.get(key)
    if type(value) is int and 0 <= value < _LARGEST_INTEGER:  # nearly always, and this runs for every event
        return value
    return None if value in (None, -1) else _count(value, key)
