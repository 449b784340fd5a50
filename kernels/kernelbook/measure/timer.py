"""The timer behind every measurement: the GPU's time for a call, by CUDA events, and Python's time for it.

A short kernel finishes before Python can launch the next, so events around a plain loop would time Python.
`time_device` therefore queues a batch of calls behind a `Gate`, and the GPU runs them with no gaps.
"""

import contextlib
import functools
import itertools
import math
import platform
import re
import time
from collections.abc import Callable, Mapping, Sequence
from dataclasses import dataclass
from pathlib import Path
from typing import Any, Literal, TypeVar

import numpy as np

from kernelbook.runtime import gpu
from kernelbook.runtime.gpu import synchronize
from kernelbook.runtime.launch.kernel import Kernel

Call = Callable[[], object]
#: Takes one set of arrays and returns the call to time, so that converting them stays out of the timing.
Contender = Callable[..., Call]
Cache = Literal["cold", "warm"]
#: One row of a table of measurements, by column name. Values are text, numbers, None or bytes.
Row = dict[str, Any]

INSTRUMENTS = Path(__file__).with_name("instruments.cu")
GATE, EVICT = Kernel(INSTRUMENTS, "gate"), Kernel(INSTRUMENTS, "evict")

#: How many samples are taken of each contender.
ROUNDS = 15
#: A cold run rotates through sets of arrays that together are this many times the size of L2.
COLD_L2_MULTIPLE = 4
#: The most calls in a batch. The driver's queue holds about a thousand launches, and a call may make several.
MOST_CALLS = 64
#: How long a batch should run, so that the events' own cost is a small part of it.
BATCH_US = 3000
_GATE_ATTEMPTS = 24
# An empty kernel that takes longer than this waited for another program, whose time slice is 2,000 us.
_SHARED_US = 500
SHARED = "takes turns on the GPU with another program, so its device time cannot be told"

Name = TypeVar("Name")


class SynchronizingCallError(RuntimeError):
    """The call blocks until the GPU catches up, so it cannot be queued behind the gate."""

    def __init__(self, name: str) -> None:
        super().__init__(f"{name} waits for the GPU, so its device time cannot be told from Python's")


@dataclass(frozen=True)
class Timing:
    """Microseconds a call: the median over rounds, and the 10th and 90th percentiles."""

    median_us: float
    low_us: float
    high_us: float


def interleave(samplers: Mapping[Name, Callable[[], float]], rounds: int = ROUNDS) -> dict[Name, Timing]:
    """Take one sample from each sampler in every round, so that a drifting clock speed affects all alike.

    Each round starts with the next sampler, so that none is always first.
    """
    names = list(samplers)
    samples: dict[Name, list[float]] = {name: [] for name in names}
    for start in range(rounds):
        for turn in range(len(names)):
            name = names[(start + turn) % len(names)]
            samples[name].append(samplers[name]())
    return {name: Timing(*np.percentile(taken, [50, 10, 90]).tolist()) for name, taken in samples.items()}


def time_device(
    contenders: Mapping[str, Contender],
    operands: Callable[[], Sequence[Any]],
    cache: Cache = "cold",
    rounds: int = ROUNDS,
    footprint: int | None = None,
    replay: bool = False,
) -> dict[str, Timing]:
    """How long the GPU takes for each contender's call, run back to back on CuPy's current stream.

    `operands` makes one fresh set of CuPy arrays. A warm run reuses one set. A cold run empties L2 and
    then rotates through enough sets that none is still cached when its turn comes again. `footprint` is
    the bytes of a set that one call touches, if that is not all of them. With `replay` the calls are captured
    in a CUDA graph, which starts each kernel a little sooner. They must then follow CuPy's stream.
    """
    if cache not in ("cold", "warm"):
        raise ValueError(f"cache is {cache!r}: pass 'cold' or 'warm'")
    gpu.require("Timing a kernel")
    sets = [operands()]
    if cache == "cold":
        footprint = footprint or sum(array.nbytes for array in sets[0])
        sets += [operands() for _ in range(cold_sets(footprint, gpu.card().l2_bytes) - 1)]
    prepare = _l2_flush() if cache == "cold" else None
    with _capturable_stream() if replay else contextlib.nullcontext():
        batches = {
            name: BatchSampler(name, [bind(*each) for each in sets], prepare=prepare, replay=replay)
            for name, bind in contenders.items()
        }
        return interleave(batches, rounds)


def time_python(
    calls: Mapping[str, Call], repeats: int = 200, rounds: int = ROUNDS, wait: bool = False
) -> dict[str, Timing]:
    """Wall time of each call in a Python loop. With `wait`, the time for the GPU to finish counts too."""
    for call in calls.values():
        call()  # compiles
    loops = {name: functools.partial(loop_us, call, repeats, wait) for name, call in calls.items()}
    return interleave(loops, rounds)


def loop_us(call: Call, repeats: int, wait: bool = False) -> float:
    """The wall time per call of one loop of `repeats` calls, started on an idle GPU."""
    synchronize()
    start = time.perf_counter()
    for _ in range(repeats):
        call()
    queued = time.perf_counter()
    synchronize()
    return 1e6 * ((time.perf_counter() if wait else queued) - start) / repeats


