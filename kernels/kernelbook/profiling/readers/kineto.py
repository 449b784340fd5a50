"""The reader of torch.profiler's traces, which its library Kineto writes in Chrome's trace format.

A kernel's event has a time and no shapes. It is joined to its launch by their correlation number, and the
launch to the op or report around it by their times on the host. That op has the shapes.
"""

import bisect
import re
from collections import defaultdict
from collections.abc import Iterator
from typing import Any

import pandas as pd

from kernelbook.profiling.readers import trace_holes
from kernelbook.profiling.readers.trace_events import (
    ON_DEVICE,
    OpWork,
    TraceEvent,
    exact_integer,
    parse_event,
)
from kernelbook.profiling.readers.trace_json import NOT_A_TRACE, TraceJson, TraceWarnings
from kernelbook.profiling.task_table import Task, to_table

_OPERATOR = re.compile(
    r"\w+::[\w.]+"
)  # such as aten::mm. Unlike an autograd node, it lists all that it reads
_WRAPPERS = ("ProfilerStep", "autograd::engine::")  # they have no shapes, and would hide a kernel's own name
# An op that calls one of these did not do the dense work that its shapes suggest. It was given a sparse
# tensor, a meta or fake one that has no data, or a subclass whose Python code may do anything.
_NOT_DENSE_WORK = re.compile(
    r"Python(?:Subclass|DispatchMode)|prims::.*|aten::(?:new_empty|_nnz|_?values|c(?:row|col)_indices|.*sparse.*)"
)


def read_tasks(text: str) -> pd.DataFrame:
    """The GPU's kernels, copies and fills. A trace with none of those gives the host's ops."""
    faults = TraceWarnings(text)
    events, base_ns = _events(text, faults)
    on_device = [event for event in events if event.kind in ON_DEVICE]
    api_calls = [event for event in events if event.kind == "api_call"]
    ranges = [event for event in events if event.kind in ("op", "annotation")]
    launches = {call.correlation: call for call in api_calls}
    launches.pop(None, None)
    trace_holes.forget_false_times(events, launches, faults)
    lost = trace_holes.lost_launches(api_calls, on_device, faults)
    threads = _nested_by_thread(ranges, api_calls)
    _forget_work_not_done(ranges)
    clock = _TraceTimes(base_ns, ranges)
    if on_device:
        queued = [(work, launches.get(work.correlation)) for work in on_device]
        queued += [(trace_holes.stand_in(launch), launch) for launch in lost]
        rows = _gpu_tasks(queued, ranges, clock)
    else:
        rows = [task for thread in threads for task in _host_tasks(thread, clock)]
        rows += [_host_task(each, None, clock) for each in ranges if not each.has_start]
    rows.sort(key=lambda task: (task.start_ns is None, task.start_ns or 0))
    faults.emit(stacklevel=4)
    return to_table(rows)


def _events(text: str, faults: TraceWarnings) -> tuple[list[TraceEvent], int]:
    """The events in order of time, each before those inside it, and the time from which they count."""
    trace = TraceJson(text, faults)
    op_cache: dict[str, OpWork] = {}
    parsed = (parse_event(fields, offset, faults, op_cache) for offset, fields in trace)
    events = sorted(filter(None, parsed), key=lambda event: (event.start, -event.end))
    if not events and '"traceEvents"' not in text and '"ph"' not in text:  # some other list
        raise ValueError(NOT_A_TRACE)
    return events, exact_integer(trace.base_time) or 0


class _TraceTimes:
    """Turns an event's times into the table's: absolute nanoseconds, and the number of a profiler step."""

    def __init__(self, base_ns: int, ranges: list[TraceEvent]) -> None:
        self._base_ns = base_ns
        self._steps = [each for each in ranges if each.step is not None and each.has_start]
        self._step_starts = [step.start for step in self._steps]

    def start_ns(self, event: TraceEvent) -> int | None:
        return self._base_ns + event.start if event.has_start else None

    def end_ns(self, event: TraceEvent) -> int | None:
        return self._base_ns + event.end if event.has_start and event.has_duration else None

    def step(self, event: TraceEvent | None) -> int | None:
        """The step in which a host event began. By time, since the backward pass has a thread of its own."""
        if event and event.has_start and (after := bisect.bisect_right(self._step_starts, event.start)):
            return self._steps[after - 1].step if event.start < self._steps[after - 1].end else None
        return None


def _nested_by_thread(ranges: list[TraceEvent], api_calls: list[TraceEvent]) -> list[list[TraceEvent]]:
    """Set each event's `parent`, and return the ranges of each thread in order of time."""
    for call in api_calls:  # CUPTI's clock is not quite that of the ranges, so only the middle is trusted
        call.start = call.end = (call.start + call.end) // 2
    threads: defaultdict[str, list[TraceEvent]] = defaultdict(list)
    open_ranges: defaultdict[str, list[TraceEvent]] = defaultdict(list)
    for event in sorted(ranges + api_calls, key=lambda event: (event.start, -event.end)):
        if not event.has_start:
            continue
        stack = open_ranges[event.thread]
        while stack and stack[-1].end < event.end:
            stack.pop()
        event.parent = stack[-1] if stack else None
        if event.kind != "api_call":
            stack.append(event)
            threads[event.thread].append(event)
    return list(threads.values())


