"""`kb.benchmark`: time a user's own functions side by side, and print the result as a Markdown table."""

import contextlib
import contextvars
import functools
import math
import numbers
import sys
from collections.abc import Callable, Mapping
from dataclasses import dataclass
from typing import Any

from kernelbook.measure import roof, timer
from kernelbook.measure.inputs import fitting, random_pair
from kernelbook.measure.timer import Call, Timing
from kernelbook.runtime import emulator, gpu
from kernelbook.runtime.arrays.dtypes import float32
from kernelbook.runtime.text import code_span, markdown_table
from kernelbook.runtime.torch.modes import graph_break

_LOOP_US = 5000  # how long one sample of Python's time should take
_SHORTEST_KERNEL_US = 0.4  # no card runs a kernel in less, so a quicker call launched none
_SYNCHRONIZE_US = 100  # what synchronising may add to a single call


@dataclass(frozen=True)
class Entry:
    """One call's times. Each has a `median_us`, and the 10th and 90th percentiles, `low_us` and `high_us`.

    Attributes:
        python: Wall time of the call in a loop, with no wait for the GPU.
        cold: Device time with none of its data in L2. None where there is no device time to tell.
        warm: Device time straight after the same call.
        roof_share: The cold time of a copy that moves `nbytes`, over this one's.
        note: Why a time is missing, or should not be believed.
    """

    python: Timing
    cold: Timing | None = None
    warm: Timing | None = None
    roof_share: float | None = None
    note: str = ""


@dataclass(frozen=True)
class Benchmark:
    """The result of `kb.benchmark`. It prints as its Markdown, and `result["name"]` is an `Entry`."""

    hardware: str
    nbytes: int | None
    entries: dict[str, Entry]

    def __getitem__(self, name: str) -> Entry:
        return self.entries[name]

    def to_markdown(self) -> str:
        """The table, ready to paste into a pull request."""
        rows = [{"call": code_span(name), **self._cells(entry)} for name, entry in self.entries.items()]
        header = [column for column in rows[0] if any(row[column] for row in rows)]
        table = markdown_table(header, ([row[column] for column in header] for row in rows))
        method = (
            f"Medians of {timer.ROUNDS} interleaved rounds (10th to 90th percentile), on {self.hardware}."
        )
        notes = [f"{code_span(name)} {entry.note}." for name, entry in self.entries.items() if entry.note]
        return "\n\n".join([table, method, *notes])

    __repr__ = _repr_markdown_ = to_markdown

    def _cells(self, entry: Entry) -> dict[str, str]:
        rate = self.nbytes / entry.cold.median_us / 1e6 if self.nbytes and entry.cold else None
        return {
            "cold, µs": _spread(entry.cold),
            "warm, µs": _spread(entry.warm),
            "Python, µs": _spread(entry.python),
            "cold, TB/s": f"{rate:.2f}" if rate else "",
            "of the roof": f"{entry.roof_share:.1%}" if entry.roof_share else "",
        }


@graph_break
def benchmark(calls: Mapping[str, Callable[[], object]], nbytes: int | None = None) -> Benchmark:
    """Time calls side by side: on the GPU, cold and warm and with no launch gaps, and in Python.

    Each is called some hundreds of times. Its GPU work must go on the current stream, torch's or CuPy's. A
    call that waits for the GPU has only Python's time. So has every call if there is no GPU, or if another
    program is keeping it busy.

    Args:
        calls: Functions of no arguments, by name.
        nbytes: The bytes that the job must read and write. The table then has the bandwidth and the share
            of the roof, which is a copy of that traffic, timed in the same rounds.

    >>> import numpy as np
    >>> import kernelbook as kb
    >>> x = np.ones(1000, np.float32)
    >>> result = kb.benchmark({"mine": lambda: kb.tanh(x), "numpy": lambda: np.tanh(x)})
    >>> result["mine"].python.median_us > 0
    True
    """
    _check_arguments(calls, nbytes)
    return contextvars.copy_context().run(_measure, calls, None if nbytes is None else int(nbytes))


def _measure(calls: Mapping[str, Call], nbytes: int | None) -> Benchmark:
    emulator.TIMING.set(True)
    if not gpu.available():
        python = _python_times(calls)[0]
        return Benchmark(
            f"{timer.processor()}, with no GPU", nbytes, {name: Entry(python[name]) for name in calls}
        )
    with _callers_stream():
        return Benchmark(gpu.card().name, nbytes, _on_gpu(calls, nbytes))


