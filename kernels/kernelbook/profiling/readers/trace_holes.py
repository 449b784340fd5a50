"""Finding what torch.profiler failed to record: times that cannot be true, and kernels that are missing.

Left as they are, both would read as a faster program. So a false time becomes unknown, and a missing kernel
gets a stand-in with no times. The summary and the comparison then treat both as they do msprof's `N/A`.
"""

import bisect
import math
import re
from collections.abc import Iterator, Mapping, Sequence

from kernelbook.profiling.readers.trace_events import ON_DEVICE, TraceEvent
from kernelbook.profiling.readers.trace_json import TraceWarnings
from kernelbook.profiling.task_table import ZERO_START_GAP_NS

_LOST_NAME = "(not recorded)"

# Not cudaLaunchHostFunc, or cudaGraphAddMemcpyNode and its like, which put nothing on the device.
_QUEUES_WORK = re.compile(r"Launch\w{0,20}Kernel|KernelLaunch|GraphLaunch|^[a-z]+Mem(?:cpy|set)")
_MICROSECOND_NS = 1000  # older traces round their times to this
_CLOCK_SKEW_NS = 10**9  # far more than the GPU's clock ever lags the host's in a trace


def forget_false_times(
    events: Sequence[TraceEvent], launches: Mapping[int | None, TraceEvent], faults: TraceWarnings
) -> None:
    """Mark the starts and durations that cannot be true as unknown, and warn of every unknown one.

    `events` is in order of time, and `launches` has the host's API calls by their correlation numbers.
    """
    first_start = next((event.start for event in events if event.start), 0)
    rounded = not any(event.start % _MICROSECOND_NS or event.end % _MICROSECOND_NS for event in events)
    for event in events:
        on_device = event.kind in ON_DEVICE
        launch = launches.get(event.correlation) if on_device else None
        if event.has_start and _has_false_start(event, launch, first_start):
            event.has_start = False
            # The duration is the end less the start, so it is false too if it reaches the real times.
            if event.end == event.start or event.end >= (launch.start if launch else first_start):
                event.forget_duration()
        # Nothing runs in no time, though a small copy or fill may round to 0 us.
        if on_device and event.end == event.start and (event.kind == "kernel" or not rounded):
            event.forget_duration()
        if not (event.has_start and event.has_duration):
            _warn_of_unknown_time(event, faults)
    _forget_impossible_durations(events, faults)


def _has_false_start(event: TraceEvent, launch: TraceEvent | None, first_start: int) -> bool:
    """CUPTI writes 0 for a timestamp that it could not take. And no work starts before its launch."""
    if event.start == 0:
        is_blank = event.has_duration and event.end == 0
        return is_blank or first_start > ZERO_START_GAP_NS or bool(launch and launch.start)
    return bool(launch and event.start < launch.start - _CLOCK_SKEW_NS)


def _warn_of_unknown_time(event: TraceEvent, faults: TraceWarnings) -> None:
    if event.has_duration:
        fault, outcome = "start", "it is in no span"
    else:
        fault, outcome = "duration", "it counts as untimed, and is in no total or span"
    faults.add(
        f"{fault} on the {'device' if event.kind in ON_DEVICE else 'host'}",
        event.offset,
        f"the event {event.name[:80]!r} has no usable {fault}, so {outcome}: profile again if you need it",
    )


def _forget_impossible_durations(events: Sequence[TraceEvent], faults: TraceWarnings) -> None:
    """A task may start before the previous one on its stream ends, but only within a graph also end first."""
    latest: dict[tuple[str, int | None, int | None], TraceEvent] = {}
    for work in events:
        if work.kind not in ON_DEVICE or not (work.has_start and work.has_duration):
            continue
        stream = work.thread, work.device, work.stream
        previous = latest.get(stream)
        latest[stream] = work
        if not previous or (previous.correlation is not None and previous.correlation == work.correlation):
            continue
        if previous.start < work.start and previous.end > work.end + _MICROSECOND_NS:
            faults.add(
                "impossible",
                previous.offset,
                f"{previous.name[:80]!r} takes {(previous.end - previous.start) / 1000:,.3f} us and outlasts "
                "the next task on its stream. That duration is impossible, so it counts as untimed: "
                "profile again",
            )
            previous.forget_duration()


def lost_launches(
    api_calls: Sequence[TraceEvent], on_device: Sequence[TraceEvent], faults: TraceWarnings
) -> list[TraceEvent]:
    """The launches whose kernel, copy, fill or graph the trace lacks, with a warning if there are any."""
    recorded = {work.correlation for work in on_device} - {None}
    launches = list(_launches(api_calls, recorded))
    lost = [launch for launch, has_work in launches if not has_work]
    # Where correlation numbers are missing, only the counts can be compared.
    known_calls = {call.correlation for call in api_calls} - {None}
    numbered = all(launch.correlation is not None for launch in lost)
    unclaimed = sum(
        work.correlation is None if numbered else work.correlation not in known_calls for work in on_device
    )
    if not (lost := lost[unclaimed:]):
        return []
    if on_device:
        message = (
            f"the trace has {len(launches):,} launches and the GPU's work for only "
            f"{len(launches) - len(lost):,} of them, so the rest count as untimed and the totals are too "
            "low: profile fewer steps, and synchronise before the profiler stops"
        )
    else:
        message = (
            f"the trace has the launch {lost[0].name[:80]!r} and no kernels (0 for {len(lost):,} launched), "
            "so the times are the host's: profile again with no counters and no other profiler, and "
            "synchronise before it stops"
        )
    faults.add("lost", lost[0].offset, message)
    return lost


def stand_in(launch: TraceEvent) -> TraceEvent:
    """An event with no times, for the work of a lost launch."""
    work = TraceEvent("kernel", _LOST_NAME, launch.thread, start=0, end=0, offset=launch.offset, lost=True)
    work.has_start = work.has_duration = False
    return work


def _launches(
    api_calls: Sequence[TraceEvent], recorded: set[int | None]
) -> Iterator[tuple[TraceEvent, bool]]:
    """Each call that should have put work on the device, and whether the trace has that work."""
    capture_edges = _capture_edges(api_calls)
    launch_names = set(filter(_QUEUES_WORK.search, {call.name for call in api_calls}))
    has_work: dict[TraceEvent, bool] = {}
    outermost: dict[str, TraceEvent] = {}
    for call in api_calls:
        if not (call.name in launch_names or call.correlation in recorded):
            continue
        # The runtime's launch may hold the driver's, and the two are then one.
        outer = outermost.get(call.thread)
        if not (outer and outer.name != call.name and call.start < outer.end and call.end <= outer.end):
            outer = outermost[call.thread] = call
        has_work[outer] = has_work.get(outer, False) or call.correlation in recorded
    for launch, found in has_work.items():
        captured = bisect.bisect_right(capture_edges, launch.start) % 2
        if found or not captured:
            yield launch, found


def _capture_edges(api_calls: Sequence[TraceEvent]) -> list[float]:
    """When the capture of CUDA graphs begins and ends, in turn. A captured launch runs nothing."""
    edges: list[float] = []
    open_captures = 0
    for call in api_calls:
        if "BeginCapture" in call.name:
            edges += [] if open_captures else [call.start]
            open_captures += 1
        elif "EndCapture" in call.name and open_captures:
            open_captures -= 1
            edges += [] if open_captures else [call.end]
        elif "EndCapture" in call.name:  # it began before the profile did
            edges = [-math.inf, call.end]
    return edges