def _forget_work_not_done(ranges: list[TraceEvent]) -> None:
    """Take the FLOPs and bytes from each op that shows, by what it calls, that its shapes mislead."""
    telltales = set(filter(_NOT_DENSE_WORK.fullmatch, {each.name for each in ranges}))
    misleading = set()
    for event in reversed(ranges):  # so that each comes before the range around it
        if event.parent and (event.name in telltales or event in misleading):
            misleading.add(event.parent)
            event.parent.flops = event.parent.at_least_bytes = None


def _gpu_tasks(
    queued: list[tuple[TraceEvent, TraceEvent | None]], ranges: list[TraceEvent], clock: _TraceTimes
) -> list[Task]:
    """A row for each pair of device work and its launch, which is None if the trace lacks it."""
    ops_by_id = {op.external_id: op for op in ranges if op.kind == "op" and op.external_id and op.has_start}
    joined = []
    for work, launch in queued:
        work.replayed |= bool(launch and launch.replayed)
        has_launch = launch is not None and launch.has_start
        innermost = launch.parent if launch and has_launch else ops_by_id.get(work.external_id or 0)
        op = _launching_op(work, innermost)
        joined.append((work, op, clock.step(launch if has_launch else innermost)))
    _place_lost_work(joined)
    return [_gpu_task(work, op, step, clock) for work, op, step in joined]


def _launching_op(work: TraceEvent, innermost: TraceEvent | None) -> TraceEvent | None:
    """The innermost report around the launch or, failing that, the innermost op."""
    op = report = None
    around = innermost
    while around:
        if around.is_report and report:
            # This outer report lacks the kernel's time, so its bytes would give too high a bandwidth.
            around.inputs = around.inputs._replace(bits=None)
            around.outputs = around.outputs._replace(bits=None)
        elif around.is_report:
            report = around
        elif not op and around.kind == "op" and not around.name.startswith(_WRAPPERS):
            op = around
        around = around.parent
    # The op that replays a graph is not the one whose kernel this is.
    return report or (None if work.replayed else op)


def _place_lost_work(joined: list[tuple[TraceEvent, TraceEvent | None, Any]]) -> None:
    """Lost work ran on the same device as the other kernels of its op or, with one device, on that one."""
    if not any(work.lost for work, *_ in joined):
        return
    device_of = {op: work.device for work, op, _ in joined if op and not work.lost}
    devices = {work.device for work, *_ in joined if not work.lost}
    only_device = devices.pop() if len(devices) == 1 else None
    for work, op, _ in joined:
        if work.lost:
            work.device = device_of.get(op, only_device) if op else only_device


def _gpu_task(work: TraceEvent, op: TraceEvent | None, step: int | None, clock: _TraceTimes) -> Task:
    described = op or work
    return Task(
        name=described.name if described.is_report else work.name,
        op_type=described.op_type,
        core="GPU",
        duration_us=(work.end - work.start) / 1000 if work.has_duration else None,
        start_ns=clock.start_ns(work),
        inputs=described.inputs,
        outputs=described.outputs,
        blocks=work.blocks,
        device=work.device,
        stream=work.stream,
        kernel=None if work.lost else work.name,
        call_ns=clock.start_ns(op) if op else None,
        replayed=work.replayed,
        end_ns=clock.end_ns(work),
        step=step,
        flops=described.flops,
        at_least_bytes=described.at_least_bytes,
        lost=work.lost,
    )


def _host_tasks(thread: list[TraceEvent], clock: _TraceTimes) -> Iterator[Task]:
    """A report or an operator is one row, with all that it calls. Any other range is split up.

    A range that is split gives the rows inside it, and a row for the rest of its time. So does an operator
    that holds a report.
    """
    for event in reversed(thread):
        if event.parent and (event.is_report or event.holds_report):
            event.parent.holds_report = True
    rows, split = [], set()
    for event in thread:
        if event.parent is None or event.parent in split:
            rows.append(event)
            is_whole_op = event.kind == "op" and _OPERATOR.fullmatch(event.name) and not event.holds_report
            if not (event.is_report or is_whole_op):
                split.add(event)
                event.flops = event.at_least_bytes = None  # its row has only a part of its time
    return (_host_task(event, self_ns, clock) for event, self_ns in _self_times(rows))


def _self_times(ranges: list[TraceEvent]) -> Iterator[tuple[TraceEvent, int]]:
    """Each range with its time outside the others, which torch calls self time.

    Each instant goes to the range that was entered last, so no time counts twice even if ranges cross.
    """
    self_ns = [0] * len(ranges)
    stack: list[int] = []
    now = 0
    for index, until in enumerate([*(event.start for event in ranges), 2**63]):
        while stack and now < until:
            end = ranges[stack[-1]].end
            reached = max(now, min(end, until))
            self_ns[stack[-1]] += reached - now
            now = reached
            if end <= until:
                stack.pop()
        now = until
        stack.append(index)
    return zip(ranges, self_ns, strict=True)


def _host_task(event: TraceEvent, self_ns: int | None, clock: _TraceTimes) -> Task:
    """`self_ns` is None for a range with no start: another row may have its time, so it counts as untimed."""
    return Task(
        name=event.name,
        op_type=event.op_type,
        core="CPU",
        duration_us=self_ns / 1000 if self_ns is not None and event.has_duration else None,
        start_ns=clock.start_ns(event),
        inputs=event.inputs,
        outputs=event.outputs,
        blocks=event.blocks,
        stream=event.stream,
        end_ns=clock.end_ns(event),
        step=clock.step(event),
        flops=event.flops,
        at_least_bytes=event.at_least_bytes,
    )