def _check_arguments(calls: Any, nbytes: Any) -> None:
    if not isinstance(calls, Mapping) or not all(isinstance(name, str) for name in calls):
        raise TypeError('calls must be a dict of functions by name, such as {"mine": lambda: f(x)}')
    if not calls:
        raise ValueError("calls is empty: pass at least one function")
    for name, call in calls.items():
        if not callable(call):
            raise TypeError(f"calls[{name!r}] is a {type(call).__name__}: pass lambda: f(x), and not f(x)")
    if nbytes is not None and (isinstance(nbytes, bool) or not isinstance(nbytes, numbers.Real)):
        raise TypeError(f"nbytes is a {type(nbytes).__name__}: pass the bytes read and written, as a number")
    if nbytes is not None and not 1 <= float(nbytes) < math.inf:
        raise ValueError(f"nbytes is {nbytes}: pass the bytes read and written, which are at least 1")


def _python_times(calls: Mapping[str, Call]) -> tuple[dict[str, Timing], dict[str, Timing]]:
    """Each call's time in a loop: without the wait for the GPU, and with it."""
    finished = timer.time_python(calls, repeats=1, rounds=3, wait=True)
    loops = {
        name: functools.partial(timer.loop_us, call, min(math.ceil(_LOOP_US / finished[name].median_us), 100))
        for name, call in calls.items()
    }
    return timer.interleave(loops), finished


def _on_gpu(calls: Mapping[str, Call], nbytes: int | None) -> dict[str, Entry]:
    python, finished = _python_times(calls)
    if timer.card_is_shared():
        return {name: Entry(python[name], note=timer.SHARED) for name in calls}
    cold, idle = timer.ColdSamplers(), timer.BatchSampler("nothing", [lambda: None])
    events_us = min(idle() for _ in range(3)) * idle.count
    samplers: dict[Any, Callable[[], float]] = {}
    notes = {}
    for name, call in calls.items():
        try:
            warm = timer.BatchSampler(name, [call])
            if min(warm() for _ in range(3)) < events_us / warm.count + _SHORTEST_KERNEL_US:
                notes[name] = "queues nothing on the current stream"
            else:
                samplers |= {(name, "warm"): warm, (name, "cold"): cold.sampler(name, call)}
        except timer.SynchronizingCallError:
            notes[name] = "waits for the GPU, so Python's time includes the GPU's"
    if nbytes:
        samplers[roof.ROOF] = _roof_sampler(cold, nbytes)
    times = timer.interleave(samplers)
    return {
        name: Entry(python[name], note=notes[name])
        if name in notes
        else _checked_entry(
            python=python[name],
            cold=times[name, "cold"],
            warm=times[name, "warm"],
            finished=finished[name],
            copy=times.get(roof.ROOF),
        )
        for name in calls
    }


def _roof_sampler(cold: timer.ColdSamplers, nbytes: int) -> Callable[[], float]:
    """Times a copy that moves `nbytes`. If the card has no room for that, a smaller copy is scaled up."""
    wanted = max(nbytes // 8, 4)
    count = fitting(wanted, 64)  # the caller's arrays are on the card too
    sample = cold.sampler(roof.ROOF, roof.copy(*random_pair(float32, count)))
    return lambda: sample() * wanted / count


def _checked_entry(
    *, python: Timing, cold: Timing, warm: Timing, finished: Timing, copy: Timing | None
) -> Entry:
    """The entry, with a note if its times do not add up. `finished` is wall time until the GPU is idle."""
    if finished.low_us > 2 * (python.high_us + max(cold.high_us, warm.high_us)) + _SYNCHRONIZE_US:
        return Entry(
            python, note=f"takes {finished.low_us:,.0f} µs to finish, so it works on another stream too"
        )
    share = copy.median_us / cold.median_us if copy and cold.median_us > 0 else None
    note = "beats a copy by far: check nbytes" if share and share > roof.IMPOSSIBLE_SHARE else ""
    return Entry(python, cold, warm, share, note)


def _callers_stream() -> Any:
    """A context in which CuPy's current stream, which the timer uses, is the one the caller set in torch."""
    import cupy

    torch = sys.modules.get("torch")
    if torch and torch.cuda.is_initialized() and torch.cuda.current_stream().cuda_stream:
        return cupy.cuda.Stream.from_external(torch.cuda.current_stream())
    return contextlib.nullcontext()


def _spread(timing: Timing | None) -> str:
    return f"{timing.median_us:,.1f} ({timing.low_us:,.1f} to {timing.high_us:,.1f})" if timing else ""