def card_is_shared() -> bool:
    """Whether another program is keeping the GPU busy. Events would then time its work as well as ours."""
    empty_kernel = functools.partial(Gate().hold, 0)
    return min(loop_us(empty_kernel, 1, wait=True) for _ in range(5)) > _SHARED_US


def processor() -> str:
    """The CPU's model and core count, to print beside a time that was measured on it."""
    models = re.findall(r"model name\s*: (.*)", Path("/proc/cpuinfo").read_text())
    return f"{models[0]}, {len(models)} logical cores" if models else platform.machine()


def cold_sets(footprint: int, l2_bytes: int) -> int:
    """How many sets of operands a cold run needs. A batch never uses more than it has calls."""
    return min(math.ceil(COLD_L2_MULTIPLE * l2_bytes / max(footprint, 1)), MOST_CALLS)


def _capturable_stream() -> Any:
    """A new stream, since CUDA cannot capture a graph on the default one."""
    import cupy

    synchronize()
    return cupy.cuda.Stream()


def _l2_flush() -> Call:
    """A call that empties L2, by reading an array of twice its size."""
    import cupy

    zeros = cupy.zeros(2 * gpu.card().l2_bytes, np.uint8)
    packs = zeros.size // 16
    return EVICT.bind(math.ceil(packs / 256), 256, (zeros, packs))


class Gate:
    """A kernel that blocks a stream by spinning for a set time, like `torch.cuda._sleep`.

    It is loaded on the current device when this is made, so that `hold` only launches it.
    """

    def __init__(self) -> None:
        import cupy

        self._current_stream = cupy.cuda.get_current_stream
        self._kernel = GATE.load(cupy.cuda.runtime.getDevice())

    def hold(self, microseconds: float, stream: int | None = None) -> None:
        """Delay the work queued next on the stream with this handle, or on CuPy's current stream."""
        handle = self._current_stream().ptr if stream is None else stream
        self._kernel.launch((1,), (1,), (int(1000 * microseconds),), handle)


class BatchSampler:
    """A sampler: calling it runs one batch of calls between two events, and gives the microseconds per call.

    The batch is queued behind a `Gate`, so the GPU never waits for Python. If the gate opened before the
    last call was queued, the sample is thrown away and taken again with a longer wait.

    Args:
        name: For the error, if the calls synchronise.
        calls: The same work on different arrays, made in rotation.
        prepare: Runs before each batch, and is not timed. By default the first call, which warms L2.
        replay: Whether to capture the batch in a CUDA graph once, and launch that.
    """

    def __init__(
        self, name: str, calls: list[Call], *, prepare: Call | None = None, replay: bool = False
    ) -> None:
        import cupy

        self._cuda = cupy.cuda
        self._name = name
        self._calls = itertools.cycle(calls)
        self._prepare = prepare or calls[0]
        self._gate = Gate()
        for call in [*calls, self._prepare]:
            call()  # compiles
        queueing_us, total_us = (
            time_python({name: calls[0]}, repeats=2, rounds=3, wait=wait)[name].median_us
            for wait in (False, True)
        )
        if all(
            self._synchronizes(calls[0], 2000 + 3 * queueing_us) for _ in range(3)
        ):  # once could be bad luck
            raise SynchronizingCallError(name)
        self.count = int(np.clip(BATCH_US / total_us, 3, MOST_CALLS))
        self._graph = self._captured() if replay else None
        self._gate_us = 300 + 1.5 * (2 if replay else self.count) * queueing_us

    def _queue(self) -> None:
        for call in itertools.islice(self._calls, self.count):
            call()

    def _captured(self) -> Any:
        stream = self._cuda.get_current_stream()
        stream.begin_capture()
        try:
            self._queue()
        finally:
            graph = stream.end_capture()
        graph.upload()
        return graph

    def _synchronizes(self, call: Call, gate_us: float) -> bool:
        """Whether `call` returned only after the gate before it had opened."""
        opened = self._cuda.Event()
        self._gate.hold(gate_us)
        opened.record()
        call()
        return opened.done

    def __call__(self) -> float:
        start, end = self._cuda.Event(), self._cuda.Event()
        for attempt in range(1, _GATE_ATTEMPTS + 1):
            self._gate.hold(self._gate_us)
            self._prepare()
            start.record()
            if self._graph:
                self._graph.launch()
            else:
                self._queue()
            end.record()
            queued_in_time = not start.done
            end.synchronize()
            if queued_in_time:
                return 1000 * self._cuda.get_elapsed_time(start, end) / self.count
            # Either Python was slow, or the calls make more launches than the driver's queue holds.
            self._gate_us *= 1.25
            if attempt % 3 == 0 and not self._graph:
                self.count = max(self.count // 2, 1)
        raise SynchronizingCallError(self._name)


class ColdSamplers:
    """Makes samplers of cold-cache time for calls whose arrays are fixed, and so cannot be rotated.

    L2 is flushed before each call, and the time of a flush alone is subtracted. What a call leaves in L2 is
    written back to memory during the next flush, and so counts as the call's own time.
    """

    def __init__(self) -> None:
        self._flush = _l2_flush()
        self._flush_alone = BatchSampler("evict", [self._flush])

    def sampler(self, name: str, call: Call) -> Callable[[], float]:
        flush_and_call = BatchSampler(name, [lambda: (self._flush(), call())])
        return lambda: flush_and_call() - self._flush_alone()
