"""torch.profiler's traces, which its library Kineto writes in Chrome's trace format."""

import bisect
import re
from collections import defaultdict
from collections.abc import Iterable, Iterator

import pandas as pd

from kernelbook.profiling.readers import trace_json
from kernelbook.profiling.readers.remarks import Remarks
from kernelbook.profiling.readers.trace_events import Event, event_of, integer
from kernelbook.profiling.table import Task, frame

#: The categories that today's torch gives to the events that matter here.
DEVICE_WORK = ("kernel", "gpu_memcpy", "gpu_memset")
LAUNCHES = ("cuda_runtime", "cuda_driver")
RANGES = ("cpu_op", "user_annotation")

_ASCEND = re.compile(r'"Ascend Hardware"\s*\}')
_OPERATOR = re.compile(
    r"\w+::[\w.]+"
)  # such as aten::mm: unlike an autograd node, it lists all that it reads
_WRAPPERS = ("ProfilerStep", "autograd::engine::")  # they have no shapes, and would hide a kernel's own name
_CLOCK_NS = 1000  # older traces round to this


def tasks(text: str) -> pd.DataFrame:
    """The GPU's kernels, copies and fills. A trace with none of those gives the host's ops."""
    if _ASCEND.search(text):
        raise ValueError(
            "an Ascend timeline has no shapes: pass the kernel_details.csv or op_summary beside it"
        )
    remarks = Remarks(text)
    read = (event_of(fields, place, remarks) for place, fields in trace_json.events(text, remarks))
    events = sorted(filter(None, read), key=lambda event: (event.start, -event.end))
    origin = integer(trace_json.origin(text), "baseTimeNanoseconds")
    on_gpu = [event for event in events if event.kind == "work"]
    threads: defaultdict[str, list[Event]] = defaultdict(list)
    for event in events:
        if event.kind != "work":
            threads[event.thread].append(event)
    for thread in threads.values():
        _nest(thread)
    launches = {each.correlation: each for each in events if each.kind == "launch"}
    launches.pop(None, None)
    steps = [event for event in events if event.step is not None]
    if on_gpu:
        _check_streams(on_gpu, remarks)
        rows = [_gpu_task(work, launches.get(work.correlation), origin, steps) for work in on_gpu]
    else:
        _check_launches(launches.values(), remarks)
        timed = (pair for thread in threads.values() for pair in _own_times(_host_work(thread)))
        rows = [_host_task(event, own_ns, origin, steps) for event, own_ns in timed]
        rows.sort(key=lambda task: task.start_ns or 0)
    remarks.warn(stacklevel=4)
    return frame(rows)


def _nest(thread: list[Event]) -> None:
    """Give each event, taken in order of time, the innermost range that holds it."""
    stack: list[Event] = []
    for event in thread:
        while stack and stack[-1].end < event.end:
            stack.pop()
        event.parent = stack[-1] if stack else None
        if event.kind != "launch":
            stack.append(event)


def _enclosing(event: Event | None) -> Iterator[Event]:
    while event and (event := event.parent):
        yield event


def _step(event: Event | None, steps: list[Event]) -> int | None:
    """The step in which the host began it. By time, since the backward pass has a thread of its own."""
    if event and (after := bisect.bisect_right(steps, event.start, key=lambda step: step.start)):
        return steps[after - 1].step if event.start < steps[after - 1].end else None
    return None


def _gpu_task(work: Event, launch: Event | None, origin: int, steps: list[Event]) -> Task:
    """Its facts are those of the innermost report around its launch or, failing that, of the innermost op."""
    replayed = work.replayed or bool(launch and launch.replayed)
    ops = [each for each in _enclosing(launch) if each.kind == "op" and not each.name.startswith(_WRAPPERS)]
    # The op that replays a graph is not the one whose kernel this is.
    op = next((each for each in ops if each.reported), ops[0] if ops and not replayed else None)
    facts = op or work
    return Task(
        name=facts.name if facts.reported else work.name,
        op_type=facts.op_type,
        core="GPU",
        duration_us=(work.end - work.start) / 1000,
        start_ns=origin + work.start,
        inputs=facts.inputs,
        outputs=facts.outputs,
        blocks=work.blocks,
        device=work.device,
        stream=work.stream,
        kernel=work.name,
        call_ns=origin + op.start if op else None,
        replayed=replayed,
        end_ns=origin + work.end,
        step=_step(launch, steps),
        flops=facts.flops,
    )


def _check_streams(on_gpu: list[Event], remarks: Remarks) -> None:
    """A kernel may start early on its stream, but only one of the same graph may also end before the last."""
    latest: dict[tuple[str, int | None, int | None], Event] = {}
    for work in on_gpu:
        stream = work.thread, work.device, work.stream
        last = latest.get(stream)
        latest[stream] = work
        if not last or (last.correlation is not None and last.correlation == work.correlation):
            continue
        if last.start < work.start and last.end > work.end + _CLOCK_NS:
            remarks.add(
                "impossible",
                last.place,
                f"{last.name[:80]!r} takes {(last.end - last.start) / 1000:,.3f} us and outlasts the next "
                "task on its stream. That duration is impossible, and the totals include it: profile again",
            )


def _check_launches(launches: Iterable[Event], remarks: Remarks) -> None:
    for launch in launches:
        if "Launch" in launch.name:
            remarks.add(
                "lost",
                launch.place,
                f"the trace has the launch {launch.name[:80]!r} and no kernels, so the times are the host's: "
                "profile again with no counters and no other profiler, and synchronise before it stops",
            )


def _host_work(thread: list[Event]) -> list[Event]:
    """Every range that is not part of a report or of an operator. An operator gives way to a report in it."""
    ranges = [event for event in thread if event.kind != "launch"]
    for event in reversed(ranges):
        if event.parent and (event.reported or event.holds_report):
            event.parent.holds_report = True
    work, opened = [], set()
    for event in ranges:
        if event.parent is None or id(event.parent) in opened:
            work.append(event)
            operator = event.kind == "op" and _OPERATOR.fullmatch(event.name) and not event.holds_report
            if not (event.reported or operator):
                opened.add(id(event))
    return work


def _own_times(ranges: list[Event]) -> Iterator[tuple[Event, int]]:
    """Each instant goes to the range that was entered last, so no time counts twice even if ranges cross."""
    own_ns = [0] * len(ranges)
    stack: list[int] = []
    now = 0
    for index, until in enumerate([*(event.start for event in ranges), 2**63]):
        while stack and now < until:
            end = ranges[stack[-1]].end
            reached = max(now, min(end, until))
            own_ns[stack[-1]] += reached - now
            now = reached
            if end <= until:
                stack.pop()
        now = until
        stack.append(index)
    return zip(ranges, own_ns, strict=True)


def _host_task(event: Event, own_ns: int, origin: int, steps: list[Event]) -> Task:
    return Task(
        name=event.name,
        op_type=event.op_type,
        core="CPU",
        duration_us=own_ns / 1000,
        start_ns=origin + event.start,
        inputs=event.inputs,
        outputs=event.outputs,
        blocks=event.blocks,
        device=None,
        stream=event.stream,
        end_ns=origin + event.end,
        step=_step(event, steps),
        flops=event.flops,
    )
